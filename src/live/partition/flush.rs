//! Keeping memory within the budget, and handing changes to storage.

use super::state::Partition;
use crate::live::storage::{Expiry, FlushBatch, FullCompaction, Key};
use crate::live::{encoding, stored};
use crate::model::Millis;

/// Expired state is compacted away whenever this share of the retention has gone by.
const COMPACTIONS_PER_RETENTION: Millis = 6;

impl Partition {
    pub fn cached_bytes(&self) -> usize {
        self.cache.bytes() + self.unflushed_bytes()
    }

    /// The number of the newest flush. The caller must see to it that storage ingests it.
    pub fn last_flush(&self) -> u32 {
        self.cache.flush - 1
    }

    /// Enqueues all that has changed, if anything has. It does not touch the disk.
    pub fn flush(&mut self) {
        if self.unflushed_bytes() == 0 && self.unflushed.progress_before.as_ref() == Some(&self.progress) {
            return;
        }
        let horizon = self.active.horizon();
        let oldest = self.progress.compacted_to.max(self.progress.span.map(|(oldest, _)| oldest));
        if horizon.saturating_sub(oldest.unwrap_or(Millis::MAX)) > self.config.retention / COMPACTIONS_PER_RETENTION {
            self.unflushed.compaction.get_or_insert(FullCompaction::Expire);
            self.progress.compacted_to = Some(horizon);
        }
        let mut rest = std::mem::take(&mut self.unflushed.rest);
        self.rollups.flush(&self.active, &mut rest, self.storage.ingested());
        if let terms @ [_, ..] = self.active.dictionary.take_new() {
            rest.append(Key::DICTIONARY, |out| encoding::put_header(out, terms));
        }
        if let facts @ [_, ..] = &self.facts.take_new()[..] {
            rest.append(Key::FACTS, |out| encoding::put_header(out, facts));
        }
        rest.put(Key::PROGRESS, |out| stored::write_progress(&self.progress, out));
        self.storage.enqueue(FlushBatch {
            number: self.cache.flush,
            logs: std::mem::take(&mut self.unflushed.logs),
            timers: std::mem::take(&mut self.outcomes.timers),
            rest,
            expiry: Expiry {
                horizon,
                passed: self.outcomes.passed,
                activations: self.unflushed.activations.clone(),
                next_activation: self.progress.next_activation,
            },
            compaction: self.unflushed.compaction.take(),
        });
        self.unflushed.progress_before = Some(self.progress.clone());
        self.cache.flush += 1;
    }

    pub(super) fn keep_within_budget(&mut self) {
        let share = self.config.budget.cache_share();
        let ingested = self.storage.ingested();
        if self.cache.bytes() > share && self.unflushed.evictable_at <= ingested {
            let is_emptied = self.cache.evict(ingested, self.cache.bytes() - share * 7 / 8);
            self.unflushed.evictable_at = ingested + u32::from(is_emptied);
        }
        // Only logs that storage has can be evicted, and no flush is on its way there.
        let needs_clean_logs = self.cache.bytes() > share && ingested == self.last_flush();
        if needs_clean_logs || self.unflushed_bytes() > self.config.budget.flush_share() {
            self.flush();
        }
    }

    fn unflushed_bytes(&self) -> usize {
        let writes = self.unflushed.logs.bytes() + self.unflushed.rest.bytes() + self.outcomes.timers.bytes();
        writes + self.rollups.journal_bytes()
    }
}

//! Rewrites stored events in the order that funnels read them: by tenant and date, then type, user and time.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::Result;
use hashbrown::HashSet;

use super::columns::{Columns, StoredEvent, name, user_hash};
use super::compaction_plan::CompactionTask;
use super::erasures::Erasures;
use super::file_reader::EventFileReader;
use super::file_stats::{FileStats, MIXED, StoredFile};
use super::file_writer::{ClosedFile, FileWriter};
use super::metrics;
use super::promotion::Promotion;
use crate::model::identity::Links;
use crate::model::{DAY, Day, Millis, check_id};
use crate::store::{EventChanges, NewEventFile};

/// A tenant's date gets a file of its own from this many rows; thousands of small tenants share one.
const OWN_FILE_ROWS: usize = 4096;
/// A row group ends with its event type, once it has this many rows.
const ROW_GROUP_ROWS: usize = 8192;
const SAMPLED_BODIES: usize = 512;

pub struct Compactor {
    pub reader: EventFileReader,
    pub erasures: Arc<Erasures>,
    /// Older events are dropped.
    pub horizon: Millis,
    /// Where new files are written.
    pub dir: PathBuf,
}

impl Compactor {
    pub fn run(&self, task: &CompactionTask) -> Result<EventChanges> {
        match task {
            CompactionTask::Drop(file) => {
                Ok(EventChanges { removed: vec![file.name.clone()], ..EventChanges::default() })
            }
            CompactionTask::Rewrite(files) => self.rewrite(files, None),
            CompactionTask::Purge(file) if self.holds_erased(file)? => {
                self.rewrite(std::slice::from_ref(file), Some(crate::now()))
            }
            CompactionTask::Purge(file) => {
                let stats = FileStats {
                    erased_through: self.erasures.settled(),
                    purged_at: Some(crate::now()),
                    ..file.stats.clone()
                };
                Ok(EventChanges { relabelled: vec![(file.name.clone(), stats.to_json())], ..EventChanges::default() })
            }
        }
    }

    /// Events of an erasure that is not settled stay: it may yet find links in them.
    fn is_erased(&self, file: &StoredFile, columns: &Columns<'_>, row: usize) -> bool {
        self.erasures.covers_row(self.erasures.settled(), file, columns, row)
    }

    fn holds_erased(&self, file: &StoredFile) -> Result<bool> {
        let mut found = false;
        self.reader.read(file, &name::WHOSE, |batch| {
            let columns = Columns::of(batch)?;
            found = found || columns.rows().any(|row| self.is_erased(file, &columns, row));
            Ok(())
        })?;
        Ok(found)
    }

    fn rewrite(&self, files: &[StoredFile], purged_at: Option<Millis>) -> Result<EventChanges> {
        let mut batches = Vec::new();
        for file in files {
            self.reader.read(file, &name::ALL, |batch| {
                batches.push((file, batch.clone()));
                Ok(())
            })?;
        }
        let mut days = BTreeMap::<(&str, Day), Vec<StoredEvent<'_>>>::new();
        for (file, batch) in &batches {
            let columns = Columns::of(batch)?;
            let kept = |&row: &usize| columns.time[row] >= self.horizon && !self.is_erased(file, &columns, row);
            for event in columns.rows().filter(kept).map(|row| columns.event(row)) {
                let day = Day(event.time.div_euclid(DAY) as i32);
                // A list would start with room for four, and there may be as many tenants as events.
                days.entry((event.tenant, day)).or_insert_with(|| Vec::with_capacity(1)).push(event);
            }
        }

        let stamp = files.iter().map(|file| file.stats.stamp).max().unwrap_or(0);
        let stats_in =
            |folder| FileStats { erased_through: self.erasures.settled(), purged_at, ..FileStats::new(folder, stamp) };
        let mut added = Vec::new();
        let mut mixed = Vec::new();
        for ((tenant, day), mut events) in days {
            self.keep_first_links(&mut events);
            if events.len() >= OWN_FILE_ROWS && check_id("tenant", tenant).is_ok() {
                added.push(self.write(stats_in(format!("tenant={tenant}/date={}", day.date())), &events)?);
            } else {
                mixed.extend(events);
            }
        }
        if !mixed.is_empty() {
            added.push(self.write(stats_in(MIXED.to_owned()), &mixed)?);
        }
        let added = added.into_iter().map(ClosedFile::keep).collect::<Result<Vec<NewEventFile>>>()?;
        Ok(EventChanges {
            added,
            removed: files.iter().map(|file| file.name.clone()).collect(),
            relabelled: Vec::new(),
        })
    }

    /// Most events repeat their user's link. Every question reads the links of all dates, and needs each once a day.
    fn keep_first_links(&self, events: &mut [StoredEvent<'_>]) {
        // An erasure that goes by time or offset may take a user's first link and leave a later one.
        let is_safe = |event: &StoredEvent<'_>| self.erasures.of_user(event.sender().key(event.tenant)).is_empty();
        let mut linked: Vec<_> = events.iter_mut().filter(|event| !event.links.is_empty() && is_safe(event)).collect();
        linked.sort_unstable_by_key(|event| event.time);
        let mut seen = HashSet::new();
        for event in linked {
            if !seen.insert((event.user, event.links)) {
                event.links = Links::default();
            }
        }
    }

    fn write(&self, stats: FileStats, events: &[StoredEvent<'_>]) -> Result<ClosedFile> {
        // Events with links come first, whatever their type, so that a reader of links can skip the rest.
        let mut kinds = BTreeMap::<(&str, Option<&str>), Vec<&StoredEvent<'_>>>::new();
        for event in events {
            kinds.entry((event.tenant, event.links.is_empty().then_some(event.event_type))).or_default().push(event);
        }
        let sample = events.iter().step_by(events.len().div_ceil(SAMPLED_BODIES)).map(|event| event.body);
        let mut file = FileWriter::create(&self.dir, stats, Promotion::choose(sample), 1)?;
        for events in kinds.into_values() {
            let mut order: Vec<_> =
                (0u32..).zip(&events).map(|(at, event)| (user_hash(event.user), event.time, at)).collect();
            order.sort_unstable();
            for (hash, _, at) in order {
                file.append_hashed(events[at as usize], hash)?;
            }
            file.end_row_group_of(ROW_GROUP_ROWS)?;
        }
        metrics::COMPACTED.inc_by(file.stats.rows);
        file.finish()
    }
}

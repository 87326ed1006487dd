//! The end of a batch: each subject's events go into its log, and what the batch has to say is sent.

use anyhow::Result;
use hashbrown::HashSet;

use super::effects::Effects;
use super::records::UNIT_KEYS;
use super::scratch::WorkerScratch;
use super::sinks::Sinks;
use super::state::Partition;
use crate::live::exchange::{Address, IdLinks, Message, MessageOutbox, RecordHeader, WireEvent};
use crate::live::log::{CopyOrigin, EventCopy, LogEdit, OpenLog};
use crate::live::outcomes::NamedSubject;

const PREFETCHED_LOGS: usize = 32;

impl Partition {
    pub(super) fn finish_batch(&mut self, scratch: &mut WorkerScratch, effects: &mut impl Effects) -> Result<()> {
        loop {
            self.count_batch(scratch)?;
            let header = RecordHeader {
                generation: self.config.generation,
                revision: self.active.plan.revision,
                erasures: self.progress.erasures_applied,
                clock: self.progress.clock(),
                watermark: self.progress.watermark,
            };
            let records = scratch.work.outbox.seal(header, &self.active);
            if records.is_empty() {
                break;
            }
            self.progress.uses_exchange = true;
            for (home, record) in records {
                if self.config.homes.partitions() == 1 {
                    self.take_own_record(&record, scratch)?;
                } else {
                    effects.send(home, record);
                }
            }
        }
        for outcome in self.outcomes.ready.drain(..) {
            effects.report(outcome);
        }
        effects.note_uncounted(std::mem::take(&mut scratch.work.late), std::mem::take(&mut self.refused));
        Ok(())
    }

    fn count_batch(&mut self, scratch: &mut WorkerScratch) -> Result<()> {
        self.advance_days();
        self.carry_over_format_1_logs(scratch)?;
        let WorkerScratch { work, updater, .. } = scratch;
        self.load_logs(work.batch.subjects())?;
        work.batch.gather();
        let horizon = self.active.horizon();
        let home = self.number;
        let subjects = work.batch.subjects().len();
        for position in 0..subjects {
            if position % PREFETCHED_LOGS == 0 {
                for subject in work.batch.subjects_from(position).take(PREFETCHED_LOGS) {
                    self.cache.prefetch(subject);
                }
            }
            let (subject, name, copies) = work.batch.of_subject(position, horizon);
            if copies.len() == 0 {
                continue;
            }
            self.edit_log(updater, subject, name, copies.len(), |log, sinks| {
                if log.state().is_owned() {
                    let own = copies.clone().filter(|copy| copy.origin == CopyOrigin::OWN);
                    share(&IdLinks::read(log.state().links()), Address::new(subject, home), own, &mut work.outbox);
                }
                log.apply(LogEdit::Add(copies.clone()), sinks);
                if !name.is_empty() {
                    note_for_outcomes(log, sinks, subject.0 < UNIT_KEYS, copies);
                }
            });
        }
        work.batch.clear();
        self.rollups.resolve(&self.active, &self.storage)
    }
}

/// Sends some of an id's own events to the user at whose home they count, if there is one.
pub(super) fn share<'a>(
    links: &IdLinks,
    origin: Address,
    events: impl Iterator<Item = EventCopy<'a>>,
    outbox: &mut MessageOutbox,
) {
    let chain = links.chain(origin.key());
    let Some(root) = IdLinks::root(origin.key(), &chain) else { return };
    for EventCopy { time, fingerprint, terms, .. } in events {
        let event = WireEvent { time, fingerprint: fingerprint.to_le_bytes(), terms, name: &root.id };
        outbox.send(root.address, &Message::Share { origin, version: links.version, event });
    }
}

/// What outcomes need besides the changed attempts, once `added` are in the log.
fn note_for_outcomes<'a>(
    log: &mut OpenLog<'_>,
    sinks: &mut Sinks<'_>,
    is_unit: bool,
    added: impl Iterator<Item = EventCopy<'a>> + Clone,
) {
    // The erasure of a member changes a unit's attempts, and brings no name along.
    if is_unit && log.state().links().is_empty() {
        let newest = added.clone().last().map_or(0, |copy| copy.time);
        log.set_links(IdLinks::named(&sinks.name).to_stored(), newest);
    }
    if sinks.outcomes.is_replaying {
        let counted: HashSet<_> = log.state().counted().map(|copy| (copy.time, copy.fingerprint)).collect();
        for copy in added.filter(|copy| !counted.contains(&(copy.time, copy.fingerprint))) {
            sinks.outcomes.retract(sinks.active, NamedSubject { key: sinks.subject, name: &sinks.name }, copy);
        }
    }
}

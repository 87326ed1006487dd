//! Counting on from a state of format 1.
//!
//! Its logs lie in the partition that the producer chose, an anonymous id's under the key that a user of that text has,
//! and events with no id have no fingerprint. A key does not tell its id, so a log is put right when its subject next
//! comes by. One whose subject never does is counted where it lies.

use anyhow::Result;
use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::scratch::{BatchWork, Format1Log, WorkerScratch};
use super::state::Partition;
use crate::live::exchange::{Address, Message, WireEvent, shorten};
use crate::live::facts::{Fact, tenant_hash};
use crate::live::log::{EventCopy, LogEdit, UserFunnelState};
use crate::live::storage::Key;
use crate::model::{Event, UserKey};

impl Partition {
    pub(super) fn note_link_since_upgrade(&mut self, tenant: &str) {
        self.facts.add(Fact::LinkedSinceUpgrade(tenant_hash(tenant)));
    }

    /// Notes where format 1 would have logged an event that `work.matched` describes, if that is not its place now.
    pub(super) fn look_for_format_1_log(&mut self, event: &Event<'_>, work: &mut BatchWork) -> Result<()> {
        if event.anonymous {
            for &predicate in &work.matched.predicates {
                self.facts.add(Fact::Anonymous(self.active.plan.predicates[predicate as usize].hash));
            }
        }
        if self.progress.format_1_until >= Some(self.active.horizon()) && work.batch.find(event.user_key()).is_none() {
            let to = Address::new(event.user_key(), self.config.homes.home_of(event.user, self.number)?);
            if event.anonymous || to.home != self.number {
                let from = UserKey::new(event.tenant, event.user);
                work.format_1_logs.push(Format1Log { from, to, name: shorten(event.user).into_owned() });
            }
        }
        Ok(())
    }

    pub(super) fn carry_over_format_1_logs(&mut self, scratch: &mut WorkerScratch) -> Result<()> {
        let until = self.progress.format_1_until;
        // A log that has been added to since is that of a user who has the same text as an anonymous id.
        let is_format_1 = |log: &UserFunnelState| {
            let is_plain = log.links().is_empty() && log.watchers().is_empty() && log.origins().is_empty();
            is_plain && !log.is_empty() && log.counted().all(|event| Some(event.time) <= until)
        };
        for Format1Log { from, to, name } in std::mem::take(&mut scratch.work.format_1_logs) {
            if !self.read_log(from, is_format_1)? {
                continue;
            }
            if to.home != self.number {
                self.send_log_home(from, to, &name, scratch)?;
            } else if self.read_log(to.key(), UserFunnelState::is_empty)? {
                // Neither rollups nor timers know the key.
                for (subject, stored) in
                    [(to.key(), self.read_log(from, UserFunnelState::to_stored)?), (from, Vec::new())]
                {
                    self.cache.insert(subject, &stored);
                    self.unflushed.logs.put(Key::log(subject), |out| out.extend_from_slice(&stored));
                }
            }
        }
        Ok(())
    }

    fn send_log_home(&mut self, from: UserKey, to: Address, name: &str, scratch: &mut WorkerScratch) -> Result<()> {
        let WorkerScratch { work, updater, .. } = scratch;
        let reported = self.outcomes.ready.len();
        self.load_logs([from].into_iter())?;
        self.edit_log(updater, from, name, 0, |log, sinks| {
            for EventCopy { time, fingerprint, terms, .. } in with_fingerprints(from, log.state().own()) {
                let event = WireEvent { time, fingerprint: fingerprint.to_le_bytes(), terms, name };
                work.outbox.send(to, &Message::Event(event));
            }
            log.apply(LogEdit::erase(&|_| true), sinks);
        });
        // The attempts go on at their new home.
        self.outcomes.ready.truncate(reported);
        Ok(())
    }
}

/// A subject's events, where those without a fingerprint get one that is the same each time.
pub(super) fn with_fingerprints<'a>(
    subject: UserKey,
    events: impl Iterator<Item = EventCopy<'a>>,
) -> impl Iterator<Item = EventCopy<'a>> {
    let mut alike: HashMap<u64, u64> = HashMap::new();
    events.map(move |event| {
        if event.fingerprint != 0 {
            return event;
        }
        let hash = xxh3_64_with_seed(event.terms, subject.0 ^ event.time as u64);
        let count = alike.entry(hash).or_default();
        *count += 1;
        EventCopy { fingerprint: xxh3_64_with_seed(&count.to_le_bytes(), hash).max(1), ..event }
    })
}

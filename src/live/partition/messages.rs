//! Taking the records of the exchange. Events join the batch; messages about links are handled at once, one by one.
//!
//! ```text
//! ana signs in on device d1
//! the partition that read it ── Claim ──▶ d1's home   stops counting d1's events
//!                                         d1's home ── Share ──▶ ana's home   counts them as hers
//!                                         d1's home ── Watch ──▶ ana's home   answers only if ana is an alias
//! ```

use anyhow::Result;

use super::count::share;
use super::effects::Effects;
use super::scratch::{BatchWork, WorkerScratch};
use super::state::{Hold, Partition};
use super::upgrade::with_fingerprints;
use crate::history::RecordPosition;
use crate::live::dictionary::Term;
use crate::live::exchange::{Address, Claimant, ExchangeRecord, IdLinks, Message, Unreadable, WireEvent};
use crate::live::facts::Fact;
use crate::live::log::{CopyOrigin, EventCopy, LogEdit, Watcher};
use crate::live::query::IdNeighbours;
use crate::model::{DAY, Rejection, UserKey};

/// What a message did to an id's links.
enum LinkChange {
    None,
    Changed,
    /// There is a new claim by this user.
    Claimed(Claimant),
    /// Nothing, but the id's events are to be shared anew.
    Reshare,
}

impl LinkChange {
    fn changed_if(changed: bool) -> Self {
        if changed { Self::Changed } else { Self::None }
    }
}

/// What the messages of one record have in common.
struct RecordContext {
    /// The number of the last erasure that the sender had applied.
    erasures: u64,
    /// This partition's number for each of the sender's terms.
    terms: Vec<u32>,
}

impl Partition {
    /// Returns a hold if the record must be tried again.
    pub(super) fn take_exchange_record(
        &mut self,
        input: usize,
        offset: i64,
        bytes: &[u8],
        scratch: &mut WorkerScratch,
        effects: &mut impl Effects,
    ) -> Result<Option<Hold>> {
        let record = match ExchangeRecord::read(bytes) {
            Ok(record) => record,
            Err(Unreadable::Foreign) => {
                let source = &self.progress.inputs[input];
                let position = RecordPosition { topic: &source.topic, partition: source.partition as i32, offset };
                effects.reject(Rejection::Malformed, position, bytes);
                return Ok(None);
            }
            Err(newer) => {
                return Ok(Some(Hold::Unavailable(format!("a record of the exchange is unreadable: {newer}"))));
            }
        };
        let header = record.header;
        if header.generation != self.config.generation {
            return Ok(None);
        }
        // Events that come after an erasure must not be in a log when it is applied.
        let awaited = [Hold::Revision(header.revision), Hold::Erasure(header.erasures)];
        if let Some(hold) = awaited.into_iter().find(|hold| self.still_awaits(hold)) {
            return Ok(Some(hold));
        }
        self.progress.uses_exchange = true;
        self.progress.inputs[input].clock = header.clock;
        self.take_messages(record, offset, scratch).map(|()| None)
    }

    /// For a store of one partition.
    pub(super) fn take_own_record(&mut self, bytes: &[u8], scratch: &mut WorkerScratch) -> Result<()> {
        self.progress.local_records += 1;
        self.take_messages(ExchangeRecord::read(bytes)?, self.progress.local_records, scratch)
    }

    fn take_messages(
        &mut self,
        mut record: ExchangeRecord<'_>,
        offset: i64,
        scratch: &mut WorkerScratch,
    ) -> Result<()> {
        self.progress.watermark = self.progress.watermark.max(record.header.watermark);
        if self.active.raise_live_from(&record.live_from) {
            self.save_activations();
        }
        let mut context = RecordContext { erasures: record.header.erasures, terms: Vec::new() };
        for &(theirs, hash) in &record.terms {
            context.terms.resize(context.terms.len().max(theirs as usize + 1), 0);
            context.terms[theirs as usize] =
                self.active.dictionary.number_of(&self.active.plan, u64::from_le_bytes(hash));
        }
        let mut about_links = Vec::new();
        // Each message has a version of its own, which is above those of all before it.
        for version in (offset as u64 + 1) << 16.. {
            let Some((to, message)) = record.next_message()? else { break };
            let work = &mut scratch.work;
            match message {
                Message::Event(event) => self.take_copy(&context, to, None, CopyOrigin::OWN, event, work),
                Message::UnitEvent { sender, event } => {
                    self.take_copy(&context, to, Some(sender), CopyOrigin::member(sender.key()), event, work);
                }
                Message::Share { origin, version, event } => {
                    self.take_copy(&context, to, Some(origin), CopyOrigin::shared(origin.key(), version), event, work);
                }
                Message::Withdraw { origin, version, name } => self.take_withdrawal(to, origin, version, name, work),
                message => about_links.push((to, message, version)),
            }
        }
        self.advance_days();
        self.load_logs(about_links.iter().map(|(to, ..)| to.key()))?;
        for (to, message, version) in about_links {
            self.take_link_message(to, message, version, scratch);
        }
        Ok(())
    }

    #[inline]
    fn take_copy(
        &mut self,
        context: &RecordContext,
        to: Address,
        from: Option<Address>,
        origin: CopyOrigin,
        event: WireEvent<'_>,
        work: &mut BatchWork,
    ) {
        // What was sent before its sender applied an erasure is covered by it.
        let is_erased = |id: Address| self.erasures.last_naming(id.key(), u64::MAX) > context.erasures;
        if self.erasures.number() > context.erasures && (is_erased(to) || from.is_some_and(is_erased)) {
            return;
        }
        self.progress.see_time(event.time);
        work.terms.clear();
        for term in Term::all(event.terms) {
            Term { number: context.terms[term.number as usize], ..term }.write(&mut work.terms);
        }
        let fingerprint = u64::from_le_bytes(event.fingerprint);
        let copy = EventCopy { time: event.time, fingerprint, terms: &work.terms, origin };
        let position = work.batch.find(to.key()).unwrap_or_else(|| work.batch.add_subject(to.key()));
        work.batch.push(position, if self.active.plan.has_outcomes { event.name } else { "" }, copy);
    }

    fn take_withdrawal(&mut self, to: Address, origin: Address, version: u64, name: &str, work: &mut BatchWork) {
        self.purge_again(self.erasures.last_naming(origin.key(), self.progress.erasures_applied));
        let withdrawal = EventCopy::withdrawal(CopyOrigin::shared(origin.key(), version), self.link_expiry());
        let position = work.batch.find(to.key()).unwrap_or_else(|| work.batch.add_subject(to.key()));
        work.batch.push(position, if self.active.plan.has_outcomes { name } else { "" }, withdrawal);
    }

    fn take_link_message(&mut self, to: Address, message: Message<'_>, version: u64, scratch: &mut WorkerScratch) {
        match message {
            Message::Watch { watcher, erased_by } => self.add_watcher(to, watcher, erased_by, scratch),
            Message::Claim { id, claim } => self.change_links(to, version, scratch, |links| {
                if links.claim(id, &claim) { LinkChange::Claimed(claim.owner) } else { LinkChange::None }
            }),
            Message::Chain { owner, version: theirs, above } => {
                self.change_links(to, version, scratch, |links| {
                    LinkChange::changed_if(links.hear_chain(owner, theirs, above))
                });
            }
            Message::Unclaim { owner, erasure } => {
                self.purge_again(erasure);
                self.change_links(to, version, scratch, |links| LinkChange::changed_if(links.unclaim(owner, erasure)));
            }
            Message::Reshare => self.change_links(to, version, scratch, |links| {
                if links.owner().is_some() { LinkChange::Reshare } else { LinkChange::None }
            }),
            Message::Event(_) | Message::UnitEvent { .. } | Message::Share { .. } | Message::Withdraw { .. } => {
                unreachable!("events join the batch")
            }
        }
    }

    /// `erased_by` is that of the claim which `watcher` holds.
    fn add_watcher(&mut self, owner: Address, watcher: Address, erased_by: u64, scratch: &mut WorkerScratch) {
        let WorkerScratch { work, updater, .. } = scratch;
        let erasure = self.erasures.last_naming(owner.key(), self.progress.erasures_applied);
        if erased_by < erasure {
            return work.outbox.send(watcher, &Message::Unclaim { owner, erasure });
        }
        let expires = self.link_expiry();
        self.edit_log(updater, owner.key(), "", 0, |log, _| {
            log.add_watcher(Watcher { id: watcher, expires });
            let links = IdLinks::read(log.state().links());
            // Only an id that has had an owner answers, so most links need no chain.
            if links.version != 0 {
                let above = links.chain(owner.key());
                work.outbox.send(watcher, &Message::Chain { owner, version: links.version, above });
            }
        });
    }

    /// Changes an id's links, and moves its events if that changes whose they are.
    fn change_links(
        &mut self,
        id: Address,
        version: u64,
        scratch: &mut WorkerScratch,
        change: impl FnOnce(&mut IdLinks) -> LinkChange,
    ) {
        let WorkerScratch { work: BatchWork { outbox, .. }, updater, .. } = scratch;
        let expires = self.link_expiry();
        let today = self.progress.newest().unwrap_or(0).div_euclid(DAY);
        let key = id.key();
        self.edit_log(updater, key, "", 0, |log, sinks| {
            let mut links = IdLinks::read(log.state().links());
            let change = change(&mut links);
            if matches!(change, LinkChange::None) {
                return;
            }
            let before = IdLinks::read(log.state().links());
            let old_chain = before.chain(key);
            let chain = links.chain(key);

            let claimant = if let LinkChange::Claimed(claimant) = &change { Some(claimant) } else { None };
            let new_owner = chain.first().filter(|&owner| Some(owner) != old_chain.first() && Some(owner) != claimant);
            for user in claimant.into_iter().chain(new_owner) {
                outbox.send(user.address, &Message::Watch { watcher: id, erased_by: user.erased_by });
            }
            if chain != old_chain || matches!(change, LinkChange::Reshare) {
                links.version = version;
                // Also if the root stays the same, since the new version may bring it no event to replace the old.
                if let Some(root) = IdLinks::root(key, &old_chain) {
                    outbox.send(root.address, &Message::Withdraw { origin: id, version, name: &root.id });
                }
                share(&links, id, with_fingerprints(key, log.state().own()), outbox);
                if sinks.active.plan.has_outcomes {
                    sinks.name = if links.id.is_empty() { before.id.into() } else { links.id.clone().into() };
                }
                log.apply(LogEdit::set_owned(IdLinks::root(key, &chain).is_some()), sinks);
            }
            if chain != old_chain {
                for watcher in log.state().watchers() {
                    outbox.send(watcher.id, &Message::Chain { owner: id, version, above: chain.clone() });
                }
            }
            if IdLinks::is_too_long(&chain) {
                sinks.facts.add(Fact::LongChain(today));
            }
            log.set_links(links.to_stored(), expires);
        });
    }

    /// For each of `ids` that is at home here: its owner, and the ids that it has claimed.
    pub fn links_of(&self, ids: &[UserKey]) -> Result<Vec<IdNeighbours>> {
        let mut found = Vec::new();
        for &id in ids {
            found.extend(self.read_log(id, |log| {
                (!log.is_empty()).then(|| IdNeighbours {
                    id,
                    owner: IdLinks::read(log.links()).owner().map(|owner| owner.address.key()),
                    claimed: log.watchers().iter().map(|watcher| watcher.id.key()).collect(),
                })
            })?);
        }
        Ok(found)
    }
}

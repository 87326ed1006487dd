//! From a record to classified events, each on its way to its subject's home.

use anyhow::Result;
use smallvec::SmallVec;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128_with_seed};

use super::effects::Effects;
use super::scratch::{BatchWork, WorkerScratch};
use super::state::{Hold, Partition};
use crate::decode::Record;
use crate::history::RecordPosition;
use crate::live::exchange::{Address, Claimant, Message, RENEW_AFTER, WireClaim, WireEvent, shorten};
use crate::live::log::{CopyOrigin, EventCopy};
use crate::model::duplicates::{NO_FINGERPRINT, among_senders};
use crate::model::{Event, UserKey, unit_id};

/// The first half of a unit's key is below this, so that the logs of units lie together in storage.
pub(super) const UNIT_KEYS: u64 = 1 << 32;

/// An event that some funnel wants, with its terms in `BatchWork::terms`.
struct Classified<'a> {
    subject: UserKey,
    /// The subject's id.
    id: &'a str,
    time: i64,
    fingerprint: u64,
    /// Who sent it, if the subject is a unit.
    member: Option<UserKey>,
}

/// Where an event stands in the input.
#[derive(Clone, Copy)]
pub(super) struct RecordPlace {
    /// As [`input_seed`] gives it.
    pub seed: u64,
    pub offset: i64,
    /// The event's place among those of its record.
    pub ordinal: u64,
}

pub(super) fn input_seed(topic: &str, partition: u32) -> u64 {
    xxh3_64_with_seed(topic.as_bytes(), partition.into())
}

impl Partition {
    /// Decodes a record of events. Returns a hold if it must be tried again.
    #[inline]
    pub(super) fn take_events(
        &mut self,
        input: usize,
        offset: i64,
        record: Record<'_>,
        now: i64,
        scratch: &mut WorkerScratch,
        effects: &mut impl Effects,
    ) -> Result<Option<Hold>> {
        let WorkerScratch { decoder, work, .. } = scratch;
        let mut ordinal = 0u64;
        let mut failure = None;
        let decoded = decoder.decode(record, now, |event| {
            let source = &self.progress.inputs[input];
            let position = RecordPosition { topic: &source.topic, partition: source.partition as i32, offset };
            let event = match event {
                Ok(event) => event,
                Err(reason) => return effects.reject(reason, position, record.value),
            };
            let applied = self.progress.erasures_applied;
            let is_erased =
                self.erasures.number() > 0 && self.erasures.covers(event.user_key(), applied, position, event.time);
            effects.store(event, position, is_erased);
            self.see_time_of(input, event, work);
            let place = RecordPlace { seed: self.inputs[input].seed, offset, ordinal };
            if !is_erased && let Err(error) = self.take_event(event, place, work) {
                failure = Some(error);
            }
            ordinal += 1;
        });
        if let Some(failure) = failure {
            return Err(failure);
        }
        if let Err(unavailable) = decoded {
            return Ok(Some(Hold::Unavailable(unavailable.to_string())));
        }
        self.progress.records_read += 1;
        Ok(None)
    }

    #[inline]
    fn see_time_of(&mut self, input: usize, event: &Event<'_>, work: &mut BatchWork) {
        let progress = &mut self.progress;
        progress.see_time(event.time);
        progress.inputs[input].clock = progress.inputs[input].clock.max(Some(event.clock));
        progress.watermark = progress.watermark.max(Some(event.clock - self.config.retention));
        if !self.config.stores_events {
            progress.unstored_until = progress.newest();
        }
        work.late += u64::from(Some(event.time) <= progress.watermark);
    }

    #[inline]
    fn take_event(&mut self, event: &Event<'_>, place: RecordPlace, work: &mut BatchWork) -> Result<()> {
        if self.active.plan.classifier.classify(event.tenant, event.event_type, event.values, &mut work.matched) {
            self.route_matched(event, place, work)?;
        }
        if event.links.is_empty() { Ok(()) } else { self.send_claims(event, work) }
    }

    /// Routes an event, with the predicates in `work.matched`, to each subject that it counts for.
    #[inline(always)]
    pub(super) fn route_matched(&mut self, event: &Event<'_>, place: RecordPlace, work: &mut BatchWork) -> Result<()> {
        // A message may come twice, so an event with no id needs a fingerprint too.
        let fingerprint = match event.fingerprint() {
            NO_FINGERPRINT => {
                let bytes = [place.offset.to_le_bytes(), place.ordinal.to_le_bytes()];
                xxh3_64_with_seed(bytes.as_flattened(), place.seed).max(1)
            }
            fingerprint => fingerprint,
        };
        if self.active.plan.has_units {
            self.route_to_units(event, fingerprint, work)?;
        }
        if !work.matched.predicates.is_empty() {
            self.route_to_sender(event, fingerprint, work)?;
        }
        Ok(())
    }

    #[inline]
    fn route_to_sender(&mut self, event: &Event<'_>, fingerprint: u64, work: &mut BatchWork) -> Result<()> {
        let BatchWork { matched, terms, .. } = work;
        terms.clear();
        self.active.dictionary.write(&self.active.plan, &matched.predicates, &matched.attributes, event.values, terms);
        if self.progress.format_1_until.is_some() {
            self.look_for_format_1_log(event, work)?;
        }
        let subject = event.user_key();
        self.route(Classified { subject, id: event.user, time: event.time, fingerprint, member: None }, work)
    }

    /// Gives each unit that the event belongs to its predicates, and leaves the sender's in `work.matched`.
    fn route_to_units(&mut self, event: &Event<'_>, fingerprint: u64, work: &mut BatchWork) -> Result<()> {
        let plan = self.active.plan.clone();
        let unit_of = |predicate: &u32| plan.predicates[*predicate as usize].unit;
        while let Some(unit) = work.matched.predicates.iter().find_map(unit_of) {
            let predicates: SmallVec<[u32; 8]> =
                work.matched.predicates.extract_if(.., |predicate| unit_of(predicate) == Some(unit)).collect();
            work.matched.attributes.clear();
            work.matched.attributes.extend(plan.attributes_of(&work.matched.predicates));

            let fields = &plan.attributes[unit as usize];
            let mut id = String::new();
            // The predicates hold only where each field has a text.
            unit_id(fields.slots.iter().map(|&slot| event.values.get(slot)), &mut id);
            let hash = xxh3_128_with_seed(id.as_bytes(), xxh3_64(event.tenant.as_bytes()) ^ fields.hash);
            let subject = UserKey((hash >> 64) as u64 % UNIT_KEYS, hash as u64);

            work.terms.clear();
            self.active.dictionary.write(
                &plan,
                &predicates,
                &plan.attributes_of(&predicates),
                event.values,
                &mut work.terms,
            );
            let member = event.user_key();
            let fingerprint = among_senders(fingerprint, &member.0.to_le_bytes());
            self.route(Classified { subject, id: &id, time: event.time, fingerprint, member: Some(member) }, work)?;
        }
        Ok(())
    }

    /// Adds an event to the batch if its subject is at home here, and otherwise sends it there.
    #[inline]
    fn route(&mut self, event: Classified<'_>, work: &mut BatchWork) -> Result<()> {
        let Classified { subject, id, time, fingerprint, member } = event;
        let name = if self.active.plan.has_outcomes { shorten(id) } else { "".into() };
        // Only a subject that is at home gets into the batch, so most events need no second look.
        let position = match work.batch.find(subject) {
            Some(position) => position,
            None => match self.config.homes.home_of(id, self.number)? {
                home if home == self.number => work.batch.add_subject(subject),
                home => {
                    let event =
                        WireEvent { time, fingerprint: fingerprint.to_le_bytes(), terms: &work.terms, name: &name };
                    let message = match member {
                        Some(member) => Message::UnitEvent { sender: Address::new(member, 0), event },
                        None => Message::Event(event),
                    };
                    work.outbox.send(Address::new(subject, home), &message);
                    return Ok(());
                }
            },
        };
        let origin = member.map_or(CopyOrigin::OWN, CopyOrigin::member);
        work.batch.push(position, &name, EventCopy { time, fingerprint, terms: &work.terms, origin });
        Ok(())
    }

    /// Claims go through the exchange even to this partition, so that a replay meets them in the same order.
    fn send_claims(&mut self, event: &Event<'_>, work: &mut BatchWork) -> Result<()> {
        if self.progress.format_1_until.is_some() {
            self.note_link_since_upgrade(event.tenant);
        }
        let user = UserKey::new(event.tenant, event.user);
        for claim in event.claims() {
            let claimed = claim.on.key(event.tenant);
            let hash = claimed.0 ^ user.1 ^ claim.kind as u64;
            if self.sent_claims.get(&hash).is_some_and(|&sent| (sent..=sent + RENEW_AFTER).contains(&claim.time)) {
                continue;
            }
            if self.sent_claims.len() >= self.config.budget.remembered_claims() {
                self.sent_claims.clear();
            }
            self.sent_claims.insert(hash, claim.time);

            let owner = Claimant {
                address: Address::new(user, self.config.homes.home_of(claim.owner, self.number)?),
                id: shorten(claim.owner).into_owned(),
                erased_by: self.erasures.last_naming(user, self.progress.erasures_applied),
            };
            let to = Address::new(claimed, self.config.homes.home_of(claim.on.text, self.number)?);
            let sent = WireClaim { kind: claim.kind as u8, time: claim.time, owner };
            work.outbox.send(to, &Message::Claim { id: &shorten(claim.on.text), claim: sent });
        }
        Ok(())
    }
}

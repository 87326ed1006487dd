//! Outcome events: an attempt converted, or its window passed with the user still short.
//!
//! A pending attempt has a timer in storage, ordered by deadline, that holds all there is to say if it fires.

use std::collections::BTreeMap;

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::active::ActivePlan;
use super::encoding::{self, Decode, Encode};
use super::log::EventCopy;
use super::storage::{Key, Writes};
use crate::matching::Attempt;
use crate::model::{Funnel, Label, Millis, UserKey, rfc3339};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Converted,
    /// The window passed before the last step.
    Dropped,
    /// A late event undid what was sent, and the attempt is open again or gone.
    Retracted,
}

/// One record of the outcomes topic. The last with a given `outcome_id` holds.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct OutcomeEvent {
    pub outcome_id: String,
    pub outcome: Verdict,
    /// Another outcome was sent under this id before.
    pub correction: bool,
    pub tenant_id: String,
    pub funnel_id: String,
    pub funnel_version: String,
    pub user_id: String,
    pub held: BTreeMap<String, Option<String>>,
    pub entered_at: String,
    pub step_index: u8,
    pub step_reached_at: String,
}

/// Whose attempt it is.
#[derive(Debug, Clone, Copy)]
pub struct NamedSubject<'a> {
    pub key: UserKey,
    pub name: &'a str,
}

/// All that an outcome says of its attempt. This is a stored type.
#[derive(Debug, Encode, Decode)]
pub struct TimerPayload {
    pub activation: u32,
    pub user: String,
    held: Vec<u8>,
    fingerprint: u64,
    entered_at: Millis,
    step: u8,
    reached_at: Millis,
}

impl TimerPayload {
    fn new(
        active: &ActivePlan,
        funnel: u32,
        subject: NamedSubject<'_>,
        entry: EventCopy<'_>,
        times: &[Millis],
    ) -> Self {
        let planned = active.planned(funnel);
        // A visitor and a user may have one name and one event, yet must not share an outcome's id. Funnels of format 1 keep
        // the ids that they have sent.
        let salt = if planned.activated_at == 0 { 0 } else { subject.key.1 };
        let held = planned.held.map(|held| active.dictionary.attribute(entry.terms, held));
        Self {
            activation: active.activation(funnel).id,
            user: subject.name.to_owned(),
            held: held.unwrap_or_default().to_vec(),
            fingerprint: entry.fingerprint ^ salt,
            entered_at: entry.time,
            step: times.len() as u8 - 1,
            reached_at: times[times.len() - 1],
        }
    }

    /// Depends on the events alone, so a replay or a rebuild gives the same.
    fn hash(&self, funnel: &Funnel) -> u64 {
        let attempt = (&self.user, &self.held, self.fingerprint);
        let mut bytes = Vec::new();
        encoding::put_header(&mut bytes, (&funnel.key.tenant, &funnel.key.funnel, funnel.version.0, attempt));
        xxh3_64(&bytes)
    }

    pub fn outcome(&self, funnel: &Funnel, outcome: Verdict, correction: bool) -> OutcomeEvent {
        let held = Label::unpack(&self.held).map(|part| part.text().map(str::to_owned));
        OutcomeEvent {
            outcome_id: format!("{:x}-{:016x}", self.entered_at, self.hash(funnel)),
            outcome,
            correction,
            tenant_id: funnel.key.tenant.clone(),
            funnel_id: funnel.key.funnel.clone(),
            funnel_version: funnel.version.to_string(),
            user_id: self.user.clone(),
            held: funnel.held.iter().cloned().zip(held).collect(),
            entered_at: rfc3339(self.entered_at),
            step_index: self.step,
            step_reached_at: rfc3339(self.reached_at),
        }
    }
}

/// Turns changed attempts into timers and outcomes.
#[derive(Debug)]
pub struct OutcomeWriter {
    /// Every deadline before this has passed.
    pub passed: Millis,
    /// An earlier owner may have read further than its last checkpoint, and sent outcomes that this state knows nothing
    /// of. Most are sent again under the same id. But its inputs may have come in another order, so that it had attempts
    /// which now go to another user at once. While this holds, every entry that does not stay is therefore retracted.
    pub is_replaying: bool,
    pub timers: Writes,
    pub ready: Vec<OutcomeEvent>,
}

impl OutcomeWriter {
    pub fn replace(
        &mut self,
        active: &ActivePlan,
        funnel: u32,
        subject: NamedSubject<'_>,
        entry: EventCopy<'_>,
        old: Option<Attempt<'_>>,
        new: Option<Attempt<'_>>,
    ) {
        let planned = active.planned(funnel);
        let Some(attempt) = new.or(old).filter(|_| planned.funnel.has_outcomes()) else { return };
        let deadline = entry.time + planned.rules.window;
        if deadline < active.activation(funnel).live_from {
            return;
        }
        let payload = TimerPayload::new(active, funnel, subject, entry, attempt.times);
        // What an outcome has said of an attempt; nothing while it is pending.
        let settled = |attempt: Attempt<'_>| {
            let verdict =
                if attempt.times.len() == planned.rules.steps { Verdict::Converted } else { Verdict::Dropped };
            let is_settled = verdict == Verdict::Converted || deadline < self.passed;
            is_settled.then(|| (verdict, attempt.depth(), attempt.times[attempt.depth()]))
        };
        let was = old.and_then(settled);
        let is = new.and_then(settled);

        let timer = Key::timer(deadline, payload.hash(&planned.funnel));
        if new.is_some() && is.is_none() {
            self.timers.put(timer, |out| encoding::put_header(out, &payload));
        } else if old.is_some() && was.is_none() {
            self.timers.delete(timer);
        }
        if was != is || self.is_replaying && new.is_none() {
            let verdict = is.map_or(Verdict::Retracted, |(verdict, ..)| verdict);
            self.ready.push(payload.outcome(&planned.funnel, verdict, was.is_some() || is.is_none()));
        }
    }

    /// Retracts whatever was sent for the attempts that an event would open, if it counted here.
    pub fn retract(&mut self, active: &ActivePlan, subject: NamedSubject<'_>, event: EventCopy<'_>) {
        let predicates = active.dictionary.predicates(event.terms);
        for role in predicates.flat_map(|predicate| &active.plan.predicates[predicate as usize].roles) {
            let funnel = &active.planned(role.funnel).funnel;
            let was_open = event.time + funnel.window >= active.activation(role.funnel).live_from;
            if role.steps & 1 != 0 && funnel.has_outcomes() && was_open {
                let payload = TimerPayload::new(active, role.funnel, subject, event, &[event.time]);
                self.ready.push(payload.outcome(funnel, Verdict::Retracted, true));
            }
        }
    }
}

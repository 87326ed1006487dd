//! Outcome events: an attempt converted, or its window passed with the user still short.
//!
//! A pending attempt has a timer in storage, ordered by deadline, that holds all there is to say if it fires.

use std::collections::BTreeMap;

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::dictionary::Dictionary;
use super::storage::{Key, Writes};
use super::user::UserFunnelState;
use super::wire::{self, Decode, Encode};
use crate::matching::{Attempt, Planned};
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
pub struct Outcome {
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

/// All that an outcome says of its attempt.
#[derive(Debug, Encode, Decode)]
pub struct Standing {
    pub activation: u32,
    user: String,
    held: Vec<u8>,
    fingerprint: u64,
    entered_at: Millis,
    step: u8,
    reached_at: Millis,
}

#[derive(Debug, Default)]
pub struct Outcomes {
    /// The user being visited, if any of their events matters to a funnel with outcomes.
    pub user: Option<String>,
    /// Every deadline before this has passed.
    pub passed: Millis,
    pub timers: Writes,
    pub ready: Vec<Outcome>,
}

impl Outcomes {
    #[inline]
    pub fn has_user(&self) -> bool {
        self.user.is_some()
    }

    pub fn record(
        &mut self,
        planned: &Planned,
        activation: u32,
        dictionary: &Dictionary,
        log: &UserFunnelState,
        old: Option<Attempt<'_>>,
        new: Option<Attempt<'_>>,
    ) {
        let (Some(user), Some(attempt), true) = (&self.user, new.or(old), planned.funnel.has_outcomes()) else {
            return;
        };
        let standing = Standing {
            activation,
            user: user.clone(),
            held: planned.held.map_or(Vec::new(), |held| dictionary.attribute(log.terms(attempt.entry), held).into()),
            fingerprint: log.events[attempt.entry as usize].fingerprint,
            entered_at: attempt.entered_at(),
            step: attempt.depth() as u8,
            reached_at: attempt.times[attempt.depth()],
        };
        let deadline = attempt.entered_at() + planned.rules.window;
        let settled = |attempt: Attempt<'_>| match attempt.times.len() == planned.rules.steps {
            true => Some((Verdict::Converted, attempt.depth(), attempt.times[attempt.depth()])),
            false => {
                (deadline < self.passed).then(|| (Verdict::Dropped, attempt.depth(), attempt.times[attempt.depth()]))
            }
        };
        let (was, is) = (old.and_then(settled), new.and_then(settled));

        let timer = Key::timer(deadline, standing.hash(&planned.funnel));
        if new.is_some() && is.is_none() {
            self.timers.put(timer, |out| wire::put_piece(out, &standing, &[]));
        } else if old.is_some() && was.is_none() {
            self.timers.delete(timer);
        }
        if was != is {
            let verdict = is.map_or(Verdict::Retracted, |(verdict, ..)| verdict);
            self.ready.push(standing.outcome(&planned.funnel, verdict, was.is_some()));
        }
    }
}

impl Standing {
    /// Whether this is an attempt that `user` began by `until`.
    pub fn is_of(&self, tenant: &str, user: UserKey, until: Millis) -> bool {
        self.entered_at <= until && UserKey::new(tenant, &self.user) == user
    }

    /// Depends on the events alone, so a replay or a rebuild gives the same.
    fn hash(&self, funnel: &Funnel) -> u64 {
        let attempt = (&self.user, &self.held, self.fingerprint);
        xxh3_64(&wire::to_value((&funnel.key.tenant, &funnel.key.funnel, funnel.version.0, attempt)))
    }

    pub fn outcome(&self, funnel: &Funnel, outcome: Verdict, correction: bool) -> Outcome {
        let held = Label::unpack(&self.held).map(|part| part.text().map(str::to_owned));
        Outcome {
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

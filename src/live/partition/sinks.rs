//! Where one subject's changed attempts go: to the rollups, and to the outcomes.

use std::borrow::Cow;

use crate::live::active::ActivePlan;
use crate::live::cells::{AttemptChange, RollupWriter};
use crate::live::distinct::DistinctUserDelta;
use crate::live::facts::{Fact, Facts};
use crate::live::log::{AttemptSink, EventCopy};
use crate::live::outcomes::{NamedSubject, OutcomeWriter};
use crate::matching::Attempt;
use crate::model::{DAY, UserKey};

pub(super) struct Sinks<'a> {
    pub active: &'a ActivePlan,
    pub rollups: &'a mut RollupWriter,
    pub outcomes: &'a mut OutcomeWriter,
    pub facts: &'a mut Facts,
    pub refused: &'a mut u64,
    pub subject: UserKey,
    /// The subject's id. Without it, which is so when no funnel has outcomes, there are none.
    pub name: Cow<'a, str>,
}

impl AttemptSink for Sinks<'_> {
    #[inline]
    fn replace(&mut self, funnel: u32, entry: EventCopy<'_>, old: Option<Attempt<'_>>, new: Option<Attempt<'_>>) {
        if let Some(old) = &old {
            self.rollups.record(self.active, funnel, entry.terms, old, AttemptChange::TakenBack);
        }
        if let Some(new) = &new {
            self.rollups.record(self.active, funnel, entry.terms, new, AttemptChange::Added);
        }
        if !self.name.is_empty() {
            let subject = NamedSubject { key: self.subject, name: &self.name };
            self.outcomes.replace(self.active, funnel, subject, entry, old, new);
        }
    }

    #[inline]
    fn add_first(&mut self, funnel: u32, entry: EventCopy<'_>, attempt: Attempt<'_>) {
        self.rollups.record(self.active, funnel, entry.terms, &attempt, AttemptChange::First);
        if !self.name.is_empty() {
            let subject = NamedSubject { key: self.subject, name: &self.name };
            self.outcomes.replace(self.active, funnel, subject, entry, None, Some(attempt));
        }
    }

    #[inline]
    fn move_user(&mut self, funnel: u32, segment: usize, label: &[u8], delta: DistinctUserDelta) {
        self.rollups.move_user(self.active, funnel, segment, label, delta);
    }

    fn refuse(&mut self, event: EventCopy<'_>) {
        *self.refused += 1;
        for predicate in self.active.dictionary.predicates(event.terms) {
            let hash = self.active.plan.predicates[predicate as usize].hash;
            self.facts.add(Fact::Refused(hash, event.time.div_euclid(DAY)));
        }
    }
}

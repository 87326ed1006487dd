//! One visit to one user: admit the new events, and move the rollups from the old log's fold to the new one's.

use std::ops::RangeInclusive;

use super::days::{Reach, add_reach, refile};
use super::{Cached, Change, LongLog, UserFunnelState};
use crate::live::{cells::Ledger, dictionary::Dictionary};
use crate::matching::{Attempt, Attempts, Mark, Matcher, Planned};
use crate::model::Millis;

/// Up to here, folding a whole log costs less than keeping an index of it.
pub(super) const SHORT_LOG: usize = 512;

/// A new event, as its user's log will hold it.
#[derive(Debug, Clone, Copy)]
pub struct Arrival<'a> {
    pub time: Millis,
    pub fingerprint: u64,
    pub terms: &'a [u8],
}

/// How [`Visitor::written`] is to be stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Write {
    Append,
    Replace,
}

/// Scratch space for visits; one serves all the partitions of a thread.
#[derive(Debug, Default)]
pub struct Visitor {
    log: UserFunnelState,
    /// By funnel.
    tracks: Vec<Vec<Mark>>,
    is_touched: Vec<bool>,
    touched: Vec<u32>,
    folds: Folds,
    body: Vec<u8>,
    /// What the last visit has for the stored log.
    pub written: Vec<u8>,
}

/// The attempts of one funnel before and after a change.
#[derive(Debug, Default)]
pub(super) struct Folds {
    pub matcher: Matcher,
    pub old: Attempts,
    pub new: Attempts,
    pub view: Vec<Mark>,
    /// Each attempt's entry event, its reach, and whether it is of the new fold.
    reaches: Vec<(u32, Reach, bool)>,
    days: [Vec<Reach>; 2],
}

impl Visitor {
    /// Applies `arrivals`, which are in time order. Returns `None` if all were duplicates.
    #[inline]
    pub fn visit<'a>(
        &mut self,
        ledger: &mut Ledger,
        cached: &mut Cached,
        arrivals: impl ExactSizeIterator<Item = Arrival<'a>>,
    ) -> Option<Write> {
        self.written.clear();
        if let Cached::Short(stored) = cached {
            self.log.load(stored, ledger.horizon());
            if self.log.events.len() + arrivals.len() <= SHORT_LOG {
                return self.visit_short(ledger, stored, arrivals);
            }
            *cached = Cached::Long(Box::new(LongLog::new(stored, ledger)));
        }
        let Cached::Long(long) = cached else { unreachable!("a short log was handled above") };
        long.visit(ledger, &mut self.folds, arrivals, &mut self.written)
    }

    /// Takes the events up to `until` out of a log and out of the rollups, and returns what is left.
    pub fn erase(&mut self, ledger: &mut Ledger, stored: &[u8], until: Millis) -> Vec<u8> {
        self.log.load(stored, ledger.horizon());
        self.log.events.iter_mut().filter(|event| event.time <= until).for_each(|event| event.change = Change::Removed);
        self.refold(ledger);
        self.log.to_stored()
    }

    #[inline]
    fn visit_short<'a>(
        &mut self,
        ledger: &mut Ledger,
        stored: &mut Box<[u8]>,
        arrivals: impl Iterator<Item = Arrival<'a>>,
    ) -> Option<Write> {
        let (held, mut replaced) = (self.log.events.len(), false);
        for Arrival { time, fingerprint, terms } in arrivals {
            let is_copy = |event: &&mut super::state::Logged| event.fingerprint == fingerprint;
            match self.log.events.iter_mut().rev().find(is_copy).filter(|_| fingerprint != 0) {
                Some(copy) if copy.time <= time => continue,
                Some(copy) => (copy.change, replaced) = (Change::Removed, true),
                None => {}
            }
            self.log.add(time, fingerprint, terms);
        }
        if self.log.events.len() == held {
            return None;
        }
        self.log.store(self.log.events[held..].iter(), &mut self.body, &mut self.written);
        self.refold(ledger);
        if replaced {
            self.written = self.log.to_stored();
        }
        if replaced || held == 0 {
            *stored = self.written.as_slice().into();
            return Some(Write::Replace);
        }
        let tidied = super::tidy(stored, ledger.horizon());
        *stored = [tidied.as_deref().unwrap_or(stored), &self.written].concat().into();
        Some(Write::Append)
    }

    /// Folds the old and the new log for each funnel that a changed event means something to.
    fn refold(&mut self, ledger: &mut Ledger) {
        self.log.sort();
        let plan = ledger.plan().clone();
        self.tracks.resize_with(self.tracks.len().max(plan.funnels.len()), Vec::new);
        self.is_touched.resize(self.tracks.len(), false);
        let roles = |event| {
            let predicates = ledger.dictionary.predicates(self.log.terms_of(event));
            predicates.map(|predicate| &plan.predicates[predicate as usize].roles)
        };
        for event in self.log.events.iter().filter(|event| event.change != Change::Kept) {
            for role in roles(event).flatten() {
                if !std::mem::replace(&mut self.is_touched[role.funnel as usize], true) {
                    self.touched.push(role.funnel);
                }
            }
        }
        for (number, event) in (0..).zip(&self.log.events) {
            for role in roles(event).flatten().filter(|role| self.is_touched[role.funnel as usize]) {
                role.mark(&mut self.tracks[role.funnel as usize], event.time, number);
            }
        }
        for funnel in self.touched.drain(..) {
            self.is_touched[funnel as usize] = false;
            let track = &mut self.tracks[funnel as usize];
            if track.iter().any(|mark| mark.steps & 1 != 0) {
                let (planned, entries) = (&plan.funnels[funnel as usize], ledger.entries(funnel));
                self.folds.follow(planned, &ledger.dictionary, &self.log, track, &entries);
                if self.folds.record_attempts(ledger, funnel, &self.log, |_, _, _| {}) {
                    self.folds.record_users(ledger, funnel, planned, &self.log);
                }
            }
            track.clear();
        }
    }
}

impl Folds {
    #[inline]
    fn follow(
        &mut self,
        planned: &Planned,
        dictionary: &Dictionary,
        log: &UserFunnelState,
        track: &[Mark],
        entries: &RangeInclusive<Millis>,
    ) {
        for (attempts, absent) in [(&mut self.old, Change::Added), (&mut self.new, Change::Removed)] {
            attempts.reset(planned.rules.steps);
            self.view.clear();
            self.view.extend(track.iter().filter(|mark| log.events[mark.event as usize].change != absent));
            match planned.held {
                None => self.matcher.follow(&planned.rules, &self.view, entries, attempts),
                Some(held) => {
                    let value = |mark: &Mark| dictionary.attribute(log.terms(mark.event), held);
                    self.matcher.follow_each(&planned.rules, &mut self.view, value, entries, attempts);
                }
            }
        }
    }

    /// Records each attempt that differs between the folds, and shows it to `also` with its sign.
    /// Returns whether there was any.
    #[inline]
    pub fn record_attempts(
        &self,
        ledger: &mut Ledger,
        funnel: u32,
        log: &UserFunnelState,
        mut also: impl FnMut(&Ledger, &Attempt<'_>, i64),
    ) -> bool {
        let change = |attempt: &Attempt<'_>| log.events[attempt.entry as usize].change;
        let (mut old, mut new) = (self.old.iter().peekable(), self.new.iter().peekable());
        let mut any = false;
        loop {
            // Entries that both logs have come in the same order in both folds.
            let pair = match (old.peek().map(change), new.peek().map(change)) {
                (None, None) => return any,
                (Some(Change::Removed), _) => (old.next(), None),
                (_, Some(Change::Added)) => (None, new.next()),
                _ => (old.next(), new.next()),
            };
            if let (Some(old), Some(new)) = pair
                && old.times == new.times
                && old.ended_by.is_some() == new.ended_by.is_some()
            {
                continue;
            }
            any = true;
            ledger.record(funnel, log, pair.0, pair.1);
            for (attempt, sign) in [(pair.0, -1), (pair.1, 1)] {
                attempt.inspect(|attempt| also(ledger, attempt, sign));
            }
        }
    }

    /// Refiles the user in the totals and under each label. Needs the folds of the whole log.
    #[inline]
    fn record_users(&mut self, ledger: &mut Ledger, funnel: u32, planned: &Planned, log: &UserFunnelState) {
        self.reaches.clear();
        for (attempts, is_new) in [(&self.old, false), (&self.new, true)] {
            self.reaches.extend(attempts.iter().map(|attempt| (attempt.entry, ledger.reach(funnel, &attempt), is_new)));
        }
        for segment in 0..=planned.segments.len() {
            let label = |ledger: &Ledger, entry: u32| ledger.label(planned, segment, log.terms(entry));
            self.reaches.sort_by_key(|&(entry, (day, _), _)| (label(ledger, entry), day));
            let mut group = 0..0;
            while let Some(&(first, ..)) = self.reaches.get(group.end) {
                let shared = label(ledger, first);
                let others = self.reaches[group.end + 1..].iter().take_while(|other| label(ledger, other.0) == shared);
                group = group.end..group.end + 1 + others.count();
                self.days.iter_mut().for_each(Vec::clear);
                for &(_, reach, is_new) in &self.reaches[group.clone()] {
                    add_reach(&mut self.days[usize::from(is_new)], reach);
                }
                refile(&self.days[0], &self.days[1], |filing, sign| ledger.file(funnel, segment, shared, filing, sign));
            }
        }
    }
}

//! One funnel's attempts before and after a change to a user's log, and what their difference does to the rollups.

use std::ops::RangeInclusive;

use super::days::{Reach, add_reach, refile};
use super::{Change, UserFunnelState};
use crate::live::{cells::Ledger, dictionary::Dictionary, wire};
use crate::matching::{Attempt, Attempts, Mark, Matcher, Planned};
use crate::model::{Day, Millis};

#[derive(Debug, Default)]
pub struct Folds {
    pub matcher: Matcher,
    pub old: Attempts,
    pub new: Attempts,
    /// If all events from this time on are new, the old fold is the new one cut there, and is not made.
    pub appended_at: Option<Millis>,
    pub view: Vec<Mark>,
    entries: Vec<Entry>,
    days: [Vec<Reach>; 2],
}

#[derive(Debug, Clone, Copy)]
struct Entry {
    event: u32,
    day: Day,
    /// How many steps its attempt reached in the old fold and in the new; 0 where there is none.
    reached: [u8; 2],
}

impl Entry {
    #[inline(always)]
    fn of(ledger: &Ledger, funnel: u32, old: Option<Attempt<'_>>, new: Option<Attempt<'_>>) -> Option<Self> {
        let reached = [old, new].map(|attempt| attempt.map_or(0, |attempt| attempt.times.len() as u8));
        new.or(old).map(|attempt| Self { event: attempt.entry, day: ledger.reach(funnel, &attempt).0, reached })
    }
}

impl Folds {
    /// Fills both folds from a track.
    #[inline]
    pub fn follow(
        &mut self,
        ledger: &Ledger,
        funnel: u32,
        planned: &Planned,
        log: &UserFunnelState,
        track: &mut [Mark],
    ) {
        let follower = Follower { planned, log, entries: ledger.entries(funnel) };
        if self.appended_at.is_some() {
            follower.follow(&mut self.matcher, &ledger.dictionary, track, &mut self.new);
        } else {
            for (attempts, absent) in [(&mut self.old, Change::Added), (&mut self.new, Change::Removed)] {
                self.view.clear();
                self.view.extend(track.iter().filter(|mark| log.events[mark.event as usize].change != absent));
                follower.follow(&mut self.matcher, &ledger.dictionary, &mut self.view, attempts);
            }
        }
    }

    /// Whether refiling the user needs no entry older than those followed: each attempt that changed its reach has
    /// one of its labels, on its day or before, that gets as far in both folds.
    pub fn show_previous_days(
        &mut self,
        ledger: &Ledger,
        funnel: u32,
        planned: &Planned,
        log: &UserFunnelState,
    ) -> bool {
        let mut entries = std::mem::take(&mut self.entries);
        entries.clear();
        self.compare(log, |old, new| entries.extend(Entry::of(ledger, funnel, old, new)));
        self.entries = entries;
        let label = |entry: &Entry, segment| ledger.label(planned, segment, log.terms(entry.event));
        let covers = |other: &Entry, entry: &Entry| {
            other.reached[0].min(other.reached[1]) >= entry.reached[0].max(entry.reached[1])
                && other.day <= entry.day
                && (1..=planned.segments.len()).all(|segment| wire::same(label(other, segment), label(entry, segment)))
        };
        let mut changed = self.entries.iter().filter(|entry| entry.reached[0] != entry.reached[1]);
        changed.all(|entry| self.entries.iter().any(|other| covers(other, entry)))
    }

    /// Records the difference between the folds.
    #[inline]
    pub fn record(&mut self, ledger: &mut Ledger, funnel: u32, planned: &Planned, log: &UserFunnelState) {
        // The commonest change by far.
        if self.new.len() == 1 && self.appended_at.is_some_and(|time| self.new.get(0).entered_at() >= time) {
            return ledger.record_first(funnel, log, self.new.get(0));
        }
        let mut entries = std::mem::take(&mut self.entries);
        entries.clear();
        self.compare(log, |old, new| {
            let Some(entry) = Entry::of(ledger, funnel, old, new) else { return };
            entries.push(entry);
            if differ(&old, &new) {
                ledger.record(funnel, log, old, new);
            }
        });
        self.entries = entries;
        if self.entries.iter().any(|entry| entry.reached[0] != entry.reached[1]) {
            self.record_users(ledger, funnel, planned, log);
        }
    }

    /// Shows each entry's attempt in the old fold and in the new.
    #[inline]
    pub fn compare(&self, log: &UserFunnelState, mut show: impl FnMut(Option<Attempt<'_>>, Option<Attempt<'_>>)) {
        if let Some(time) = self.appended_at {
            return self.new.iter().for_each(|new| show(until(time, new, log), Some(new)));
        }
        // Entries that both logs have come in the same order in both folds.
        let change = |attempt: &Attempt<'_>| log.events[attempt.entry as usize].change;
        let (mut old, mut new) = (self.old.iter().peekable(), self.new.iter().peekable());
        loop {
            match (old.peek().map(change), new.peek().map(change)) {
                (None, None) => return,
                (Some(Change::Removed), _) => show(old.next(), None),
                (_, Some(Change::Added)) => show(None, new.next()),
                _ => show(old.next(), new.next()),
            }
        }
    }

    /// Refiles the user in the totals and under each label.
    #[inline]
    fn record_users(&mut self, ledger: &mut Ledger, funnel: u32, planned: &Planned, log: &UserFunnelState) {
        let mut has_all_days = false;
        for segment in 0..=planned.segments.len() {
            let label = |ledger: &Ledger, entry: &Entry| ledger.label(planned, segment, log.terms(entry.event));
            let first = label(ledger, &self.entries[0]);
            // As a rule a user has one label, and so the same days under it as in the totals.
            if segment == 0 || self.entries[1..].iter().all(|entry| wire::same(label(ledger, entry), first)) {
                if !std::mem::replace(&mut has_all_days, true) {
                    list_days(&mut self.entries, &mut self.days);
                }
                refile(&self.days[0], &self.days[1], |filing, sign| ledger.file(funnel, segment, first, filing, sign));
                continue;
            }
            has_all_days = false;
            self.entries.sort_by_key(|entry| (label(ledger, entry), entry.day));
            let mut rest = &mut self.entries[..];
            while let Some(shared) = rest.first().map(|entry| label(ledger, entry)) {
                let group;
                (group, rest) = rest.split_at_mut(rest.partition_point(|entry| label(ledger, entry) <= shared));
                list_days(group, &mut self.days);
                refile(&self.days[0], &self.days[1], |filing, sign| ledger.file(funnel, segment, shared, filing, sign));
            }
        }
    }
}

struct Follower<'a> {
    planned: &'a Planned,
    log: &'a UserFunnelState,
    entries: RangeInclusive<Millis>,
}

impl Follower<'_> {
    #[inline]
    fn follow(&self, matcher: &mut Matcher, dictionary: &Dictionary, track: &mut [Mark], attempts: &mut Attempts) {
        let rules = &self.planned.rules;
        attempts.reset(rules.steps);
        match self.planned.held {
            None => matcher.follow(rules, track, &self.entries, attempts),
            Some(held) => {
                let value = |mark: &Mark| dictionary.attribute(self.log.terms(mark.event), held);
                matcher.follow_each(rules, track, value, &self.entries, attempts);
            }
        }
    }
}

/// Whether rollups would show a difference. Which breaker ended an attempt is none.
#[inline]
pub fn differ(old: &Option<Attempt<'_>>, new: &Option<Attempt<'_>>) -> bool {
    let (Some(old), Some(new)) = (old, new) else { return true };
    old.ended_by.is_some() != new.ended_by.is_some() || !old.times.iter().eq(new.times)
}

/// An attempt as it stood before the events from `time` on.
#[inline]
fn until<'a>(time: Millis, attempt: Attempt<'a>, log: &UserFunnelState) -> Option<Attempt<'a>> {
    let reached = attempt.times.iter().take_while(|&&at| at < time).count();
    let ended_by = attempt.ended_by.filter(|&breaker| log.events[breaker as usize].time < time);
    (reached > 0).then(|| Attempt { times: &attempt.times[..reached], ended_by, ..attempt })
}

#[inline]
fn list_days(entries: &mut [Entry], days: &mut [Vec<Reach>; 2]) {
    if !entries.is_sorted_by_key(|entry| entry.day) {
        entries.sort_by_key(|entry| entry.day);
    }
    for (side, days) in days.iter_mut().enumerate() {
        days.clear();
        entries.iter().filter(|entry| entry.reached[side] > 0).for_each(|e| add_reach(days, (e.day, e.reached[side])));
    }
}

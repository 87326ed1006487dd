//! One funnel's attempts before and after a change to a log, and their difference.
//!
//! ```text
//! funnel view > cart > buy     old log: view 10:00, buy 10:09     a late cart of 10:05 is added
//! old fold: the entry of 10:00 stands at view
//! new fold: the entry of 10:00 has reached buy
//! The sink takes the first attempt back and adds the second. The user now also counts at cart and buy on that day.
//! ```

use super::sink::AttemptSink;
use super::state::{Change, UserFunnelState};
use crate::live::active::ActivePlan;
use crate::live::distinct::{self, DayDepth};
use crate::live::encoding::same;
use crate::matching::{Attempt, Attempts, Mark, Matcher, Planned};
use crate::model::{Day, Millis};

/// A log, as one funnel reads it.
#[derive(Clone, Copy)]
pub(super) struct FunnelLog<'a> {
    pub active: &'a ActivePlan,
    pub funnel: u32,
    pub planned: &'a Planned,
    pub log: &'a UserFunnelState,
}

impl<'a> FunnelLog<'a> {
    #[inline]
    pub fn new(active: &'a ActivePlan, funnel: u32, log: &'a UserFunnelState) -> Self {
        Self { active, funnel, planned: active.planned(funnel), log }
    }

    #[inline]
    pub fn label(&self, segment: usize, entry: u32) -> &'a [u8] {
        self.active.label(self.planned, segment, self.log.terms(entry))
    }

    #[inline]
    fn fold(&self, matcher: &mut Matcher, track: &mut [Mark], attempts: &mut Attempts) {
        let rules = &self.planned.rules;
        let entries = self.active.entries(self.funnel);
        attempts.reset(rules.steps);
        match self.planned.held {
            None => matcher.follow(rules, track, &entries, attempts),
            Some(held) => {
                let value = |mark: &Mark| self.active.dictionary.attribute(self.log.terms(mark.event), held);
                matcher.follow_each(rules, track, value, &entries, attempts);
            }
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Folds {
    pub matcher: Matcher,
    pub old: Attempts,
    pub new: Attempts,
    /// If all events from this time on are new, the old fold is the new one cut there, and is not made.
    pub appended_at: Option<Millis>,
    pub view: Vec<Mark>,
    depths: Vec<EntryDepths>,
    old_days: Vec<DayDepth>,
    new_days: Vec<DayDepth>,
}

/// How many steps an entry's attempt reached in each fold; 0 in one that lacks the entry.
#[derive(Debug, Clone, Copy)]
struct EntryDepths {
    entry: u32,
    day: Day,
    old: u8,
    new: u8,
}

impl Folds {
    /// Fills both folds from a track.
    #[inline]
    pub fn follow(&mut self, of: FunnelLog<'_>, track: &mut [Mark]) {
        if self.appended_at.is_some() {
            return of.fold(&mut self.matcher, track, &mut self.new);
        }
        for (attempts, absent) in [(&mut self.old, Change::Added), (&mut self.new, Change::Removed)] {
            self.view.clear();
            self.view.extend(track.iter().filter(|mark| of.log.events[mark.event as usize].change != absent));
            of.fold(&mut self.matcher, &mut self.view, attempts);
        }
    }

    /// Tells the sink the difference between the folds. If they are `partial`, which means that they leave the oldest
    /// entries out, and the difference depends on those, it tells nothing and returns false.
    #[inline]
    pub fn record(&mut self, of: FunnelLog<'_>, partial: bool, sink: &mut impl AttemptSink) -> bool {
        // The commonest change by far is a user's first attempt, which needs no comparing.
        if !partial && self.new.len() == 1 && self.appended_at.is_some_and(|time| self.new.get(0).entered_at() >= time)
        {
            let attempt = self.new.get(0);
            sink.add_first(of.funnel, of.log.copy(attempt.entry), attempt);
            return true;
        }
        let mut replace = |entry, old: Option<Attempt<'_>>, new: Option<Attempt<'_>>| {
            if differ(&old, &new) {
                sink.replace(of.funnel, of.log.copy(entry), old, new);
            }
        };
        let mut depths = std::mem::take(&mut self.depths);
        depths.clear();
        self.compare(of.log, |attempt, old, new| {
            let steps = |attempt: Option<Attempt<'_>>| attempt.map_or(0, |attempt| attempt.times.len() as u8);
            let day = of.active.day_of(of.funnel, attempt.entered_at()).day;
            depths.push(EntryDepths { entry: attempt.entry, day, old: steps(old), new: steps(new) });
            // A whole fold always does, so one pass serves.
            if !partial {
                replace(attempt.entry, old, new);
            }
        });
        self.depths = depths;
        if partial {
            if !self.has_all_previous_days(of) {
                return false;
            }
            self.compare(of.log, |attempt, old, new| replace(attempt.entry, old, new));
        }
        if self.depths.iter().any(|depths| depths.old != depths.new) {
            self.move_user(of, sink);
        }
        true
    }

    /// Shows each entry's attempt in the old fold and in the new, after either of the two.
    #[inline]
    pub fn compare(
        &self,
        log: &UserFunnelState,
        mut show: impl FnMut(Attempt<'_>, Option<Attempt<'_>>, Option<Attempt<'_>>),
    ) {
        if let Some(time) = self.appended_at {
            for new in self.new.iter() {
                show(new, until(time, new, log), Some(new));
            }
            return;
        }
        // Entries that both logs have come in the same order in both folds.
        let change = |attempt: &Attempt<'_>| log.events[attempt.entry as usize].change;
        let mut olds = self.old.iter().peekable();
        let mut news = self.new.iter().peekable();
        loop {
            let (old, new) = match (olds.peek().map(change), news.peek().map(change)) {
                (Some(Change::Removed), _) => (olds.next(), None),
                (_, Some(Change::Added)) => (None, news.next()),
                _ => (olds.next(), news.next()),
            };
            let Some(either) = new.or(old) else { return };
            show(either, old, new);
        }
    }

    /// Whether no gap that changes reaches back to an entry that was left out. That is so if each attempt that changed
    /// its depth has another with its labels, on its day or before, that gets as far in both folds.
    fn has_all_previous_days(&self, of: FunnelLog<'_>) -> bool {
        let covers = |other: &EntryDepths, changed: &EntryDepths| {
            let has_same_label = |segment| same(of.label(segment, other.entry), of.label(segment, changed.entry));
            other.old.min(other.new) >= changed.old.max(changed.new)
                && other.day <= changed.day
                && (1..=of.planned.segments.len()).all(has_same_label)
        };
        let mut changed = self.depths.iter().filter(|depths| depths.old != depths.new);
        changed.all(|changed| self.depths.iter().any(|other| covers(other, changed)))
    }

    /// Updates the distinct users of the totals and of each label.
    #[inline]
    fn move_user(&mut self, of: FunnelLog<'_>, sink: &mut impl AttemptSink) {
        let Self { depths, old_days, new_days, .. } = self;
        let mut days_are_of_all = false;
        for segment in 0..=of.planned.segments.len() {
            let label = |depths: &EntryDepths| of.label(segment, depths.entry);
            let first = label(&depths[0]);
            // As a rule a user has one label, and so the same days under it as in the totals.
            if segment == 0 || depths[1..].iter().all(|depths| same(label(depths), first)) {
                if !days_are_of_all {
                    list_days(depths, old_days, new_days);
                    days_are_of_all = true;
                }
                distinct::diff(old_days, new_days, |delta| sink.move_user(of.funnel, segment, first, delta));
                continue;
            }
            days_are_of_all = false;
            depths.sort_by_key(|depths| (label(depths), depths.day));
            for group in depths.chunk_by_mut(|a, b| same(label(a), label(b))) {
                let shared = label(&group[0]);
                list_days(group, old_days, new_days);
                distinct::diff(old_days, new_days, |delta| sink.move_user(of.funnel, segment, shared, delta));
            }
        }
    }
}

/// Whether a sink would see a difference. Which breaker ended an attempt is none.
#[inline]
pub(super) fn differ(old: &Option<Attempt<'_>>, new: &Option<Attempt<'_>>) -> bool {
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
fn list_days(depths: &mut [EntryDepths], old_days: &mut Vec<DayDepth>, new_days: &mut Vec<DayDepth>) {
    // Only a funnel that holds values constant has its entries out of order.
    if !depths.is_sorted_by_key(|depths| depths.day) {
        depths.sort_by_key(|depths| depths.day);
    }
    old_days.clear();
    new_days.clear();
    for &mut EntryDepths { day, old, new, .. } in depths {
        if old > 0 {
            distinct::add_attempt(old_days, DayDepth { day, steps: old });
        }
        if new > 0 {
            distinct::add_attempt(new_days, DayDepth { day, steps: new });
        }
    }
}

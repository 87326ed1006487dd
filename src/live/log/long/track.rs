//! One funnel's view of a long log, read through the index so that cost follows the attempts and not the log.

use std::ops::RangeInclusive;

use smallvec::SmallVec;

use super::index::Occurrence;
use crate::live::log::folds::Folds;
use crate::live::log::state::{Change, UserFunnelState};
use crate::matching::{Attempts, Mark, Planned, Role, Rules};
use crate::model::Millis;

/// The events that matched one of the funnel's predicates.
#[derive(Debug, Clone, Copy)]
struct PostingList<'a> {
    role: Role,
    /// The steps at which an event of this list may stop an attempt.
    may_stop: u32,
    occurrences: &'a [Occurrence],
}

#[derive(Debug)]
pub struct Track<'a> {
    rules: Rules,
    log: &'a UserFunnelState,
    lists: SmallVec<[PostingList<'a>; 8]>,
}

impl<'a> Track<'a> {
    pub fn new(planned: &Planned, log: &'a UserFunnelState, occurrences: impl Fn(u32) -> &'a [Occurrence]) -> Self {
        let list = |&(predicate, role): &(u32, Role)| {
            let alone = Mark { steps: role.steps, excludes: role.excludes, ..Mark::default() };
            PostingList { role, may_stop: planned.rules.stops(&alone), occurrences: occurrences(predicate) }
        };
        Self { rules: planned.rules, log, lists: planned.roles.iter().map(list).collect() }
    }

    /// The entries, from `floor` on, whose attempts may be altered by changes from `first` to `last`: those made in
    /// that range, and those that stand, when it begins, at a step that something in it stops.
    pub fn reachable(
        &self,
        first: Millis,
        last: Millis,
        floor: Millis,
        marks: &mut Vec<Mark>,
    ) -> Option<RangeInclusive<Millis>> {
        let floor = floor.max(first - self.rules.window);
        let newest_entry = self.last_before(last + 1, |list| list.role.steps & 1 != 0).filter(|&at| at >= floor)?;
        self.gather(first..=last, marks);
        let stopped = marks.iter().fold(0, |all, mark| all | self.rules.stops(mark));
        let standing = (0..self.rules.steps - 1).filter(|step| stopped >> step & 1 != 0);
        let earliest = standing.filter_map(|step| self.earliest_entry(step, first, floor, marks)).min();
        Some(earliest.unwrap_or(first).max(floor)..=newest_entry).filter(|entries| !entries.is_empty())
    }

    /// A time no later than the entry of any attempt that stands at `step` just before `time`; `None` if none can.
    ///
    /// Such an attempt got there after the step's last stopper, or it would have left. By the same token it got to
    /// the step before after that step's last earlier stopper, and so on back to its entry.
    fn earliest_entry(&self, step: usize, time: Millis, floor: Millis, marks: &mut Vec<Mark>) -> Option<Millis> {
        let mut earliest = time;
        let mut latest = time - 1;
        for step in (0..=step).rev() {
            latest = self.last_before(latest + 1, |list| list.role.steps >> step & 1 != 0)?;
            earliest = self.last_stopper(step, earliest, floor, marks);
            if latest < earliest {
                return None;
            }
        }
        Some(earliest)
    }

    /// The last instant before `time` that stops `step`, or `floor` if that is later.
    fn last_stopper(&self, step: usize, mut time: Millis, floor: Millis, marks: &mut Vec<Mark>) -> Millis {
        while let Some(at) = self.last_before(time, |list| list.may_stop >> step & 1 != 0).filter(|&at| at > floor) {
            self.gather(at..=at, marks);
            if marks.iter().any(|mark| self.rules.stops(mark) >> step & 1 != 0) {
                return at;
            }
            time = at;
        }
        floor
    }

    /// Fills both folds with the attempts of `entries`.
    pub fn follow(&self, entries: &RangeInclusive<Millis>, folds: &mut Folds) {
        let Folds { matcher, view, old, new, appended_at, .. } = folds;
        let deadline = entries.end().saturating_add(self.rules.window);
        let mut fold = |attempts: &mut Attempts, absent: Change| {
            let is_present = |mark: &Mark| self.log.events[mark.event as usize].change != absent;
            attempts.reset(self.rules.steps);
            self.gather(entries.clone(), view);
            view.retain(is_present);
            matcher.follow(&self.rules, view, entries, attempts);
            // Past the last entry, only an instant that stops a standing attempt matters.
            let mut time = *entries.end();
            while let Some(next) = self.next_after(time, matcher.occupied()).filter(|&next| next <= deadline) {
                time = next;
                self.gather(time..=time, view);
                view.retain(is_present);
                if !view.is_empty() {
                    matcher.visit(&self.rules, view, false, attempts);
                }
            }
        };
        if appended_at.is_none() {
            fold(old, Change::Added);
        }
        fold(new, Change::Removed);
    }

    /// The marks within `times`, in order.
    fn gather(&self, times: RangeInclusive<Millis>, marks: &mut Vec<Mark>) {
        marks.clear();
        for PostingList { role, occurrences, .. } in &self.lists {
            let from = count_before(occurrences, *times.start());
            let within = occurrences[from..].iter().take_while(|(time, _)| time <= times.end());
            marks.extend(within.map(|&(time, event)| Mark { time, steps: role.steps, excludes: role.excludes, event }));
        }
        marks.sort_by_key(|mark| (mark.time, mark.event));
        marks.dedup_by(|other, mark| {
            let same = other.event == mark.event;
            if same {
                mark.steps |= other.steps;
                mark.excludes |= other.excludes;
            }
            same
        });
    }

    fn last_before(&self, time: Millis, wanted: impl Fn(&PostingList<'_>) -> bool) -> Option<Millis> {
        let last = |list: &PostingList<'_>| {
            let before = count_before(list.occurrences, time);
            list.occurrences[..before].last().map(|&(at, _)| at)
        };
        self.lists.iter().filter(|list| wanted(list)).filter_map(last).max()
    }

    fn next_after(&self, time: Millis, steps: u32) -> Option<Millis> {
        let next = |list: &PostingList<'_>| {
            list.occurrences.get(count_before(list.occurrences, time.saturating_add(1))).map(|&(at, _)| at)
        };
        self.lists.iter().filter(|list| list.may_stop & steps != 0).filter_map(next).min()
    }
}

/// How many occurrences are before `time`. It searches back from the end, where nearly every change is.
fn count_before(occurrences: &[Occurrence], time: Millis) -> usize {
    let mut reach = 2;
    while reach < occurrences.len() && occurrences[occurrences.len() - reach].0 >= time {
        reach *= 4;
    }
    let from = occurrences.len().saturating_sub(reach);
    from + occurrences[from..].partition_point(|&(at, _)| at < time)
}

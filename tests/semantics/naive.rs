//! A recount from scratch, as slow and plain as can be. It shares no code with the engine.

use std::collections::{BTreeMap, BTreeSet};

pub const HOUR: i64 = 3_600_000;
pub const DAY: i64 = 24 * HOUR;

#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    pub user: u8,
    pub kind: char,
    pub time: i64,
    /// The time on a fast clock, in which case `time` is that of receipt.
    pub fast: Option<i64>,
    pub id: Option<u32>,
    pub pro: bool,
    pub item: Option<u8>,
    pub country: Option<&'static str>,
}

#[derive(Debug, Clone)]
pub struct Rule {
    /// `*` is any.
    pub kinds: String,
    pub pro_only: bool,
}

#[derive(Debug, Clone)]
pub struct Funnel {
    pub steps: Vec<Rule>,
    pub window: i64,
    pub mode: &'static str,
    pub holds_item: bool,
    pub exclusion: Option<(Rule, usize, usize)>,
    /// Of a zone whose clocks never change.
    pub utc_offset: i64,
}

#[derive(Debug, Clone)]
pub struct Attempt {
    pub entry: Event,
    times: Vec<i64>,
    ended: bool,
}

/// Entries, users, entries in progress and the sum of times, by step.
pub type Table = Vec<(i64, i64, i64, i64)>;

impl Rule {
    fn matches(&self, event: &Event) -> bool {
        (self.kinds == "*" || self.kinds.contains(event.kind)) && (event.pro || !self.pro_only)
    }
}

impl Funnel {
    pub fn day_of(&self, time: i64) -> i64 {
        (time + self.utc_offset).div_euclid(DAY)
    }

    pub fn attempts(&self, events: &[Event]) -> Vec<Attempt> {
        let mut events: Vec<_> = events.iter().filter(|event| event.item.is_some() || !self.holds_item).collect();
        events.sort_by_key(|event| event.time);
        let (mut seen, mut timelines) = (BTreeSet::new(), BTreeMap::<_, Vec<_>>::new());
        for event in events {
            if event.id.is_none() || seen.insert((event.user, event.id, event.kind, event.fast.unwrap_or(event.time))) {
                timelines.entry((event.user, event.item.filter(|_| self.holds_item))).or_default().push(event);
            }
        }
        let mut attempts = Vec::new();
        for timeline in timelines.values() {
            let entries = (0..timeline.len()).filter(|&at| self.steps[0].matches(timeline[at]));
            attempts.extend(entries.map(|at| self.follow(timeline, at)));
        }
        attempts
    }

    fn follow(&self, timeline: &[&Event], entry: usize) -> Attempt {
        let began = timeline[entry].time;
        let mut attempt = Attempt { entry: timeline[entry].clone(), times: vec![began], ended: false };
        let mut from = timeline.partition_point(|event| event.time < began);
        while from < timeline.len() && attempt.times.len() < self.steps.len() && !attempt.ended {
            let (time, reached) = (timeline[from].time, attempt.times.len() - 1);
            let until = timeline.partition_point(|event| event.time <= time);
            if time > began + self.window {
                break;
            }
            let instant: Vec<_> = (from..until).filter(|&at| at != entry).map(|at| timeline[at]).collect();
            let filled = fill(&self.steps[reached + 1..], &instant);
            attempt.times.extend(vec![time; filled]);
            attempt.ended = filled == 0 && time > began && instant.iter().any(|event| self.breaks(reached, event));
            from = until;
        }
        attempt
    }

    fn breaks(&self, reached: usize, event: &Event) -> bool {
        let by_order = match self.mode {
            "strict" => self.steps.iter().skip(reached + 2).any(|step| step.matches(event)),
            "consecutive" => !self.steps[reached].matches(event),
            _ => false,
        };
        by_order || self.exclusion.iter().any(|(rule, from, to)| (*from..*to).contains(&reached) && rule.matches(event))
    }

    pub fn table(&self, attempts: &[&Attempt], as_of: i64) -> Table {
        let row = |step: usize| {
            let here: Vec<_> = attempts.iter().filter(|attempt| attempt.times.len() > step).collect();
            let users: BTreeSet<_> = here.iter().map(|attempt| attempt.entry.user).collect();
            let hour_end = |time: i64| time - (time + self.utc_offset).rem_euclid(HOUR) + HOUR;
            let is_waiting = |attempt: &Attempt| {
                let stands_here = attempt.times.len() == step + 1 && step + 1 < self.steps.len();
                stands_here && !attempt.ended && hour_end(attempt.entry.time) + self.window > as_of
            };
            let time = here.iter().map(|attempt| attempt.times[step] - attempt.times[step.saturating_sub(1)]).sum();
            (
                here.len() as i64,
                users.len() as i64,
                here.iter().filter(|attempt| is_waiting(attempt)).count() as i64,
                time,
            )
        };
        (0..self.steps.len()).map(row).collect()
    }
}

/// Tries every way to give the steps an event each. Of events that are alike, one stands for all.
fn fill(steps: &[Rule], events: &[&Event]) -> usize {
    let Some((step, later)) = steps.split_first() else { return 0 };
    let choices: BTreeMap<_, _> = events.iter().enumerate().map(|(at, event)| ((event.kind, event.pro), at)).collect();
    let with = |at: usize| 1 + fill(later, &[&events[..at], &events[at + 1..]].concat());
    choices.into_values().filter(|&at| step.matches(events[at])).map(with).max().unwrap_or(0)
}

//! A log too long to fold at every visit.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::days::{Reach, add_reach, refile};
use super::folds::{Folds, differ};
use super::track::{Occurrence, Track};
use super::{Arrival, Change, UserFunnelState, Write};
use crate::live::cells::Ledger;
use crate::matching::{Attempt, Planned};
use crate::model::{DAY, Label, Millis};

const MAX_EVENTS: usize = 1_000_000;

/// A hash of the values held constant, or 0: the events of one line are a track of their own.
type Line = u64;
/// How many attempts have each reach, by segment and label.
type Reaches = HashMap<(usize, Label), BTreeMap<Reach, i64>>;

#[derive(Debug, Default)]
pub struct LongLog {
    /// In order of arrival, so that an event's number never changes.
    log: UserFunnelState,
    oldest: Millis,
    /// The plan that everything below was derived under.
    binding: u64,
    by_fingerprint: HashMap<u64, u32>,
    /// Where each predicate matched, in time order.
    index: HashMap<(u32, Line), Vec<Occurrence>>,
    /// The lines of each predicate.
    lines: HashMap<u32, Vec<Line>>,
    /// By funnel, from its first change on.
    reaches: HashMap<u32, Reaches>,
    derived_bytes: usize,
}

impl LongLog {
    pub fn new(stored: &[u8], ledger: &Ledger) -> Self {
        let mut long = Self { binding: ledger.binding(), oldest: Millis::MAX, ..Self::default() };
        long.log.load(stored, ledger.horizon());
        long.by_fingerprint = long.log.events.iter().map(|event| event.fingerprint).zip(0..).collect();
        long.index_from(0, ledger);
        long
    }

    pub fn to_stored(&self) -> Vec<u8> {
        self.log.to_stored()
    }

    pub fn bytes(&self) -> usize {
        self.log.bytes() + self.by_fingerprint.allocation_size() + self.index.allocation_size() + self.derived_bytes
    }

    pub(super) fn visit<'a>(
        &mut self,
        ledger: &mut Ledger,
        folds: &mut Folds,
        arrivals: impl Iterator<Item = Arrival<'a>>,
        written: &mut Vec<u8>,
    ) -> Option<Write> {
        if self.binding != ledger.binding() || self.oldest < ledger.horizon().saturating_sub(DAY) {
            *self = Self::new(&self.to_stored(), ledger);
        }
        let held = self.log.events.len();
        let removed = self.admit(ledger, arrivals);
        if self.log.events.len() == held {
            return None;
        }
        self.index_from(held, ledger);

        let plan = ledger.plan().clone();
        let mut stretches: HashMap<(u32, Line), (Millis, Millis)> = HashMap::new();
        for event in removed.iter().copied().chain(held as u32..self.log.events.len() as u32) {
            let time = self.log.events[event as usize].time;
            for (predicate, line) in keys(ledger, self.log.terms(event)) {
                for role in &plan.predicates[predicate as usize].roles {
                    let (first, last) = stretches.entry((role.funnel, line)).or_insert((time, time));
                    (*first, *last) = (time.min(*first), time.max(*last));
                }
            }
        }
        for ((funnel, line), (first, last)) in stretches {
            self.refold(ledger, folds, funnel, &plan.funnels[funnel as usize], line, first, last);
        }

        if removed.is_empty() {
            self.log.store(self.log.events[held..].iter(), &mut Vec::new(), written);
            self.log.events[held..].iter_mut().for_each(|event| event.change = Change::Kept);
            return Some(Write::Append);
        }
        *written = self.to_stored();
        *self = Self::new(written, ledger);
        Some(Write::Replace)
    }

    /// Adds the arrivals that are no later copies, and returns the copies that they replace.
    fn admit<'a>(&mut self, ledger: &mut Ledger, arrivals: impl Iterator<Item = Arrival<'a>>) -> Vec<u32> {
        let mut removed = Vec::new();
        let mut expired = None;
        for Arrival { time, fingerprint, terms } in arrivals {
            let events = &mut self.log.events;
            let count_expired = || events.iter().filter(|event| event.time < ledger.watermark()).count();
            match self.by_fingerprint.get(&fingerprint).filter(|_| fingerprint != 0) {
                Some(&copy) if events[copy as usize].time <= time => continue,
                Some(&copy) => {
                    events[copy as usize].change = Change::Removed;
                    removed.push(copy);
                }
                None if events.len() >= MAX_EVENTS
                    && events.len() - *expired.get_or_insert_with(count_expired) >= MAX_EVENTS =>
                {
                    ledger.refuse(time, terms);
                    continue;
                }
                None => {}
            }
            self.by_fingerprint.insert(fingerprint, events.len() as u32);
            self.log.add(time, fingerprint, terms);
        }
        removed
    }

    fn index_from(&mut self, first: usize, ledger: &Ledger) {
        let mut disordered = Vec::new();
        for (number, event) in (first as u32..).zip(&self.log.events[first..]) {
            self.oldest = self.oldest.min(event.time);
            for key in keys(ledger, self.log.terms_of(event)) {
                let occurrences = self.index.entry(key).or_insert_with(|| {
                    self.lines.entry(key.0).or_default().push(key.1);
                    Vec::new()
                });
                if occurrences.last().is_some_and(|&(last, _)| last > event.time) {
                    disordered.push(key);
                }
                occurrences.push((event.time, number));
                self.derived_bytes += 2 * size_of::<Occurrence>();
            }
        }
        disordered.sort_unstable();
        disordered.dedup();
        for key in disordered {
            // The stable sort merges sorted runs in linear time.
            self.index.entry(key).or_default().sort_by_key(|&(time, _)| time);
        }
    }

    /// Follows again the attempts that changes from `first` to `last` on one line can reach.
    #[expect(clippy::too_many_arguments)]
    fn refold(
        &mut self,
        ledger: &mut Ledger,
        folds: &mut Folds,
        funnel: u32,
        planned: &Planned,
        line: Line,
        first: Millis,
        last: Millis,
    ) {
        let track = |line| {
            let occurrences = |predicate| self.index.get(&(predicate, line)).map_or(&[][..], Vec::as_slice);
            Track::new(planned, &self.log, occurrences)
        };
        let (changed, floor) = (track(line), *ledger.entries(funnel).start());
        let Some(entries) = changed.reachable(first, last, floor, &mut folds.view) else { return };

        let reaches = self.reaches.entry(funnel).or_insert_with(|| {
            let mut reaches = Reaches::new();
            let entry_predicates = planned.roles.iter().filter(|(_, role)| role.steps & 1 != 0);
            for &line in entry_predicates.filter_map(|(predicate, _)| self.lines.get(predicate)).flatten() {
                track(line).follow(&(floor..=Millis::MAX), folds);
                for attempt in folds.old.iter() {
                    for key in labels(ledger, planned, &self.log, &attempt) {
                        *reaches.entry(key).or_default().entry(ledger.reach(funnel, &attempt)).or_default() += 1;
                    }
                }
            }
            self.derived_bytes += reaches.values().map(|counts| 256 + counts.len() * 32).sum::<usize>();
            reaches
        });

        changed.follow(&entries, folds);
        let first_day = ledger.first_day(funnel);
        let days = |counts: &BTreeMap<Reach, i64>| {
            let mut days = Vec::new();
            counts
                .range((first_day, 0)..)
                .filter(|(_, count)| **count > 0)
                .for_each(|(at, _)| add_reach(&mut days, *at));
            days
        };
        let mut before: HashMap<(usize, Label), Vec<Reach>> = HashMap::new();
        for (old, new) in folds.pairs(&self.log).filter(|(old, new)| differ(old, new)) {
            ledger.record(funnel, &self.log, old, new);
            for (attempt, sign) in old.iter().map(|old| (old, -1)).chain(new.iter().map(|new| (new, 1))) {
                for key in labels(ledger, planned, &self.log, attempt) {
                    let counts = reaches.entry(key.clone()).or_default();
                    before.entry(key).or_insert_with(|| days(counts));
                    let count = counts.entry(ledger.reach(funnel, attempt)).or_insert_with(|| {
                        self.derived_bytes += 64;
                        0
                    });
                    *count += sign;
                }
            }
        }
        for (key, old) in before {
            refile(&old, &days(&reaches[&key]), |filing, sign| {
                ledger.file(funnel, key.0, key.1.packed(), filing, sign)
            });
        }
    }
}

/// Where an event stands in the index.
fn keys<'a>(ledger: &'a Ledger, terms: &'a [u8]) -> impl Iterator<Item = (u32, Line)> + 'a {
    ledger.dictionary.predicates(terms).map(move |predicate| {
        let held = ledger.plan().predicates[predicate as usize].held;
        (predicate, held.map_or(0, |held| xxh3_64(ledger.dictionary.attribute(terms, held))))
    })
}

/// The totals, and each label that an attempt counts under.
fn labels<'a>(
    ledger: &'a Ledger,
    planned: &'a Planned,
    log: &'a UserFunnelState,
    attempt: &Attempt<'_>,
) -> impl Iterator<Item = (usize, Label)> + 'a {
    let terms = log.terms(attempt.entry);
    (0..=planned.segments.len()).map(move |segment| (segment, ledger.label(planned, segment, terms).into()))
}

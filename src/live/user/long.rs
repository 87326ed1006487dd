//! A log too long to fold at every visit.

use hashbrown::HashMap;

use super::folds::{Folds, differ};
use super::index::{Index, Line, keys};
use super::reaches::Reaches;
use super::track::Track;
use super::{Arrival, Change, UserFunnelState, Write};
use crate::live::cells::Ledger;
use crate::matching::{Attempt, Planned};
use crate::model::{DAY, Millis};

const MAX_EVENTS: usize = 1_000_000;

#[derive(Debug)]
pub struct LongLog {
    /// In order of arrival, so that an event's number never changes.
    log: UserFunnelState,
    oldest: Millis,
    newest: Millis,
    by_fingerprint: HashMap<u64, u32>,
    /// The plan that everything below was derived under.
    binding: u64,
    index: Index,
    /// By funnel, from its first change on.
    reaches: HashMap<u32, Reaches>,
    reaches_bytes: usize,
}

/// The changes of one visit to one line of one funnel.
#[derive(Debug, Clone, Copy)]
struct Stretch {
    funnel: u32,
    line: Line,
    first: Millis,
    last: Millis,
}

impl LongLog {
    pub fn new(stored: &[u8], ledger: &Ledger) -> Self {
        let (mut log, mut index) = (UserFunnelState::default(), Index::default());
        log.load(stored, ledger.horizon());
        index.extend(&log, 0, ledger, true);
        let times = log.events.iter().map(|event| event.time);
        Self {
            oldest: times.clone().min().unwrap_or(Millis::MAX),
            newest: times.max().unwrap_or(Millis::MIN),
            by_fingerprint: log.events.iter().map(|event| event.fingerprint).zip(0..).collect(),
            log,
            binding: ledger.binding(),
            index,
            reaches: HashMap::new(),
            reaches_bytes: 0,
        }
    }

    pub fn to_stored(&self) -> Vec<u8> {
        self.log.to_stored()
    }

    pub fn bytes(&self) -> usize {
        self.log.bytes() + self.by_fingerprint.allocation_size() + self.index.bytes() + self.reaches_bytes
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
        let (first, last) = (self.log.events.get(held)?.time, self.log.events.last()?.time);
        if removed.is_empty() {
            self.index.extend(&self.log, held, ledger, true);
        } else {
            self.index = Index::default();
            self.index.extend(&self.log, 0, ledger, false);
        }

        let plan = ledger.plan().clone();
        folds.appended_at = (removed.is_empty() && first > self.newest).then_some(first);
        for stretch in self.stretches(ledger, removed.iter().copied().chain(held as u32..self.log.events.len() as u32))
        {
            self.refold(ledger, folds, &plan.funnels[stretch.funnel as usize], stretch);
        }

        if removed.is_empty() {
            (self.oldest, self.newest) = (self.oldest.min(first), self.newest.max(last));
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

    fn stretches(&self, ledger: &Ledger, changed: impl Iterator<Item = u32>) -> Vec<Stretch> {
        let widen = |(first, last): &mut (Millis, Millis), (from, to): (Millis, Millis)| {
            (*first, *last) = (from.min(*first), to.max(*last));
        };
        let (mut by_predicate, mut by_funnel) = (HashMap::with_capacity(32), HashMap::with_capacity(32));
        for event in changed {
            let time = self.log.events[event as usize].time;
            for key in keys(ledger, self.log.terms(event)) {
                widen(by_predicate.entry(key).or_insert((time, time)), (time, time));
            }
        }
        for ((predicate, line), times) in by_predicate {
            for role in &ledger.plan().predicates[predicate as usize].roles {
                widen(by_funnel.entry((role.funnel, line)).or_insert(times), times);
            }
        }
        by_funnel.into_iter().map(|((funnel, line), (first, last))| Stretch { funnel, line, first, last }).collect()
    }

    /// Follows again the attempts that a stretch of changes can reach.
    fn refold(&mut self, ledger: &mut Ledger, folds: &mut Folds, planned: &Planned, stretch: Stretch) {
        let (Self { log, index, reaches, reaches_bytes, .. }, funnel) = (self, stretch.funnel);
        let track = |line| Track::new(planned, log, |predicate| index.occurrences(predicate, line));
        let (changed, floor) = (track(stretch.line), *ledger.entries(funnel).start());
        let Some(entries) = changed.reachable(stretch.first, stretch.last, floor, &mut folds.view) else { return };
        let is_kept = |event: &u32| log.events[*event as usize].change == Change::Kept;

        let reaches = reaches.entry(funnel).or_insert_with(|| {
            let mut reaches = Reaches::default();
            for &line in index.lines(planned.entry()) {
                track(line).follow(&(floor..=Millis::MAX), folds);
                folds.compare(log, |old, _| {
                    let Some(old) = old else { return };
                    for entry in index.twins(old.entry).iter().copied().take_while(is_kept).chain([old.entry]) {
                        *reaches_bytes += reaches.add(ledger, funnel, planned, log.terms(entry), &old, 1);
                    }
                });
            }
            reaches.forget_changes();
            reaches
        });

        changed.follow(&entries, folds);
        let mut record = |entry: u32, old: Option<Attempt<'_>>, new: Option<Attempt<'_>>| {
            let [old, new] = [old, new].map(|attempt| attempt.map(|attempt| Attempt { entry, ..attempt }));
            ledger.record(funnel, log, old, new);
            for (attempt, sign) in new.iter().map(|new| (new, 1)).chain(old.iter().map(|old| (old, -1))) {
                *reaches_bytes += reaches.add(ledger, funnel, planned, log.terms(entry), attempt, sign);
            }
        };
        folds.compare(log, |old, new| {
            let Some(entry) = new.or(old).map(|attempt| attempt.entry) else { return };
            let (kept, added) = index.twins(entry).split_at(index.twins(entry).partition_point(is_kept));
            if differ(&old, &new) {
                kept.iter().chain([&entry]).for_each(|&entry| record(entry, old, new));
            }
            added.iter().for_each(|&entry| record(entry, None, new));
        });
        reaches.refile(ledger, funnel);
    }
}

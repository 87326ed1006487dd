//! A log too long to read whole for every new event.

mod depths;
mod index;
mod track;

use hashbrown::HashMap;

use self::depths::AttemptDepths;
use self::index::{HeldValues, PredicateIndex, keys};
use self::track::Track;
use super::copies::CopyIndex;
use super::folds::{Folds, FunnelLog, differ};
use super::sink::AttemptSink;
use super::state::{Change, EventCopy, UserFunnelState};
use crate::live::active::ActivePlan;
use crate::matching::Attempt;
use crate::model::{DAY, Millis};

#[derive(Debug, Default)]
pub(super) struct CopyMaps {
    by_fingerprint: HashMap<u64, u32>,
    versions: HashMap<u64, u64>,
}

impl CopyIndex for CopyMaps {
    fn find(&self, _: &UserFunnelState, fingerprint: u64) -> Option<u32> {
        self.by_fingerprint.get(&fingerprint).copied()
    }

    fn version(&self, _: &UserFunnelState, origin: u64) -> Option<u64> {
        self.versions.get(&origin).copied()
    }

    fn insert(&mut self, copy: &EventCopy<'_>, number: Option<u32>) {
        self.by_fingerprint.extend(number.map(|number| (copy.fingerprint, number)));
        if copy.origin.version != 0 {
            self.versions.insert(copy.origin.id, copy.origin.version);
        }
    }
}

#[derive(Debug)]
pub struct LongLog {
    /// In order of arrival, so that an event's number never changes.
    pub(super) log: UserFunnelState,
    pub(super) copies: CopyMaps,
    /// The horizon when the log was last rid of expired events.
    trimmed_at: Millis,
    newest: Millis,
    /// The plan that everything below was derived under.
    binding: u64,
    index: PredicateIndex,
    /// By funnel, from its first change on.
    depths: HashMap<u32, AttemptDepths>,
    depths_bytes: usize,
}

/// The times of the new events on one track of one funnel.
#[derive(Debug, Clone, Copy)]
struct DirtyRange {
    first: Millis,
    last: Millis,
}

impl DirtyRange {
    fn widen(&mut self, other: Self) {
        self.first = self.first.min(other.first);
        self.last = self.last.max(other.last);
    }
}

impl LongLog {
    pub(super) fn new(log: UserFunnelState, active: &ActivePlan) -> Self {
        let mut copies = CopyMaps::default();
        copies.by_fingerprint.extend(log.events.iter().map(|event| event.fingerprint).zip(0..));
        // A log holds one version of each origin.
        let versioned = log.origins.iter().filter(|origin| origin.version != 0);
        copies.versions.extend(versioned.map(|origin| (origin.id, origin.version)));
        let mut index = PredicateIndex::default();
        index.extend(&log, 0, active);
        Self {
            newest: log.events.iter().map(|event| event.time).max().unwrap_or(Millis::MIN),
            log,
            copies,
            trimmed_at: active.horizon(),
            binding: active.binding(),
            index,
            depths: HashMap::new(),
            depths_bytes: 0,
        }
    }

    /// Builds the index anew if the plan has changed, or to drop what has expired, which it does once a day at most.
    pub(super) fn refresh(&mut self, active: &ActivePlan) {
        let mut is_stale = self.binding != active.binding();
        if self.trimmed_at < active.horizon().saturating_sub(DAY) {
            self.trimmed_at = active.horizon();
            is_stale |= self.log.events.iter().chain(&self.log.uncounted).any(|event| event.time < active.horizon());
        }
        if is_stale {
            *self = Self::new(UserFunnelState::from_stored(&self.log.to_stored(), active.horizon()), active);
        }
    }

    pub(super) fn bytes(&self) -> usize {
        let copies = self.copies.by_fingerprint.allocation_size() + self.copies.versions.allocation_size();
        self.log.bytes() + copies + self.index.bytes() + self.depths_bytes
    }

    /// Counts the events from number `first` on, which have just been added in time order.
    pub(super) fn refold_added(
        &mut self,
        first: usize,
        folds: &mut Folds,
        active: &ActivePlan,
        sink: &mut impl AttemptSink,
    ) {
        self.index.extend(&self.log, first, active);
        let first_time = self.log.events[first].time;
        folds.appended_at = (first_time > self.newest).then_some(first_time);
        for ((funnel, held), range) in self.dirty_ranges(first, active) {
            self.refold(funnel, held, range, folds, active, sink);
        }
        for event in &mut self.log.events[first..] {
            event.change = Change::Kept;
            self.newest = self.newest.max(event.time);
        }
    }

    /// By funnel and held values.
    fn dirty_ranges(&self, first: usize, active: &ActivePlan) -> HashMap<(u32, HeldValues), DirtyRange> {
        // By predicate first, since many events match the same few.
        let mut by_predicate = HashMap::with_capacity(32);
        for event in &self.log.events[first..] {
            let instant = DirtyRange { first: event.time, last: event.time };
            for key in keys(active, self.log.terms_of(event)) {
                by_predicate.entry(key).or_insert(instant).widen(instant);
            }
        }
        let mut by_funnel = HashMap::with_capacity(32);
        for ((predicate, held), range) in by_predicate {
            for role in &active.plan.predicates[predicate as usize].roles {
                by_funnel.entry((role.funnel, held)).or_insert(range).widen(range);
            }
        }
        by_funnel
    }

    /// Follows again the attempts that the new events of one track can reach.
    fn refold(
        &mut self,
        funnel: u32,
        held: HeldValues,
        range: DirtyRange,
        folds: &mut Folds,
        active: &ActivePlan,
        sink: &mut impl AttemptSink,
    ) {
        let Self { log, index, depths, depths_bytes, .. } = self;
        let of = FunnelLog::new(active, funnel, log);
        let track = |held| Track::new(of.planned, log, |predicate| index.occurrences(predicate, held));
        let changed = track(held);
        let floor = *active.entries(funnel).start();
        let Some(entries) = changed.reachable(range.first, range.last, floor, &mut folds.view) else { return };
        let is_kept = |event: &u32| log.events[*event as usize].change == Change::Kept;

        let depths = depths.entry(funnel).or_insert_with(|| {
            let mut depths = AttemptDepths::default();
            for &held in index.held_values(of.planned.entry()) {
                track(held).follow(&(floor..=Millis::MAX), folds);
                folds.compare(log, |_, old, _| {
                    let Some(old) = old else { return };
                    for entry in index.aliased_ties(old.entry).iter().copied().take_while(is_kept).chain([old.entry]) {
                        *depths_bytes += depths.add(of, &Attempt { entry, ..old }, 1);
                    }
                });
            }
            depths.mark_reported();
            depths
        });

        changed.follow(&entries, folds);
        let mut replace = |entry: u32, old: Option<Attempt<'_>>, new: Option<Attempt<'_>>| {
            sink.replace(funnel, log.copy(entry), old, new);
            for (attempt, sign) in [(new, 1), (old, -1)] {
                if let Some(attempt) = attempt {
                    *depths_bytes += depths.add(of, &Attempt { entry, ..attempt }, sign);
                }
            }
        };
        folds.compare(log, |attempt, old, new| {
            let ties = index.aliased_ties(attempt.entry);
            let (kept, added) = ties.split_at(ties.partition_point(is_kept));
            if differ(&old, &new) {
                for &entry in kept.iter().chain([&attempt.entry]) {
                    replace(entry, old, new);
                }
            }
            for &entry in added {
                replace(entry, None, new);
            }
        });
        depths.report(of, sink);
    }
}

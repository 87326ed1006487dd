//! Folding a log by reading all of it.

use super::bitmaps::{PredicateBitmaps, ones};
use super::copies::CopyIndex;
use super::folds::{Folds, FunnelLog};
use super::sink::AttemptSink;
use super::state::{EventCopy, LoggedEvent, UserFunnelState};
use crate::live::active::ActivePlan;
use crate::matching::Mark;
use crate::model::{DAY, Millis};

pub(super) const MAX_SHORT_EVENTS: usize = 2048;
/// How far before the attempts that can change to look for the user's previous days, before reading the whole log.
/// It is over a day, so that the days of those attempts are seen whole.
const LOOK_BACK: Millis = 4 * DAY;
/// Fewer events are not worth leaving out, since they may have to be read after all.
const WORTH_SKIPPING: usize = 32;

/// Whether reading a log of `events` costs less than keeping an index of it. One pass serves all that are `arriving`.
#[inline]
pub(super) fn is_short(events: usize, arriving: usize) -> bool {
    events + arriving <= (512 + 32 * arriving).min(MAX_SHORT_EVENTS)
}

/// A Bloom filter of a short log's fingerprints, which spares nearly every event the search for a copy.
pub(super) struct FingerprintFilter([u64; 64]);

impl FingerprintFilter {
    #[inline]
    pub fn of(log: &UserFunnelState) -> Self {
        let mut filter = Self([0; 64]);
        for event in &log.events {
            filter.add(event.fingerprint);
        }
        filter
    }

    #[inline]
    fn add(&mut self, fingerprint: u64) {
        self.0[fingerprint as usize % 64] |= 1 << (fingerprint >> 58);
    }
}

impl CopyIndex for FingerprintFilter {
    #[inline]
    fn find(&self, log: &UserFunnelState, fingerprint: u64) -> Option<u32> {
        if self.0[fingerprint as usize % 64] & 1 << (fingerprint >> 58) == 0 {
            return None;
        }
        log.events.iter().rposition(|event| event.fingerprint == fingerprint).map(|at| at as u32)
    }

    fn version(&self, log: &UserFunnelState, origin: u64) -> Option<u64> {
        log.origins.iter().filter(|known| known.id == origin).map(|known| known.version).max()
    }

    #[inline]
    fn insert(&mut self, copy: &EventCopy<'_>, _: Option<u32>) {
        self.add(copy.fingerprint);
    }
}

/// Scratch space.
#[derive(Debug, Default)]
pub(super) struct WholeLogFolder {
    bitmaps: PredicateBitmaps,
    track: Vec<Mark>,
    /// A bit for each funnel. All are clear between folds.
    touched: Vec<u64>,
}

impl WholeLogFolder {
    /// Folds the old and the new log for each funnel that a changed event means something to. Sorts the log.
    #[inline]
    pub fn refold(
        &mut self,
        log: &mut UserFunnelState,
        folds: &mut Folds,
        active: &ActivePlan,
        sink: &mut impl AttemptSink,
    ) {
        let plan = &*active.plan;
        log.sort();
        self.bitmaps.fill(log, &active.dictionary, plan.predicates.len());
        self.touched.resize(self.touched.len().max(plan.funnels.len().div_ceil(64)), 0);
        // With many tenants, a user's funnels are a small part of the plan's; only that part is scanned.
        let mut first = u32::MAX;
        let mut last = 0;
        for predicate in self.bitmaps.changed_predicates() {
            for role in &plan.predicates[predicate as usize].roles {
                // A user who never matched a funnel's first step has no attempts to change.
                self.touched[role.funnel as usize / 64] |=
                    u64::from(self.bitmaps.has(role.entry)) << (role.funnel % 64);
                first = first.min(role.funnel);
                last = last.max(role.funnel);
            }
        }
        folds.appended_at = self.bitmaps.is_append().then_some(self.bitmaps.first_change());
        for word in first / 64..=last / 64 {
            for bit in ones(std::mem::take(&mut self.touched[word as usize])) {
                self.refold_funnel(FunnelLog::new(active, word * 64 + bit, log), folds, sink);
            }
        }
    }

    #[inline]
    fn refold_funnel(&mut self, of: FunnelLog<'_>, folds: &mut Folds, sink: &mut impl AttemptSink) {
        let FunnelLog { planned, log, .. } = of;
        // The window of an older entry closed before the first change.
        let oldest_changing = self.bitmaps.first_change() - planned.rules.window;
        if log.events[self.bitmaps.last(planned.entry())].time < oldest_changing {
            return;
        }
        // Older attempts matter only for the gaps of distinct users, so the fold tries first to do without them.
        // Checking whether it could is quadratic at worst, which a long log cannot afford.
        let is_old = |event: &LoggedEvent| event.time < oldest_changing - LOOK_BACK;
        let may_skip = log.events.get(WORTH_SKIPPING).is_some_and(is_old) && log.events.len() <= MAX_SHORT_EVENTS;
        let mut skipped = if may_skip { log.events.partition_point(is_old) } else { 0 };
        loop {
            self.bitmaps.track(planned, log, skipped, &mut self.track);
            folds.follow(of, &mut self.track);
            if folds.record(of, skipped > 0, sink) {
                return;
            }
            skipped = 0;
        }
    }
}

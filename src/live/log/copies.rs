//! Which of a log's copies count. Each event counts once, at the earliest time of its copies.
//!
//! Nearly every copy is the first of its event or a plain repeat, and [`admit`] settles those as they come. Anything
//! else is left to [`reconcile`], which works the counted events out anew from all copies.

use hashbrown::HashMap;

use super::sink::AttemptSink;
use super::state::{Change, CopyOrigin, EventCopy, LoggedEvent, UserFunnelState};
use crate::live::active::ActivePlan;
use crate::model::duplicates::are_copies;

/// Of one subject within the retention.
pub(super) const MAX_EVENTS: usize = 1_000_000;

/// How [`admit`] looks things up in a log. Short and long logs do it each in their own way.
pub(super) trait CopyIndex {
    /// The counted event with this fingerprint.
    fn find(&self, log: &UserFunnelState, fingerprint: u64) -> Option<u32>;

    /// The highest version that the log has of an origin.
    fn version(&self, log: &UserFunnelState, origin: u64) -> Option<u64>;

    /// Notes a copy that is being added; `number` is its place if it is counted.
    fn insert(&mut self, copy: &EventCopy<'_>, number: Option<u32>);
}

/// Adds copies to a log. Returns whether that left a conflict, which only [`reconcile`] can settle.
#[inline]
pub(super) fn admit<'a>(
    log: &mut UserFunnelState,
    index: &mut impl CopyIndex,
    copies: impl Iterator<Item = EventCopy<'a>>,
    active: &ActivePlan,
    sink: &mut impl AttemptSink,
) -> bool {
    let mut has_conflict = false;
    let mut expired = None;
    for copy in copies {
        if copy.origin.version != 0 {
            match index.version(log, copy.origin.id) {
                Some(known) if known > copy.origin.version => continue,
                Some(known) if known < copy.origin.version => has_conflict = true,
                Some(_) if copy.is_withdrawal() => continue,
                _ => {}
            }
        }
        let mut counts = may_count(log, &copy);
        if counts && let Some(counted) = index.find(log, copy.fingerprint) {
            if is_repeat(&log.copy(counted), &copy, active) {
                continue;
            }
            has_conflict = true;
            counts = false;
        } else if log.len() >= MAX_EVENTS && !copy.is_withdrawal() {
            let is_expired = |event: &&LoggedEvent| event.time < active.watermark();
            let expired =
                *expired.get_or_insert_with(|| log.events.iter().chain(&log.uncounted).filter(is_expired).count());
            if log.events.len() + log.uncounted.len() - expired >= MAX_EVENTS {
                sink.refuse(copy);
                continue;
            }
        }
        index.insert(&copy, counts.then_some(log.events.len() as u32));
        let event = log.intern(copy);
        if counts {
            log.events.push(event);
        } else {
            log.uncounted.push(event);
        }
    }
    has_conflict
}

#[inline]
fn may_count(log: &UserFunnelState, copy: &EventCopy<'_>) -> bool {
    !(copy.is_withdrawal() || log.is_owned && copy.origin == CopyOrigin::OWN)
}

/// Whether `copy` has nothing that `counted` lacks.
fn is_repeat(counted: &EventCopy<'_>, copy: &EventCopy<'_>, active: &ActivePlan) -> bool {
    counted.origin == copy.origin
        && counted.time <= copy.time
        && active.dictionary.merge(&active.plan, counted.terms, copy.terms).is_none()
}

/// Works out which events count, from the copies that `keep` allows, and marks the difference in `log.events`.
pub(super) fn reconcile(log: &mut UserFunnelState, active: &ActivePlan, keep: impl Fn(&EventCopy<'_>) -> bool) {
    let copies = current_copies(log, active, keep);
    log.uncounted.clear();
    let mut wanted = Vec::with_capacity(copies.len());
    for of_event in copies.chunk_by(|a, b| are_copies(a.fingerprint, b.fingerprint)) {
        let counts = |log: &UserFunnelState, event: &LoggedEvent| may_count(log, &log.copy_of(event));
        if let [only] = of_event
            && counts(log, only)
        {
            wanted.push(*only);
            continue;
        }
        // Each origin's copy is kept, since any of them may be withdrawn.
        log.uncounted.extend(of_event);
        let candidates: Vec<_> = of_event.iter().copied().filter(|event| counts(log, event)).collect();
        if let Some(merged) = candidates.into_iter().reduce(|first, second| merge(log, active, first, second)) {
            let terms = log.terms_of(&merged).to_vec();
            let LoggedEvent { time, fingerprint, .. } = merged;
            wanted.push(log.intern(EventCopy { time, fingerprint, terms: &terms, origin: CopyOrigin::SEVERAL }));
        }
    }
    mark_difference(log, wanted);
}

/// One copy for each event and origin, of each origin's highest version, in order of fingerprint.
fn current_copies(
    log: &mut UserFunnelState,
    active: &ActivePlan,
    keep: impl Fn(&EventCopy<'_>) -> bool,
) -> Vec<LoggedEvent> {
    let mut versions: HashMap<u64, u64> = HashMap::new();
    for origin in log.origins.iter().filter(|origin| origin.version != 0) {
        let version = versions.entry(origin.id).or_default();
        *version = origin.version.max(*version);
    }
    let is_current = |event: &LoggedEvent| {
        let copy = log.copy_of(event);
        let is_newest = versions.get(&copy.origin.id).is_none_or(|&version| version == copy.origin.version);
        is_newest && copy.origin != CopyOrigin::SEVERAL && keep(&copy)
    };
    let mut copies: Vec<_> = log.events.iter().chain(&log.uncounted).copied().filter(is_current).collect();
    copies.sort_by_key(|event| (event.fingerprint, log.copy_of(event).origin.id));
    copies.dedup_by(|second, first| {
        let is_same = are_copies(first.fingerprint, second.fingerprint)
            && log.copy_of(first).origin == log.copy_of(second).origin;
        if is_same {
            *first = merge(log, active, *first, *second);
        }
        is_same
    });
    copies
}

/// One copy for two: the earlier, with the terms that only the other can give.
fn merge(log: &mut UserFunnelState, active: &ActivePlan, first: LoggedEvent, second: LoggedEvent) -> LoggedEvent {
    let (earlier, later) = if second.time < first.time { (second, first) } else { (first, second) };
    let Some(terms) = active.dictionary.merge(&active.plan, log.terms_of(&earlier), log.terms_of(&later)) else {
        return earlier;
    };
    let EventCopy { time, fingerprint, origin, .. } = log.copy_of(&earlier);
    log.intern(EventCopy { time, fingerprint, terms: &terms, origin })
}

/// Makes `log.events` the union of what it was and what is `wanted`, each marked as kept, added or removed.
fn mark_difference(log: &mut UserFunnelState, mut wanted: Vec<LoggedEvent>) {
    // What this edit has added was never folded, so it is no part of the old log.
    let mut old = std::mem::take(&mut log.events);
    old.retain(|event| event.change == Change::Kept);
    let order = |a: &LoggedEvent, b: &LoggedEvent| {
        (a.time, a.fingerprint).cmp(&(b.time, b.fingerprint)).then_with(|| log.terms_of(a).cmp(log.terms_of(b)))
    };
    old.sort_by(order);
    wanted.sort_by(order);
    let marked = itertools::merge_join_by(old, wanted, order).map(|pair| match pair {
        itertools::EitherOrBoth::Both(_, new) => LoggedEvent { change: Change::Kept, ..new },
        itertools::EitherOrBoth::Left(old) => LoggedEvent { change: Change::Removed, ..old },
        itertools::EitherOrBoth::Right(new) => LoggedEvent { change: Change::Added, ..new },
    });
    log.events = marked.collect();
}

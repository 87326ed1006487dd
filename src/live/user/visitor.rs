//! One visit to one user: admit the new events, and move the rollups from the old log's fold to the new one's.

use super::folds::Folds;
use super::places::{Places, ones};
use super::state::Logged;
use super::{Cached, Change, LongLog, UserFunnelState};
use crate::live::cells::Ledger;
use crate::matching::{Mark, Plan};
use crate::model::{DAY, Millis};

/// How far before the attempts that can change to look for the user's previous days, before reading the whole log.
/// It is over a day, so that the days of those attempts are seen whole.
const LOOK_BACK: Millis = 4 * DAY;
/// Fewer events are not worth leaving out, since they may have to be read after all.
const WORTH_SKIPPING: usize = 32;

/// Whether reading a log of `events` costs less than keeping an index of it, where a visit brings `arrivals`.
fn is_short(events: usize, arrivals: usize) -> bool {
    events + arrivals <= (512 + 32 * arrivals).min(2048)
}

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
    places: Places,
    track: Vec<Mark>,
    /// A bit for each funnel.
    touched: Vec<u64>,
    folds: Folds,
    body: Vec<u8>,
    /// What the last visit has for the stored log.
    pub written: Vec<u8>,
}

impl Visitor {
    /// Applies `arrivals`, which are in time order. Returns `None` if all were duplicates.
    #[inline]
    pub fn visit<'a>(
        &mut self,
        ledger: &mut Ledger,
        plan: &Plan,
        cached: &mut Cached,
        arrivals: impl ExactSizeIterator<Item = Arrival<'a>>,
    ) -> Option<Write> {
        self.written.clear();
        if let Cached::Short(stored) = cached {
            self.log.load(stored, ledger.horizon());
            if is_short(self.log.events.len(), arrivals.len()) {
                return self.visit_short(ledger, plan, stored, arrivals);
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
        self.refold(ledger, &ledger.plan().clone());
        self.log.to_stored()
    }

    #[inline]
    fn visit_short<'a>(
        &mut self,
        ledger: &mut Ledger,
        plan: &Plan,
        stored: &mut Box<[u8]>,
        arrivals: impl Iterator<Item = Arrival<'a>>,
    ) -> Option<Write> {
        let (held, mut replaced) = (self.log.events.len(), false);
        // Spares nearly every event the search for a copy.
        let mut may_have = [0u64; 64];
        let mut note = |fingerprint: u64| {
            let (word, bit) = (&mut may_have[fingerprint as usize % 64], 1 << (fingerprint >> 58));
            std::mem::replace(word, *word | bit) & bit != 0 && fingerprint != 0
        };
        self.log.events.iter().for_each(|event| _ = note(event.fingerprint));
        for Arrival { time, fingerprint, terms } in arrivals {
            let suspects = if note(fingerprint) { &mut self.log.events[..] } else { &mut [] };
            match suspects.iter_mut().rfind(|event| event.fingerprint == fingerprint) {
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
        self.refold(ledger, plan);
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
    fn refold(&mut self, ledger: &mut Ledger, plan: &Plan) {
        self.log.sort();
        self.places.fill(&self.log, &ledger.dictionary, plan.predicates.len());
        self.touched.resize(self.touched.len().max(plan.funnels.len().div_ceil(64)), 0);
        let (mut first, mut last) = (u32::MAX, 0);
        for predicate in self.places.changed_predicates() {
            for role in &plan.predicates[predicate as usize].roles {
                self.touched[role.funnel as usize / 64] |= u64::from(self.places.has(role.entry)) << (role.funnel % 64);
                (first, last) = (first.min(role.funnel), last.max(role.funnel));
            }
        }
        let (first_change, is_append) = self.places.changes();
        self.folds.appended_at = is_append.then_some(first_change);
        let words = (first / 64..=last / 64).map(|word| (word, std::mem::take(&mut self.touched[word as usize])));
        for funnel in words.flat_map(|(word, bits)| ones(bits).map(move |bit| word * 64 + bit)) {
            let planned = &plan.funnels[funnel as usize];
            let newest_entry = self.log.events[self.places.last(planned.entry())].time;
            let oldest_changing = first_change - planned.rules.window;
            if newest_entry < oldest_changing {
                continue;
            }
            let is_old = |event: &Logged| event.time < oldest_changing - LOOK_BACK;
            let events = &self.log.events;
            let mut skipped =
                if events.get(WORTH_SKIPPING).is_some_and(is_old) { events.partition_point(is_old) } else { 0 };
            loop {
                self.places.track(planned, &self.log, skipped, &mut self.track);
                self.folds.follow(ledger, funnel, planned, &self.log, &mut self.track);
                if std::mem::take(&mut skipped) == 0
                    || self.folds.show_previous_days(ledger, funnel, planned, &self.log)
                {
                    break;
                }
            }
            self.folds.record(ledger, funnel, planned, &self.log);
        }
    }
}

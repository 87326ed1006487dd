//! Where in a short log each predicate matched, as bits. A funnel's track is then read off without a pass over the log.

use super::state::{Change, UserFunnelState};
use crate::live::dictionary::Dictionary;
use crate::matching::{Mark, Planned};
use crate::model::Millis;

#[derive(Debug, Default)]
pub struct PredicateBitmaps {
    /// For each predicate of the plan, where its bits start; 0, where they are all clear, if it never matched.
    starts: Vec<u32>,
    bits: Vec<u64>,
    /// The length of each bitmap. Bit `n` stands for the log's event `n`.
    words: usize,
    /// The predicates that have a bitmap.
    matched: Vec<u32>,
    /// The predicates of the events that are added or removed, some more than once.
    changed: Vec<u32>,
    first_change: Millis,
    is_append: bool,
}

impl PredicateBitmaps {
    /// Takes in a log that is in time order.
    #[inline]
    pub fn fill(&mut self, log: &UserFunnelState, dictionary: &Dictionary, predicates: usize) {
        for predicate in self.matched.drain(..) {
            self.starts[predicate as usize] = 0;
        }
        self.starts.resize(self.starts.len().max(predicates), 0);
        self.words = log.events.len().div_ceil(64);
        self.bits.clear();
        self.bits.resize(self.words * 32, 0);
        self.changed.clear();
        let first_change = log.events.iter().find(|event| event.change != Change::Kept);
        self.first_change = first_change.map_or(Millis::MAX, |event| event.time);
        self.is_append = true;
        for (at, event) in log.events.iter().enumerate() {
            self.is_append &= event.time < self.first_change || event.change == Change::Added;
            for predicate in dictionary.predicates(log.terms_of(event)) {
                let start = &mut self.starts[predicate as usize];
                if *start == 0 {
                    self.matched.push(predicate);
                    *start = (self.matched.len() * self.words) as u32;
                    if self.bits.len() == *start as usize {
                        self.bits.resize(self.bits.len() * 2, 0);
                    }
                }
                self.bits[*start as usize + at / 64] |= 1 << (at % 64);
                if event.change != Change::Kept {
                    self.changed.push(predicate);
                }
            }
        }
    }

    pub fn first_change(&self) -> Millis {
        self.first_change
    }

    /// Whether every event from the first change on is new.
    pub fn is_append(&self) -> bool {
        self.is_append
    }

    pub fn changed_predicates(&self) -> impl Iterator<Item = u32> {
        self.changed.iter().copied()
    }

    #[inline]
    pub fn has(&self, predicate: u32) -> bool {
        self.starts[predicate as usize] != 0
    }

    /// The last event that matched `predicate`. Some event must have.
    #[inline]
    pub fn last(&self, predicate: u32) -> usize {
        let words = &self.bits[self.starts[predicate as usize] as usize..][..self.words];
        words.iter().rposition(|&word| word != 0).map_or(0, |at| at * 64 + words[at].ilog2() as usize)
    }

    /// Fills `track` with a funnel's marks, leaving out the log's first `skipped` events.
    #[inline]
    pub fn track(&self, planned: &Planned, log: &UserFunnelState, skipped: usize, track: &mut Vec<Mark>) {
        track.clear();
        for word in skipped / 64..self.words {
            let bits = |predicate: u32| self.bits[self.starts[predicate as usize] as usize + word];
            let first = track.len();
            let any = planned.roles.iter().fold(0, |any, (predicate, _)| any | bits(*predicate));
            let events = ones(any & u64::MAX << skipped.saturating_sub(word * 64)).map(|bit| word as u32 * 64 + bit);
            track.extend(events.map(|event| Mark { time: log.events[event as usize].time, event, ..Mark::default() }));
            for (predicate, role) in &planned.roles {
                let bits = bits(*predicate);
                for mark in &mut track[first..] {
                    let matches = (bits >> (mark.event % 64) & 1) as u32;
                    mark.steps |= role.steps * matches;
                    mark.excludes |= role.excludes * matches;
                }
            }
        }
    }
}

/// The positions of the set bits, from the lowest.
#[inline]
pub fn ones(mut bits: u64) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let lowest = std::num::NonZero::new(bits)?.trailing_zeros();
        bits &= bits - 1;
        Some(lowest)
    })
}

//! Where in a long log each predicate matched.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashMap};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use super::UserFunnelState;
use crate::live::cells::Ledger;
use crate::model::{MAX_STEPS, Millis};

/// A hash of the values held constant, or 0: the events of one line are a track of their own.
pub type Line = u64;
/// When a predicate matched, and the number of the event.
pub type Occurrence = (Millis, u32);
type Keys = SmallVec<[(u32, Line); 4]>;

#[derive(Debug, Default)]
pub struct Index {
    /// By predicate and line, in time order.
    occurrences: HashMap<(u32, Line), Vec<Occurrence>>,
    lines: HashMap<u32, Vec<Line>>,
    /// Events of one instant that matched alike: how many are indexed, and the last of those.
    crowds: HashMap<(Millis, u64), (usize, u32)>,
    /// No attempt can use more events of a crowd than it has steps, so the rest are kept out of the index. Each is the
    /// twin of the last that is in it: if it is an entry, its attempt is the same.
    twins: HashMap<u32, Vec<u32>>,
    hasher: DefaultHashBuilder,
    bytes: usize,
}

impl Index {
    /// Adds the events from number `first` on. Twins rely on their crowd, so there are none while events are removed.
    pub fn extend(&mut self, log: &UserFunnelState, first: usize, ledger: &Ledger, with_twins: bool) {
        let mut disordered = Vec::new();
        for (number, event) in (first as u32..).zip(&log.events[first..]) {
            let keys: Keys = keys(ledger, log.terms_of(event)).collect();
            let last = keys.first().and_then(|key| self.occurrences.get(key)?.last());
            if with_twins && last.is_some_and(|&(last, _)| last >= event.time) {
                let (size, model) = self.crowds.entry((event.time, self.hasher.hash_one(&keys))).or_default();
                if *size > MAX_STEPS {
                    self.twins.entry(*model).or_default().push(number);
                    self.bytes += 2 * size_of::<u32>();
                    continue;
                }
                (*size, *model) = (*size + 1, number);
            }
            for key in keys {
                let occurrences = self.occurrences.entry(key).or_insert_with(|| {
                    self.lines.entry(key.0).or_default().push(key.1);
                    Vec::new()
                });
                if occurrences.last().is_some_and(|&(last, _)| last > event.time) {
                    disordered.push(key);
                }
                occurrences.push((event.time, number));
                self.bytes += 2 * size_of::<Occurrence>();
            }
        }
        // Crowds of one are most of what disorder leaves behind, and forgetting them only delays twinning.
        if self.crowds.len() > 1024 {
            self.crowds.retain(|_, (size, _)| *size > 1);
            self.crowds.shrink_to_fit();
        }
        disordered.sort_unstable();
        disordered.dedup();
        for key in disordered {
            // The stable sort merges sorted runs in linear time.
            self.occurrences.entry(key).or_default().sort_by_key(|&(time, _)| time);
        }
    }

    pub fn occurrences(&self, predicate: u32, line: Line) -> &[Occurrence] {
        self.occurrences.get(&(predicate, line)).map_or(&[], Vec::as_slice)
    }

    pub fn lines(&self, predicate: u32) -> &[Line] {
        self.lines.get(&predicate).map_or(&[], Vec::as_slice)
    }

    /// In order of arrival.
    pub fn twins(&self, event: u32) -> &[u32] {
        self.twins.get(&event).map_or(&[], Vec::as_slice)
    }

    pub fn bytes(&self) -> usize {
        self.bytes + self.occurrences.allocation_size() + self.crowds.allocation_size()
    }
}

/// Where an event stands in the index.
pub fn keys<'a>(ledger: &'a Ledger, terms: &'a [u8]) -> impl Iterator<Item = (u32, Line)> + 'a {
    ledger.dictionary.predicates(terms).map(move |predicate| {
        let held = ledger.plan().predicates[predicate as usize].held;
        (predicate, held.map_or(0, |held| xxh3_64(ledger.dictionary.attribute(terms, held))))
    })
}

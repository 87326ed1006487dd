//! Where in a long log each predicate matched.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashMap};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use crate::live::active::ActivePlan;
use crate::live::log::state::UserFunnelState;
use crate::model::{MAX_STEPS, Millis};

/// A hash of the values held constant, or 0. The events that share one are a track of their own.
pub type HeldValues = u64;
/// When a predicate matched, and the number of the event.
pub type Occurrence = (Millis, u32);

/// Events of one instant that matched alike.
#[derive(Debug, Default)]
struct TieGroup {
    /// How many of them are indexed.
    size: usize,
    /// The last of those.
    model: u32,
}

#[derive(Debug, Default)]
pub struct PredicateIndex {
    /// By predicate and held values, in time order.
    occurrences: HashMap<(u32, HeldValues), Vec<Occurrence>>,
    held_values: HashMap<u32, Vec<HeldValues>>,
    tie_groups: HashMap<(Millis, u64), TieGroup>,
    /// No attempt can use more events of a tie group than it has steps, so the rest are kept out of the index. They are
    /// listed here under the group's model: if they are entries, their attempts equal the model's.
    aliased_ties: HashMap<u32, Vec<u32>>,
    hasher: DefaultHashBuilder,
    bytes: usize,
}

impl PredicateIndex {
    /// Adds the events from number `first` on.
    pub fn extend(&mut self, log: &UserFunnelState, first: usize, active: &ActivePlan) {
        let mut disordered = Vec::new();
        for (number, event) in (first as u32..).zip(&log.events[first..]) {
            let keys: SmallVec<[_; 4]> = keys(active, log.terms_of(event)).collect();
            let last = keys.first().and_then(|key| self.occurrences.get(key)?.last());
            // An event that is later than all like it ties with none.
            if last.is_some_and(|&(last, _)| last >= event.time) {
                let group = self.tie_groups.entry((event.time, self.hasher.hash_one(&keys))).or_default();
                if group.size > MAX_STEPS {
                    self.aliased_ties.entry(group.model).or_default().push(number);
                    self.bytes += 2 * size_of::<u32>();
                    continue;
                }
                group.size += 1;
                group.model = number;
            }
            for key @ (predicate, held) in keys {
                let occurrences = self.occurrences.entry(key).or_insert_with(|| {
                    self.held_values.entry(predicate).or_default().push(held);
                    Vec::new()
                });
                if occurrences.last().is_some_and(|&(last, _)| last > event.time) {
                    disordered.push(key);
                }
                occurrences.push((event.time, number));
                self.bytes += 2 * size_of::<Occurrence>();
            }
        }
        // Drops tie groups of one event, to bound memory. This only affects speed.
        if self.tie_groups.len() > 1024 {
            self.tie_groups.retain(|_, group| group.size > 1);
            self.tie_groups.shrink_to_fit();
        }
        disordered.sort_unstable();
        disordered.dedup();
        for key in disordered {
            // The stable sort merges sorted runs in linear time.
            self.occurrences.entry(key).or_default().sort_by_key(|&(time, _)| time);
        }
    }

    pub fn occurrences(&self, predicate: u32, held: HeldValues) -> &[Occurrence] {
        self.occurrences.get(&(predicate, held)).map_or(&[], Vec::as_slice)
    }

    pub fn held_values(&self, predicate: u32) -> &[HeldValues] {
        self.held_values.get(&predicate).map_or(&[], Vec::as_slice)
    }

    /// The events that `event` stands for, in order of arrival.
    pub fn aliased_ties(&self, event: u32) -> &[u32] {
        self.aliased_ties.get(&event).map_or(&[], Vec::as_slice)
    }

    pub fn bytes(&self) -> usize {
        self.bytes + self.occurrences.allocation_size() + self.tie_groups.allocation_size()
    }
}

/// Where an event stands in the index.
pub fn keys<'a>(active: &'a ActivePlan, terms: &'a [u8]) -> impl Iterator<Item = (u32, HeldValues)> + 'a {
    active.dictionary.predicates(terms).map(move |predicate| {
        let held = active.plan.predicates[predicate as usize].held;
        (predicate, held.map_or(0, |held| xxh3_64(active.dictionary.attribute(terms, held))))
    })
}

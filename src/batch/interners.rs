//! The event types, labels and shapes of a scan, each kept once. Rows hold only their numbers.

use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_128;

use super::limits::AnswerBudget;
use super::shape::EventShape;
use crate::model::{Invalid, Label};

/// Of event types, and of labels.
const MAX_NAMES: usize = 100_000;
/// A name is held here, in the answer, and in the answer's JSON, which may escape it.
const COPIES_OF_A_NAME: usize = 4;
/// With its entries in the interner and in one collector's cache.
const SHAPE_BYTES: usize = 128;

/// Gives each distinct value a number, from 0.
pub struct Interner<K, T> {
    pub values: Vec<T>,
    numbers: HashMap<K, u32>,
}

impl<K, T> Default for Interner<K, T> {
    fn default() -> Self {
        Self { values: Vec::new(), numbers: HashMap::new() }
    }
}

impl<K: Eq + std::hash::Hash, T> Interner<K, T> {
    /// `make` is given the number of values so far, and only if this one is new.
    fn number(&mut self, key: K, make: impl FnOnce(usize) -> Result<T, Invalid>) -> Result<u32, Invalid> {
        if let Some(&known) = self.numbers.get(&key) {
            return Ok(known);
        }
        let number = self.values.len();
        self.values.push(make(number)?);
        self.numbers.insert(key, number as u32);
        Ok(number as u32)
    }
}

/// Names may be long, so they are looked up by a hash that two never share by chance.
pub fn name_hash(name: &[u8]) -> u128 {
    xxh3_128(name)
}

#[derive(Default)]
pub struct Interners {
    pub event_types: Interner<u128, String>,
    pub labels: Interner<u128, Label>,
    pub shapes: Interner<EventShape, EventShape>,
}

impl Interners {
    pub fn event_type(&mut self, name: &str, budget: &AnswerBudget) -> Result<u32, Invalid> {
        self.event_types.number(name_hash(name.as_bytes()), |count| {
            admit(count, name.len(), budget, "event_type", "types", "is the right field read as the type?")?;
            Ok(name.to_owned())
        })
    }

    pub fn label(&mut self, packed: &[u8], budget: &AnswerBudget) -> Result<u32, Invalid> {
        self.labels.number(name_hash(packed), |count| {
            admit(count, packed.len(), budget, "segment_by", "segments", "add a filter, or take a coarser field")?;
            Ok(packed.into())
        })
    }

    pub fn shape(&mut self, shape: EventShape, budget: &AnswerBudget) -> Result<u32, Invalid> {
        self.shapes.number(shape, |_| {
            budget.take(SHAPE_BYTES, "segment_by", "ask for fewer segments, steps or conditions")?;
            Ok(shape)
        })
    }
}

fn admit(
    count: usize,
    bytes: usize,
    budget: &AnswerBudget,
    field: &str,
    what: &str,
    remedy: &str,
) -> Result<(), Invalid> {
    if count == MAX_NAMES {
        return Err(Invalid::new(field, format!("the events are over the limit of {MAX_NAMES} {what}; {remedy}")));
    }
    budget.take(bytes * COPIES_OF_A_NAME, field, remedy)
}

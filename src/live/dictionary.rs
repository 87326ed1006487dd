//! Small, lasting numbers for the predicates and attributes that a partition's logs mention.
//!
//! A plan's indexes change with every edit. A term's number never does, so old logs keep their meaning for the
//! funnels that an edit leaves alone.

use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_128;

use super::wire;
use crate::matching::{Matched, Plan};
use crate::model::Values;

const UNBOUND: u32 = u32::MAX;
const MAX_ATTRIBUTE_BYTES: usize = 1024;
/// Leads the hash that stands for an attribute too long to keep. It never occurs in a label.
pub const HASHED: u8 = 0xfd;

#[derive(Debug, Default)]
pub struct Dictionary {
    /// Each term's hash.
    hashes: Vec<u64>,
    /// How many of them are stored.
    stored: usize,
    /// Each term's index in the current plan.
    indexes: Vec<u32>,
    /// The term of each predicate of the current plan, and of each attribute.
    predicates: Vec<u32>,
    attributes: Vec<u32>,
    packed: Vec<u8>,
}

impl Dictionary {
    pub fn new(hashes: Vec<u64>) -> Self {
        Self { stored: hashes.len(), hashes, ..Self::default() }
    }

    pub fn bind(&mut self, plan: &Plan) {
        let terms: HashMap<u64, u32> = self.hashes.iter().copied().zip(0..).collect();
        self.indexes = vec![UNBOUND; self.hashes.len()];
        let mut bind = |(index, hash): (u32, u64)| {
            terms.get(&hash).inspect(|&&term| self.indexes[term as usize] = index).copied().unwrap_or(UNBOUND)
        };
        self.predicates = (0..).zip(plan.predicates.iter().map(|predicate| predicate.hash)).map(&mut bind).collect();
        self.attributes = (0..).zip(plan.attributes.iter().map(|attribute| attribute.hash)).map(&mut bind).collect();
    }

    /// The hashes added since the last call.
    pub fn take_new(&mut self) -> &[u64] {
        &self.hashes[std::mem::replace(&mut self.stored, self.hashes.len())..]
    }

    /// Appends an event's terms: its predicates, then its attributes with their values.
    #[inline]
    pub fn write(&mut self, plan: &Plan, matched: &Matched, values: &Values, out: &mut Vec<u8>) {
        let mut term = |known: &mut u32, index: u32, hash: &u64| {
            if *known == UNBOUND {
                *known = self.hashes.len() as u32;
                self.hashes.push(*hash);
                self.indexes.push(index);
            }
            *known << 1
        };
        for &index in &matched.predicates {
            let term = term(&mut self.predicates[index as usize], index, &plan.predicates[index as usize].hash);
            wire::put_number(out, term.into());
        }
        for &index in &matched.attributes {
            let attribute = &plan.attributes[index as usize];
            self.packed.clear();
            attribute.pack(values, &mut self.packed);
            if self.packed.len() > MAX_ATTRIBUTE_BYTES {
                self.packed = [&[HASHED][..], &xxh3_128(&self.packed).to_le_bytes()].concat();
            }
            wire::put_number(out, (term(&mut self.attributes[index as usize], index, &attribute.hash) | 1).into());
            wire::put_bytes(out, &self.packed);
        }
    }

    /// The predicates of the current plan among an event's terms.
    #[inline]
    pub fn predicates<'a>(&'a self, mut terms: &'a [u8]) -> impl Iterator<Item = u32> + 'a {
        let next = move || (!terms.is_empty()).then(|| wire::take_number(&mut terms)).filter(|term| term & 1 == 0);
        std::iter::from_fn(next).map(|term| self.indexes[term as usize >> 1]).filter(|&index| index != UNBOUND)
    }

    /// The value of one of the current plan's attributes among an event's terms; empty if it was not kept.
    #[inline]
    pub fn attribute<'a>(&self, mut terms: &'a [u8], attribute: u32) -> &'a [u8] {
        let wanted = self.attributes[attribute as usize];
        while !terms.is_empty() {
            let term = wire::take_number(&mut terms) as u32;
            if term & 1 == 1 {
                let value = wire::take_bytes(&mut terms);
                if term >> 1 == wanted {
                    return value;
                }
            }
        }
        terms
    }
}

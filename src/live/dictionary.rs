//! Small, lasting numbers for the predicates and attributes that a partition's logs mention.
//!
//! A log keeps an event as its *terms*: the predicates that it matched, then the attributes that funnels read of it,
//! each with its value. A plan's indexes change with every edit. A term's number never does, so old logs keep their
//! meaning for the funnels that an edit leaves alone. Between partitions, a term is known by its hash.

use hashbrown::HashMap;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_128;

use super::encoding;
use crate::matching::Plan;
use crate::model::Values;

const UNBOUND: u32 = u32::MAX;
const MAX_ATTRIBUTE_BYTES: usize = 1024;
/// Leads the hash that stands for an attribute too long to keep. It never occurs in a label.
pub const HASHED: u8 = 0xfd;

/// A predicate, or an attribute with its value.
#[derive(Debug, Clone, Copy)]
pub struct Term<'a> {
    pub number: u32,
    pub value: Option<&'a [u8]>,
}

impl<'a> Term<'a> {
    #[inline]
    pub fn all(mut terms: &'a [u8]) -> impl Iterator<Item = Self> + Clone {
        std::iter::from_fn(move || {
            if terms.is_empty() {
                return None;
            }
            let code = encoding::take_number(&mut terms) as u32;
            let value = if code & 1 == 1 { Some(encoding::take_bytes(&mut terms)) } else { None };
            Some(Self { number: code >> 1, value })
        })
    }

    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        encoding::put_number(out, u64::from(self.number) << 1 | u64::from(self.value.is_some()));
        if let Some(value) = self.value {
            encoding::put_bytes(out, value);
        }
    }
}

#[derive(Debug, Default)]
pub struct Dictionary {
    /// Each term's hash, by its number.
    hashes: Vec<u64>,
    numbers: HashMap<u64, u32>,
    /// How many terms are stored.
    stored: usize,
    /// Each term's index in the current plan.
    indexes: Vec<u32>,
    /// The term of each predicate of the current plan. It gets one when it first matches, so frequent terms are small.
    predicates: Vec<u32>,
    /// The term of each attribute of the current plan.
    attributes: Vec<u32>,
    packed: Vec<u8>,
}

impl Dictionary {
    pub fn new(hashes: Vec<u64>) -> Self {
        Self { stored: hashes.len(), numbers: hashes.iter().copied().zip(0..).collect(), hashes, ..Self::default() }
    }

    pub fn bind(&mut self, plan: &Plan) {
        self.indexes = self.hashes.iter().map(|&hash| plan.index_of(hash).unwrap_or(UNBOUND)).collect();
        let number_of = |hash| self.numbers.get(&hash).copied().unwrap_or(UNBOUND);
        self.predicates = plan.predicates.iter().map(|predicate| number_of(predicate.hash)).collect();
        self.attributes = plan.attributes.iter().map(|attribute| number_of(attribute.hash)).collect();
    }

    /// The hashes added since the last call.
    pub fn take_new(&mut self) -> &[u64] {
        &self.hashes[std::mem::replace(&mut self.stored, self.hashes.len())..]
    }

    /// Whether the term with this hash was ever written here, or sent here.
    pub fn has(&self, hash: u64) -> bool {
        self.numbers.contains_key(&hash)
    }

    pub fn hash_of(&self, number: u32) -> u64 {
        self.hashes[number as usize]
    }

    /// The number of the term with this hash, which is added if it is new.
    pub fn number_of(&mut self, plan: &Plan, hash: u64) -> u32 {
        *self.numbers.entry(hash).or_insert_with(|| {
            let number = self.hashes.len() as u32;
            let index = plan.index_of(hash).unwrap_or(UNBOUND);
            self.hashes.push(hash);
            self.indexes.push(index);
            if plan.predicates.get(index as usize).is_some_and(|predicate| predicate.hash == hash) {
                self.predicates[index as usize] = number;
            } else if index != UNBOUND {
                self.attributes[index as usize] = number;
            }
            number
        })
    }

    /// Appends an event's terms, given as indexes into the plan.
    #[inline]
    pub fn write(&mut self, plan: &Plan, predicates: &[u32], attributes: &[u32], values: &Values, out: &mut Vec<u8>) {
        for &index in predicates {
            let number = match self.predicates[index as usize] {
                UNBOUND => self.number_of(plan, plan.predicates[index as usize].hash),
                number => number,
            };
            Term { number, value: None }.write(out);
        }
        for &index in attributes {
            let attribute = &plan.attributes[index as usize];
            let number = match self.attributes[index as usize] {
                UNBOUND => self.number_of(plan, attribute.hash),
                number => number,
            };
            self.packed.clear();
            attribute.pack(values, &mut self.packed);
            if self.packed.len() > MAX_ATTRIBUTE_BYTES {
                self.packed = [&[HASHED][..], &xxh3_128(&self.packed).to_le_bytes()].concat();
            }
            Term { number, value: Some(&self.packed) }.write(out);
        }
    }

    /// The predicates of the current plan among an event's terms.
    #[inline]
    pub fn predicates<'a>(&'a self, mut terms: &'a [u8]) -> impl Iterator<Item = u32> + 'a {
        // Predicates come first, so this stops at the first attribute without reading its value.
        let next = move || (!terms.is_empty()).then(|| encoding::take_number(&mut terms)).filter(|code| code & 1 == 0);
        std::iter::from_fn(next).map(|code| self.indexes[code as usize >> 1]).filter(|&index| index != UNBOUND)
    }

    /// The value of one of the current plan's attributes among an event's terms; empty if it was not kept.
    #[inline]
    pub fn attribute<'a>(&self, terms: &'a [u8], attribute: u32) -> &'a [u8] {
        let wanted = self.attributes[attribute as usize];
        for term in Term::all(terms) {
            if term.number == wanted {
                return term.value.unwrap_or_default();
            }
        }
        &[]
    }

    /// The terms of an event, given two copies of it; `None` if those of the first will do.
    ///
    /// A replay or a backfill classifies an event under funnels that its first copy never met. But copies may also
    /// differ in their fields, and then one must stand. So the second copy adds only the predicates of those revisions
    /// of the definitions of which the first has none.
    pub fn merge(&self, plan: &Plan, first: &[u8], second: &[u8]) -> Option<Vec<u8>> {
        if first == second {
            return None;
        }
        let revision_of = |predicate: u32| plan.predicates[predicate as usize].activated_at;
        let met: SmallVec<[u64; 8]> = self.predicates(first).map(revision_of).collect();
        let new = self.predicates(second).filter(|&predicate| !met.contains(&revision_of(predicate)));
        let mut terms: Vec<_> = new.map(|at| Term { number: self.predicates[at as usize], value: None }).collect();
        if terms.is_empty() {
            return None;
        }
        terms.extend(Term::all(first));
        let is_missing = |term: &Term<'_>| Term::all(first).all(|known| known.number != term.number);
        terms.extend(Term::all(second).filter(|term| term.value.is_some()).filter(is_missing));
        let mut merged = Vec::new();
        for term in terms {
            term.write(&mut merged);
        }
        Some(merged)
    }
}

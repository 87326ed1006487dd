//! Things that a partition has seen, which answers must warn of.

use hashbrown::HashSet;
use xxhash_rust::xxh3::xxh3_64;

use super::wire::Encode;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Encode, super::wire::Decode)]
pub enum Fact {
    /// An event with no user id matched the predicate with this hash.
    Anonymous(u64),
    /// The tenant with this hash linked an anonymous id to a user.
    Linked(u64),
    /// It linked an id that may also arrive as a user id.
    Aliased(u64),
    /// An event that matched the predicate was over its user's limit, on this UTC day.
    Refused(u64, i64),
}

impl Fact {
    pub fn link(tenant: &str, in_any_field: bool) -> Self {
        let tenant = xxh3_64(tenant.as_bytes());
        if in_any_field { Self::Aliased(tenant) } else { Self::Linked(tenant) }
    }
}

#[derive(Debug, Default)]
pub struct Facts {
    known: HashSet<Fact>,
    unstored: Vec<Fact>,
    /// Events over their user's limit, since this was last reset.
    pub refused: u64,
}

impl Facts {
    pub fn new(known: impl Iterator<Item = Fact>) -> Self {
        Self { known: known.collect(), ..Self::default() }
    }

    #[inline]
    pub fn add(&mut self, fact: Fact) {
        if self.known.insert(fact) {
            self.unstored.push(fact);
        }
    }

    pub fn has(&self, fact: Fact) -> bool {
        self.known.contains(&fact)
    }

    pub fn take_new(&mut self) -> Vec<Fact> {
        std::mem::take(&mut self.unstored)
    }
}

//! Things that a partition has seen, which answers must warn of.

use hashbrown::HashSet;
use xxhash_rust::xxh3::xxh3_64;

use super::encoding::{Decode, Encode};

/// This is a stored type. A variant's position is its stored number, so new ones go last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Encode, Decode)]
pub enum Fact {
    /// An event with no user id matched the predicate with this hash. Only a state of format 1, which merged no ids,
    /// or one upgraded from it, notes this.
    Anonymous(u64),
    /// Under format 1, the tenant with this hash linked an anonymous id to a user.
    Linked(u64),
    /// Under format 1, the tenant with this hash linked an id that may also arrive as a user id.
    Aliased(u64),
    /// An event that matched the predicate was over its subject's limit, on this UTC day.
    Refused(u64, i64),
    /// A chain of aliases was too long to follow, on this UTC day.
    LongChain(i64),
    /// The tenant with this hash has linked ids since the state was upgraded from format 1.
    LinkedSinceUpgrade(u64),
}

pub fn tenant_hash(tenant: &str) -> u64 {
    xxh3_64(tenant.as_bytes())
}

#[derive(Debug, Default)]
pub struct Facts {
    known: HashSet<Fact>,
    unstored: Vec<Fact>,
}

impl Facts {
    pub fn new(known: impl Iterator<Item = Fact>) -> Self {
        Self { known: known.collect(), unstored: Vec::new() }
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

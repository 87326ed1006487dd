//! What an id's home knows of whose the id is. Pure.
//!
//! It changes only by messages of the exchange, one by one, so a replay makes the same decisions. That lets the position
//! of a message serve as the *version* of what it decided.

use super::message::{Address, Claimant, WireClaim};
use crate::live::encoding::{self, Decode, Encode};
use crate::model::identity::{ClaimKind, Claims, root};
use crate::model::{DAY, Millis, UserKey};

/// A claim that is repeated this much later is kept anew, so that a link in use never expires.
pub const RENEW_AFTER: Millis = 30 * DAY;
/// Only the least claim of each kind decides anything. The others are kept in case their betters are erased.
const MAX_CLAIMS: usize = 64;
const MAX_CHAIN: usize = 100;

/// This is a stored type.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
pub struct IdLinks {
    /// The id's text, for outcomes.
    pub id: String,
    /// The earliest claim of each kind and owner, and the time of the one that last renewed it.
    claims: Vec<(WireClaim, Millis)>,
    /// The owner's owner, that one's owner and so on, and the version under which the owner told them.
    above: (u64, Vec<Claimant>),
    /// Of the message that last changed the chain; 0 if none has.
    pub version: u64,
}

impl IdLinks {
    /// For a subject that only needs its id kept.
    pub fn named(id: &str) -> Self {
        Self { id: id.to_owned(), ..Self::default() }
    }

    /// Empty bytes are an id that was never claimed.
    pub fn read(mut stored: &[u8]) -> Self {
        if stored.is_empty() { Self::default() } else { encoding::take(&mut stored) }
    }

    pub fn to_stored(&self) -> Vec<u8> {
        let mut stored = Vec::new();
        encoding::put(&mut stored, self);
        stored
    }

    pub fn owner(&self) -> Option<&Claimant> {
        let mut least = Claims::default();
        for (claim, _) in &self.claims {
            least.add(*ClaimKind::ALL.get(usize::from(claim.kind))?, claim.time, &claim.owner.id);
        }
        let owner = least.owner()?;
        self.claims.iter().map(|(claim, _)| &claim.owner).find(|person| person.id == owner)
    }

    /// The owner, that one's owner and so on, up to the first id that repeats. `own` is this id's key.
    pub fn chain(&self, own: UserKey) -> Vec<Claimant> {
        let mut chain: Vec<Claimant> = Vec::new();
        let Some(owner) = self.owner() else { return chain };
        for person in [owner].into_iter().chain(&self.above.1).take(MAX_CHAIN) {
            let repeats = person.address.key() == own || chain.iter().any(|known| known.address == person.address);
            chain.push(person.clone());
            if repeats {
                break;
            }
        }
        chain
    }

    /// Whether a chain may have been cut short.
    pub fn is_too_long(chain: &[Claimant]) -> bool {
        chain.len() == MAX_CHAIN
    }

    /// Where the events of an id with this chain count; `None` if that is at the id itself.
    pub fn root(own: UserKey, chain: &[Claimant]) -> Option<&Claimant> {
        let last = chain.last()?;
        // A cycle through the id itself begins with it.
        let start = Some(last).filter(|last| last.address.key() == own);
        let ids: Vec<&str> = start.into_iter().chain(chain).map(|person| person.id.as_str()).collect();
        let root = *root(&ids);
        chain.iter().find(|person| person.id == root).filter(|person| person.address.key() != own)
    }

    /// Returns whether the claim is news, so that its owner must be watched.
    pub fn claim(&mut self, id: &str, claim: &WireClaim) -> bool {
        let is_by_owner = |known: &WireClaim| known.owner.address == claim.owner.address;
        if self.claims.iter().any(|(known, _)| is_by_owner(known) && known.owner.erased_by > claim.owner.erased_by) {
            return false;
        }
        let is_news = self.change_claims(|claims| {
            claims.retain(|(known, _)| !is_by_owner(known) || known.owner == claim.owner);
            match claims.iter_mut().find(|(known, _)| is_by_owner(known) && known.kind == claim.kind) {
                Some((known, _)) if claim.time < known.time => known.time = claim.time,
                Some((_, renewed_at)) if claim.time > *renewed_at + RENEW_AFTER => *renewed_at = claim.time,
                Some(_) => return false,
                None => claims.push((claim.clone(), claim.time)),
            }
            claims.len() <= MAX_CLAIMS || drop_weakest(claims) != *claim
        });
        if is_news {
            id.clone_into(&mut self.id);
        }
        is_news
    }

    /// Drops the claims that `owner` made before an erasure. Returns whether there were any.
    pub fn unclaim(&mut self, owner: Address, erasure: u64) -> bool {
        let before = self.claims.len();
        self.change_claims(|claims| {
            claims.retain(|(claim, _)| claim.owner.address != owner || claim.owner.erased_by >= erasure);
        });
        if self.claims.is_empty() {
            self.id.clear();
        }
        self.claims.len() < before
    }

    /// Takes the word of `from` on who is above it. Returns whether that is news.
    pub fn hear_chain(&mut self, from: Address, version: u64, above: Vec<Claimant>) -> bool {
        let is_news = self.owner().is_some_and(|owner| owner.address == from) && version > self.above.0;
        if is_news {
            self.above = (version, above);
        }
        is_news
    }

    /// Changes the claims. What was known of the owner's chain goes if the owner does.
    fn change_claims<T>(&mut self, change: impl FnOnce(&mut Vec<(WireClaim, Millis)>) -> T) -> T {
        let identify = |links: &Self| links.owner().map(|owner| (owner.address, owner.erased_by));
        // Most owners have no owner, and then there is nothing to forget.
        let before = (self.above.0 != 0).then(|| identify(self));
        let result = change(&mut self.claims);
        if before.is_some_and(|before| before != identify(self)) {
            self.above = Default::default();
        }
        result
    }
}

/// Removes the greatest claim of the kind that has the most.
fn drop_weakest(claims: &mut Vec<(WireClaim, Millis)>) -> WireClaim {
    let of_kind = |kind| claims.iter().filter(|(claim, _)| claim.kind == kind).count();
    let weakness = |&at: &usize| (of_kind(claims[at].0.kind), claims[at].0.time, &claims[at].0.owner.id);
    let weakest = (0..claims.len()).max_by_key(weakness).expect("there are too many");
    claims.remove(weakest).0
}

//! Which user an id belongs to. Every path decides it with this one rule.
//!
//! An event makes [`Claim`]s on ids. An id's [`Claims`] give its owner, whatever their order. An owner may have an owner
//! too, so an id's events count at the [`root`] of its [`chain`].
//!
//! ```text
//! 10:00  user ana, device d1       claims visitor d1 for ana
//! 10:05  user bob, device d1       claims visitor d1 for bob, too late
//! 11:00  user cy, alias of ana     claims user ana and visitor ana for cy
//!
//! The chain of visitor d1 is d1, ana, cy: its events count as cy's.
//! ```

use std::hash::Hash;

use hashbrown::HashSet;
use smallvec::SmallVec;

use super::calendar::Millis;
use super::ids::UserKey;

/// The types of event by which a visitor signs in. Any other type that names an earlier id is an alias.
pub const IDENTIFY_TYPES: [&str; 2] = ["$identify", "identify"];

/// A user id or an anonymous id. The two are separate: visitor `7` is not user `7`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id<'a> {
    pub anonymous: bool,
    pub text: &'a str,
}

impl<'a> Id<'a> {
    pub fn user(text: &'a str) -> Self {
        Self { anonymous: false, text }
    }

    pub fn visitor(text: &'a str) -> Self {
        Self { anonymous: true, text }
    }

    /// Who sent an event that has these ids, and the device that it links.
    #[inline]
    pub fn of_sender(user_id: Option<&'a str>, anonymous_id: Option<&'a str>) -> Option<(Self, Option<&'a str>)> {
        match (user_id, anonymous_id) {
            (Some(user), device) => Some((Self { anonymous: device == Some(user), text: user }, device)),
            (None, device) => Some((Self::visitor(device?), None)),
        }
    }

    #[inline]
    pub fn key(self, tenant: &str) -> UserKey {
        let key = UserKey::new(tenant, self.text);
        if self.anonymous { key.namesake() } else { key }
    }
}

/// The other ids that an event shows to be its sender's. Placeholder ids never get here.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Links<'a> {
    /// The anonymous id of an event that has a user id too.
    pub device: Option<&'a str>,
    pub merge: Option<Merge<'a>>,
}

/// What an identify or alias event says.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Merge<'a> {
    /// The id that the user had before. Only an identify event may have none.
    pub earlier: Option<&'a str>,
    pub is_identify: bool,
}

impl<'a> Merge<'a> {
    /// For an event of a type that can name an earlier id. `None` if the event says nothing.
    #[inline]
    pub fn new(sender: Id<'_>, event_type: &str, earlier: Option<&'a str>) -> Option<Self> {
        let earlier = earlier.filter(|id| *id != sender.text);
        let is_identify = IDENTIFY_TYPES.contains(&event_type);
        (!sender.anonymous && (is_identify || earlier.is_some())).then_some(Self { earlier, is_identify })
    }
}

impl<'a> Links<'a> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.device.is_none() && self.merge.is_none()
    }

    /// The texts of the linked ids.
    pub fn ids(&self) -> impl Iterator<Item = &'a str> {
        self.device.into_iter().chain(self.merge.and_then(|merge| merge.earlier))
    }

    /// The claims of an event with these links. `sender` is the text of its sender's id.
    #[inline]
    pub fn claims(self, sender: &'a str, time: Millis) -> SmallVec<[Claim<'a>; 5]> {
        let claim = |on, kind| Claim { on, kind, time, owner: sender };
        let on_both = |text, kind| [claim(Id::visitor(text), kind), claim(Id::user(text), kind)];
        let mut claims = SmallVec::new();
        if let Some(device) = self.device {
            let kind = if device == sender { ClaimKind::SameId } else { ClaimKind::Device };
            claims.push(claim(Id::visitor(device), kind));
        }
        if let Some(Merge { earlier, is_identify }) = self.merge {
            if let Some(earlier) = earlier {
                claims.extend(on_both(earlier, if is_identify { ClaimKind::Identify } else { ClaimKind::Alias }));
            }
            if is_identify {
                claims.extend(on_both(sender, ClaimKind::Identified));
            }
        }
        claims
    }
}

/// The numbers are stored, and never change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum ClaimKind {
    /// The anonymous id came with another user id.
    Device = 0,
    /// The anonymous id came with the user id of the same text. It decides only if nothing else does.
    SameId = 1,
    /// An alias event named the id as its earlier one.
    Alias = 2,
    /// An identify event named the id as its earlier one.
    Identify = 3,
    /// The id was the user of an identify event. It gives no owner, and voids later claims of the kind `Identify`.
    Identified = 4,
}

impl ClaimKind {
    /// In the order of their numbers.
    pub const ALL: [Self; 5] = [Self::Device, Self::SameId, Self::Alias, Self::Identify, Self::Identified];
}

/// An event's word that an id belongs to a user.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Claim<'a> {
    pub on: Id<'a>,
    pub kind: ClaimKind,
    pub time: Millis,
    /// A user id.
    pub owner: &'a str,
}

/// Of the claims on one id, the least of each kind: the earliest, and on a tie that of the smallest owner.
#[derive(Debug, Clone, Default)]
pub struct Claims(SmallVec<[(ClaimKind, Millis, Box<str>); 1]>);

impl Claims {
    /// Returns whether the claim is the least of its kind so far. If it is not, it can never decide anything.
    pub fn add(&mut self, kind: ClaimKind, time: Millis, owner: &str) -> bool {
        if self.least(kind).is_some_and(|least| least <= (time, owner)) {
            return false;
        }
        self.0.retain(|(known, ..)| *known != kind);
        self.0.push((kind, time, owner.into()));
        true
    }

    /// The user that the id belongs to.
    pub fn owner(&self) -> Option<&str> {
        // Signing in as someone else never merges two customers.
        let identified_at = self.least(ClaimKind::Identified).map_or(Millis::MAX, |(time, _)| time);
        let identify = self.least(ClaimKind::Identify).filter(|(time, _)| *time <= identified_at);
        let earliest =
            [self.least(ClaimKind::Device), self.least(ClaimKind::Alias), identify].into_iter().flatten().min();
        earliest.or(self.least(ClaimKind::SameId)).map(|(_, owner)| owner)
    }

    /// What is kept, in no order. Adding these to an empty set gives the same set.
    pub fn iter(&self) -> impl Iterator<Item = (ClaimKind, Millis, &str)> {
        self.0.iter().map(|(kind, time, owner)| (*kind, *time, &**owner))
    }

    fn least(&self, kind: ClaimKind) -> Option<(Millis, &str)> {
        self.iter().find(|(known, ..)| *known == kind).map(|(_, time, owner)| (time, owner))
    }
}

/// The id, its owner, that one's owner and so on, up to one that has none or the first that repeats.
pub fn chain<T: Clone + Eq + Hash>(id: T, mut owner_of: impl FnMut(&T) -> Option<T>) -> Vec<T> {
    let mut seen = HashSet::new();
    let mut ids = vec![id];
    while let Some(last) = ids.last()
        && seen.insert(last.clone())
        && let Some(owner) = owner_of(last)
    {
        ids.push(owner);
    }
    ids
}

/// Where the events of a [`chain`] count: at its end or, if it ends in a cycle, at the cycle's smallest id by text.
/// The root of `d, q, p, q` is `p`.
pub fn root<T: Ord>(chain: &[T]) -> &T {
    let last = chain.last().expect("a chain begins with its id");
    chain.iter().skip_while(|id| *id != last).fold(last, Ord::min)
}

#[cfg(test)]
mod tests {
    use super::ClaimKind::*;
    use super::*;

    /// The owner, which must be the same in the reverse order.
    fn owner(claims: &[(ClaimKind, Millis, &str)]) -> Option<String> {
        let [forwards, backwards] = [claims.to_vec(), claims.iter().rev().copied().collect()].map(|claims| {
            let mut all = Claims::default();
            for (kind, time, owner) in claims {
                all.add(kind, time, owner);
            }
            all.owner().map(str::to_owned)
        });
        assert_eq!(forwards, backwards);
        forwards
    }

    #[test]
    fn the_earliest_claim_decides_and_on_a_tie_the_smallest_owner() {
        assert_eq!(owner(&[(Device, 2, "ana"), (Alias, 1, "bob"), (Identify, 3, "cy")]).unwrap(), "bob");
        assert_eq!(owner(&[(Device, 1, "bob"), (Device, 1, "ana"), (Alias, 1, "cy")]).unwrap(), "ana");
    }

    #[test]
    fn the_same_id_in_both_fields_is_the_weakest_claim() {
        assert_eq!(owner(&[(SameId, 1, "d")]).unwrap(), "d");
        assert_eq!(owner(&[(SameId, 1, "d"), (Device, 9, "ana")]).unwrap(), "ana");
    }

    #[test]
    fn only_an_alias_takes_an_id_that_had_identified_before() {
        assert_eq!(owner(&[(Identified, 1, "ana"), (Identify, 2, "bob")]), None);
        assert_eq!(owner(&[(Identified, 2, "ana"), (Identify, 2, "bob")]).unwrap(), "bob");
        assert_eq!(owner(&[(Identified, 1, "ana"), (Identify, 2, "bob"), (Alias, 3, "cy")]).unwrap(), "cy");
    }

    #[test]
    fn a_cycle_counts_at_its_smallest_id() {
        let owners = [("a", "r"), ("r", "q"), ("q", "r"), ("x", "y")];
        let chain_of = |id| chain(id, |id| owners.iter().find(|(owned, _)| owned == id).map(|(_, owner)| *owner));
        assert_eq!(chain_of("a"), ["a", "r", "q", "r"]);
        assert_eq!(["a", "q", "r", "x", "z"].map(|id| *root(&chain_of(id))), ["q", "q", "q", "y", "z"]);
    }
}

//! The events that a partition is about to apply, gathered by user so that each user is visited once.

use hashbrown::{HashMap, HashTable};

use super::user::{Arrival, Visitor};
use crate::matching::Matched;
use crate::model::{Millis, UserKey};

#[derive(Debug, Clone, Copy)]
struct Pending {
    time: Millis,
    fingerprint: u64,
    terms: (u32, u32),
    /// The same user's event before this one.
    previous: Option<std::num::NonZeroU32>,
}

/// One serves all the partitions of a thread, one after the other.
#[derive(Debug, Default)]
pub struct Arrivals {
    events: Vec<Pending>,
    /// Each user, and how many events there were once their last had come.
    pub(super) users: Vec<(UserKey, u32)>,
    places: HashTable<u32>,
    pub(super) terms: Vec<u8>,
    /// The ids of the users whose events matter to a funnel with outcomes.
    pub(super) names: HashMap<UserKey, String>,
    pub(super) matched: Matched,
    pub(super) visitor: Visitor,
    /// One user's events, in time order.
    ordered: Vec<Pending>,
}

impl Arrivals {
    /// Adds an event whose terms are all of `self.terms` from `terms_start` on.
    #[inline]
    pub(super) fn push(&mut self, user: UserKey, time: Millis, fingerprint: u64, terms_start: usize) {
        let users = &mut self.users;
        let entry = self.places.entry(user.1, |&at| users[at as usize].0 == user, |&at| users[at as usize].0.1);
        let place = *entry.or_insert(users.len() as u32).get() as usize;
        if place == users.len() {
            users.push((user, 0));
        }
        let previous = std::mem::replace(&mut users[place].1, self.events.len() as u32 + 1).try_into().ok();
        self.events.push(Pending { time, fingerprint, terms: (terms_start as u32, self.terms.len() as u32), previous });
    }

    /// The events from `horizon` on of the user at `place`, in time order, and the visitor to take them to.
    #[inline]
    pub(super) fn of_user(
        &mut self,
        place: usize,
        horizon: Millis,
    ) -> (impl ExactSizeIterator<Item = Arrival<'_>>, &mut Visitor) {
        let event = |count: u32| self.events[count as usize - 1];
        let chain = std::iter::successors(Some(event(self.users[place].1)), |e| e.previous.map(|at| event(at.get())));
        self.ordered.clear();
        self.ordered.extend(chain.filter(|event| event.time >= horizon));
        self.ordered.reverse();
        if !self.ordered.is_sorted_by_key(|event| event.time) {
            self.ordered.sort_by_key(|event| event.time);
        }
        let arrivals = self.ordered.iter().map(|&Pending { time, fingerprint, terms: (start, end), .. }| Arrival {
            time,
            fingerprint,
            terms: &self.terms[start as usize..end as usize],
        });
        (arrivals, &mut self.visitor)
    }

    pub(super) fn clear(&mut self) {
        self.events.clear();
        self.users.clear();
        self.places.clear();
        self.terms.clear();
        self.names.clear();
    }
}

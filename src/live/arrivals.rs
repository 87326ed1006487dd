//! The events that a partition is about to apply, gathered by user so that each user is visited once.

use hashbrown::{HashMap, HashTable};

use super::user::{Arrival, Visitor};
use crate::matching::Matched;
use crate::model::{Millis, UserKey};

#[derive(Debug, Clone, Copy, Default)]
struct Pending {
    time: Millis,
    fingerprint: u64,
    terms: (u32, u32),
    /// Its user's place among the users.
    place: u32,
}

/// One serves all the partitions of a thread, one after the other.
#[derive(Debug, Default)]
pub struct Arrivals {
    events: Vec<Pending>,
    /// Each user, with the number of their events or, once gathered, where those end.
    pub(super) users: Vec<(UserKey, u32)>,
    places: HashTable<u32>,
    pub(super) terms: Vec<u8>,
    /// The ids of the users whose events matter to a funnel with outcomes.
    pub(super) names: HashMap<UserKey, String>,
    pub(super) matched: Matched,
    pub(super) visitor: Visitor,
    /// The events, user by user.
    gathered: Vec<Pending>,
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
        users[place].1 += 1;
        let (terms, place) = ((terms_start as u32, self.terms.len() as u32), place as u32);
        self.events.push(Pending { time, fingerprint, terms, place });
    }

    /// A counting sort, after which no more may be pushed.
    pub(super) fn gather(&mut self) {
        let mut start = 0;
        for (_, count) in &mut self.users {
            start += std::mem::replace(count, start);
        }
        self.gathered.resize(self.gathered.len().max(self.events.len()), Pending::default());
        for event in &self.events {
            let next = &mut self.users[event.place as usize].1;
            self.gathered[*next as usize] = *event;
            *next += 1;
        }
    }

    /// The events from `horizon` on of the user at `place`, in time order, and the visitor to take them to.
    #[inline]
    pub(super) fn of_user(
        &mut self,
        place: usize,
        horizon: Millis,
    ) -> (impl ExactSizeIterator<Item = Arrival<'_>>, &mut Visitor) {
        let start = place.checked_sub(1).map_or(0, |before| self.users[before].1);
        let events = &mut self.gathered[start as usize..self.users[place].1 as usize];
        if !events.is_sorted_by_key(|event| event.time) {
            events.sort_by_key(|event| event.time);
        }
        let expired = events.iter().take_while(|event| event.time < horizon).count();
        let arrivals = events[expired..].iter().map(|&Pending { time, fingerprint, terms: (start, end), .. }| {
            Arrival { time, fingerprint, terms: &self.terms[start as usize..end as usize] }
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

//! The events that a partition is about to count, gathered by subject so that each log is edited once.

use hashbrown::HashTable;

use super::log::{CopyOrigin, EventCopy};
use crate::model::{Millis, UserKey};

#[derive(Debug, Clone, Copy, Default)]
struct Pending {
    time: Millis,
    fingerprint: u64,
    /// A range of the batch's `terms`.
    terms: (u32, u32),
    /// A position in `subjects`.
    subject: u32,
    /// A position in `origins`, counted from 1; 0 for the subject's own.
    origin: u32,
}

#[derive(Debug, Clone, Copy)]
struct Subject {
    key: UserKey,
    /// The number of its events or, once they are gathered, where they end.
    events: u32,
    /// A position in `names`, counted from 1; 0 for none.
    name: u32,
}

#[derive(Debug, Default)]
pub struct EventBatch {
    events: Vec<Pending>,
    subjects: Vec<Subject>,
    positions: HashTable<u32>,
    terms: Vec<u8>,
    origins: Vec<CopyOrigin>,
    /// Ranges of `name_text`.
    names: Vec<(u32, u32)>,
    name_text: String,
    /// The events, subject by subject.
    gathered: Vec<Pending>,
}

impl EventBatch {
    /// A subject's position, if the batch has events of it.
    #[inline]
    pub fn find(&self, key: UserKey) -> Option<u32> {
        self.positions.find(key.1, |&at| self.subjects[at as usize].key == key).copied()
    }

    /// Adds a subject that the batch lacks, and gives its position.
    #[inline]
    pub fn add_subject(&mut self, key: UserKey) -> u32 {
        let position = self.subjects.len() as u32;
        self.subjects.push(Subject { key, events: 0, name: 0 });
        self.positions.insert_unique(key.1, position, |&at| self.subjects[at as usize].key.1);
        position
    }

    /// `name` is the subject's id, for outcomes. It may be empty.
    #[inline]
    pub fn push(&mut self, subject: u32, name: &str, copy: EventCopy<'_>) {
        let known = &mut self.subjects[subject as usize];
        known.events += 1;
        if known.name == 0 && !name.is_empty() {
            let start = self.name_text.len() as u32;
            self.name_text.push_str(name);
            self.names.push((start, self.name_text.len() as u32));
            known.name = self.names.len() as u32;
        }
        let mut origin = 0;
        if copy.origin != CopyOrigin::OWN {
            self.origins.push(copy.origin);
            origin = self.origins.len() as u32;
        }
        let start = self.terms.len() as u32;
        super::encoding::append(&mut self.terms, copy.terms);
        let terms = (start, self.terms.len() as u32);
        self.events.push(Pending { time: copy.time, fingerprint: copy.fingerprint, terms, subject, origin });
    }

    pub fn subjects(&self) -> impl ExactSizeIterator<Item = UserKey> {
        self.subjects_from(0)
    }

    pub fn subjects_from(&self, position: usize) -> impl ExactSizeIterator<Item = UserKey> {
        self.subjects[position..].iter().map(|subject| subject.key)
    }

    /// Orders the events by subject and time, with a counting sort. No more may be pushed until it is cleared.
    pub fn gather(&mut self) {
        let mut start = 0;
        for subject in &mut self.subjects {
            start += std::mem::replace(&mut subject.events, start);
        }
        self.gathered.resize(self.gathered.len().max(self.events.len()), Pending::default());
        for event in &self.events {
            let next = &mut self.subjects[event.subject as usize].events;
            self.gathered[*next as usize] = *event;
            *next += 1;
        }
    }

    /// The key and name of the subject at `position`, and its events from `horizon` on, in time order.
    #[inline]
    pub fn of_subject(
        &mut self,
        position: usize,
        horizon: Millis,
    ) -> (UserKey, &str, impl ExactSizeIterator<Item = EventCopy<'_>> + Clone) {
        let Subject { key, events: end, name } = self.subjects[position];
        let start = position.checked_sub(1).map_or(0, |before| self.subjects[before].events);
        let events = &mut self.gathered[start as usize..end as usize];
        if !events.is_sorted_by_key(|event| event.time) {
            events.sort_by_key(|event| event.time);
        }
        let expired = events.iter().take_while(|event| event.time < horizon).count();
        let (terms, origins) = (&self.terms, &self.origins);
        let copies = events[expired..].iter().map(|event| EventCopy {
            time: event.time,
            fingerprint: event.fingerprint,
            terms: &terms[event.terms.0 as usize..event.terms.1 as usize],
            origin: event.origin.checked_sub(1).map_or(CopyOrigin::OWN, |at| origins[at as usize]),
        });
        let (from, to) = name.checked_sub(1).map_or((0, 0), |at| self.names[at as usize]);
        (key, &self.name_text[from as usize..to as usize], copies)
    }

    pub fn clear(&mut self) {
        self.events.clear();
        self.subjects.clear();
        self.positions.clear();
        self.terms.clear();
        self.origins.clear();
        self.names.clear();
        self.name_text.clear();
    }
}

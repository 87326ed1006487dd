//! The logs of recent subjects, within a byte budget.

use std::collections::BTreeMap;

use hashbrown::HashTable;

use super::long::LongLog;
use super::state::UserFunnelState;
use crate::model::{Millis, UserKey};

#[derive(Debug)]
pub enum CachedLog {
    /// As stored: decoding a short log costs less than the memory that it would take.
    Short(Box<[u8]>),
    Long(Box<LongLog>),
}

#[derive(Debug)]
struct Slot {
    subject: UserKey,
    log: CachedLog,
    /// The flush that holds, or will hold, the last write to this log. It may be dropped once that is ingested.
    flush: u32,
    charge: u32,
}

#[derive(Debug)]
pub struct LogCache {
    slots: HashTable<Slot>,
    charged: usize,
    /// A subject that is not here may be in storage.
    is_partial: bool,
    /// The number of the flush that will hold what is written now.
    pub flush: u32,
    /// No log is charged more, so that one bot cannot keep the cache over its budget.
    pub max_charge: usize,
}

impl LogCache {
    /// `flush` is the number of the next flush, counted from 1.
    pub fn new(flush: u32) -> Self {
        Self { slots: HashTable::new(), charged: 0, is_partial: flush > 1, flush, max_charge: usize::MAX }
    }

    pub fn bytes(&self) -> usize {
        self.charged + self.slots.allocation_size()
    }

    /// Brings the start of a log into the processor's cache. In a tight loop the waits for memory overlap.
    #[inline]
    pub fn prefetch(&self, subject: UserKey) {
        if let Some(Slot { log: CachedLog::Short(stored), .. }) =
            self.slots.find(subject.1, |slot| slot.subject == subject)
        {
            std::hint::black_box(stored.first().copied());
        }
    }

    /// Whether storage must be asked for the subject's log.
    #[inline]
    pub fn lacks(&self, subject: UserKey) -> bool {
        self.is_partial && self.slots.find(subject.1, |slot| slot.subject == subject).is_none()
    }

    /// Shows a log that is here, without counting that as a use.
    pub fn read<T>(&self, subject: UserKey, horizon: Millis, read: impl FnOnce(&UserFunnelState) -> T) -> Option<T> {
        Some(match &self.slots.find(subject.1, |slot| slot.subject == subject)?.log {
            CachedLog::Short(stored) => read(&UserFunnelState::from_stored(stored, horizon)),
            CachedLog::Long(long) => read(&long.log),
        })
    }

    pub fn subjects(&self) -> impl Iterator<Item = UserKey> {
        self.slots.iter().map(|slot| slot.subject)
    }

    /// How many logs have an index.
    pub fn long_logs(&self) -> usize {
        self.slots.iter().filter(|slot| matches!(slot.log, CachedLog::Long(_))).count()
    }

    /// Adds a log that was read from storage.
    pub fn insert(&mut self, subject: UserKey, stored: &[u8]) {
        self.update(subject, |log| *log = CachedLog::Short(stored.into()));
    }

    /// Lets `update` change a subject's log, which is empty if it is not here.
    #[inline]
    pub fn update<T>(&mut self, subject: UserKey, update: impl FnOnce(&mut CachedLog) -> T) -> T {
        let entry = self.slots.entry(subject.1, |slot| slot.subject == subject, |slot| slot.subject.1);
        let empty = || Slot { subject, log: CachedLog::Short(Box::default()), flush: 0, charge: 0 };
        let slot = entry.or_insert_with(empty).into_mut();
        let result = update(&mut slot.log);
        let charge = match &slot.log {
            // The allocator rounds sizes up.
            CachedLog::Short(stored) => stored.len() + stored.len() / 8 + 8,
            CachedLog::Long(long) => long.bytes().min(self.max_charge).min(u32::MAX as usize),
        };
        self.charged = self.charged + charge - slot.charge as usize;
        slot.flush = self.flush;
        slot.charge = charge as u32;
        result
    }

    /// Drops the least recently used of the logs that flushes up to `ingested` hold, until about `bytes` are freed.
    /// Returns whether none of those is left.
    pub fn evict(&mut self, ingested: u32, bytes: usize) -> bool {
        let mut by_flush: BTreeMap<u32, usize> = BTreeMap::new();
        for slot in self.slots.iter().filter(|slot| slot.flush <= ingested) {
            *by_flush.entry(slot.flush).or_default() += slot.charge as usize + size_of::<Slot>();
        }
        let mut freed = 0;
        let enough = by_flush.into_iter().find(|(_, size)| {
            freed += size;
            freed >= bytes
        });
        let up_to = enough.map_or(ingested, |(flush, _)| flush);
        for slot in self.slots.extract_if(|slot| slot.flush <= up_to) {
            self.charged -= slot.charge as usize;
            self.is_partial = true;
        }
        self.slots.shrink_to(self.slots.len() * 3 / 2, |slot| slot.subject.1);
        up_to == ingested
    }
}

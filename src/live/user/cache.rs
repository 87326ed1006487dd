//! The logs of recent users, within a byte budget.

use std::borrow::Cow;
use std::collections::BTreeMap;

use hashbrown::HashTable;

use super::LongLog;
use crate::model::UserKey;

#[derive(Debug)]
pub enum Cached {
    /// As stored: decoding a short log costs less than the memory that it would take.
    Short(Box<[u8]>),
    Long(Box<LongLog>),
}

impl Cached {
    pub fn stored(&self) -> Cow<'_, [u8]> {
        match self {
            Self::Short(stored) => Cow::Borrowed(stored),
            Self::Long(long) => Cow::Owned(long.to_stored()),
        }
    }
}

#[derive(Debug)]
struct Slot {
    user: UserKey,
    log: Cached,
    /// The spill that holds, or will hold, the last write to this log. It may be dropped once that has landed.
    spill: u32,
    charge: u32,
}

#[derive(Debug, Default)]
pub struct UserCache {
    slots: HashTable<Slot>,
    charged: usize,
    /// A user who is not here may be in storage.
    pub is_partial: bool,
}

impl UserCache {
    pub fn bytes(&self) -> usize {
        self.charged + self.slots.allocation_size()
    }

    #[inline]
    pub fn get(&self, user: UserKey) -> Option<&Cached> {
        self.slots.find(user.1, |slot| slot.user == user).map(|slot| &slot.log)
    }

    /// Lets `update` change a user's log, which is `stored` if it is not here.
    /// No log is charged over `cap`, so that one bot cannot keep the cache over its budget.
    #[inline]
    pub fn update<T>(
        &mut self,
        user: UserKey,
        stored: &[u8],
        (spill, cap): (u32, usize),
        update: impl FnOnce(&mut Cached) -> T,
    ) -> T {
        let entry = self.slots.entry(user.1, |slot| slot.user == user, |slot| slot.user.1);
        let slot =
            entry.or_insert_with(|| Slot { user, log: Cached::Short(stored.into()), spill, charge: 0 }).into_mut();
        let result = update(&mut slot.log);
        let charge = match &slot.log {
            // The allocator rounds sizes up.
            Cached::Short(stored) => stored.len() + stored.len() / 8 + 8,
            Cached::Long(long) => long.bytes().min(cap).min(u32::MAX as usize),
        };
        self.charged = self.charged + charge - slot.charge as usize;
        (slot.spill, slot.charge) = (spill, charge as u32);
        result
    }

    /// Drops the least recently visited of the logs that have landed, until about `bytes` are freed.
    /// Returns whether none of them is left.
    pub fn evict(&mut self, landed: u32, bytes: usize) -> bool {
        let mut by_spill: BTreeMap<u32, usize> = BTreeMap::new();
        for slot in self.slots.iter().filter(|slot| slot.spill <= landed) {
            *by_spill.entry(slot.spill).or_default() += slot.charge as usize + size_of::<Slot>();
        }
        let mut freed = 0;
        let enough = by_spill.into_iter().find(|(_, size)| {
            freed += size;
            freed >= bytes
        });
        let (up_to, held) = (enough.map_or(landed, |(spill, _)| spill), self.slots.len());
        self.slots.extract_if(|slot| slot.spill <= up_to).for_each(|slot| self.charged -= slot.charge as usize);
        self.is_partial |= self.slots.len() < held;
        self.slots.shrink_to(self.slots.len() * 3 / 2, |slot| slot.user.1);
        up_to == landed
    }
}

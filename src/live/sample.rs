//! A sample of a partition's users, to notice a topic that spreads one user over several partitions.

use std::collections::BTreeSet;

use crate::model::UserKey;

const SIZE: usize = 128;

/// The users with the smallest hashes. Every partition picks by the same rule, so a split user is picked by all.
#[derive(Debug)]
pub struct UserSample {
    current: BTreeSet<u64>,
    previous: BTreeSet<u64>,
    limit: u64,
}

impl Default for UserSample {
    fn default() -> Self {
        Self { current: BTreeSet::new(), previous: BTreeSet::new(), limit: u64::MAX }
    }
}

impl UserSample {
    #[inline]
    pub fn add(&mut self, user: UserKey) {
        if user.0 < self.limit && self.current.insert(user.0) && self.current.len() > SIZE {
            self.limit = self.current.pop_last().unwrap_or(u64::MAX);
        }
    }

    /// Starts afresh, keeping the last round for comparison, so that the sample is of recent users.
    pub fn rotate(&mut self) {
        self.previous = std::mem::take(self).current;
    }

    pub fn users(&self) -> Vec<u64> {
        self.current.union(&self.previous).copied().collect()
    }

    /// Two partitions that have a user in common, among samples given in order of partition.
    pub fn overlap<'a>(samples: impl IntoIterator<Item = &'a [u64]>) -> Option<(usize, usize)> {
        let mut homes = hashbrown::HashMap::new();
        let mut users =
            samples.into_iter().enumerate().flat_map(|(at, users)| users.iter().map(move |user| (at, user)));
        users.find_map(|(at, user)| homes.insert(user, at).map(|other| (other, at)))
    }
}

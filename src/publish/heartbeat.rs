//! Notices that Redis has forgotten writes: a wipe, a restart from a snapshot, a replica that took over.

use std::{collections::BTreeMap, ops::RangeInclusive};

use redis::{RedisResult, cluster_routing::Slot};

use super::{RedisConnection, keys::KeyNames};

const LIFETIME_SECONDS: u32 = 120;

/// A counter on each primary that only this process writes.
#[derive(Debug)]
pub struct Heartbeat {
    process: u64,
    count: u64,
    /// The keys that hold `count`, by the slots that each was chosen for.
    keys: BTreeMap<(u16, u16), String>,
}

impl Heartbeat {
    pub fn new() -> Self {
        Self { process: fastrand::u64(..), count: 0, keys: BTreeMap::new() }
    }

    /// Whether every primary still held the last beat.
    pub async fn beat(&mut self, redis: &dyn RedisConnection, names: &KeyNames) -> RedisResult<bool> {
        let mut before = std::mem::take(&mut self.keys);
        let expected = self.count;
        let mut is_intact = true;
        self.count += 1;
        for slots in redis.shards().await? {
            let shard = (*slots.start(), *slots.end());
            let known = before.remove(&shard);
            let key = known.clone().unwrap_or_else(|| self.key_in(slots, names));
            let mut swap = redis::cmd("SET");
            swap.arg(&key).arg(self.count).arg("EX").arg(LIFETIME_SECONDS).arg("GET");
            let found: Option<u64> = redis.query(&swap).await?;
            is_intact &= known.is_none() || found == Some(expected);
            self.keys.insert(shard, key);
        }
        // A primary that is gone may have taken writes with it.
        Ok(is_intact && before.is_empty())
    }

    fn key_in(&self, slots: RangeInclusive<u16>, names: &KeyNames) -> String {
        let slots: Vec<Slot> = slots.filter_map(Slot::new).collect();
        let mut keys = (0..).map(|variant| names.heartbeat(self.process, variant));
        keys.find(|key| slots.contains(&Slot::for_key(key))).expect("every slot has keys")
    }
}

//! The name of every Redis key. The scripts add the public keys' endings to [`KeyNames::funnel`].

use anyhow::{Result, ensure};

use crate::model::{Day, FunnelKey};

#[derive(Debug, Clone)]
pub struct KeyNames {
    prefix: String,
}

impl KeyNames {
    /// The alphabet keeps a prefix from being read as a pattern or a cluster's hash tag.
    pub fn new(prefix: &str) -> Result<Self> {
        let plain = prefix.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-:".contains(&byte));
        ensure!(
            plain && !prefix.is_empty() && !prefix.ends_with(':'),
            "redis.prefix {prefix:?} must be made of A-Z, a-z, 0-9, `_`, `.`, `-` and `:`, and not end in `:`"
        );
        Ok(Self { prefix: prefix.to_owned() })
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// What a funnel's public keys start with.
    pub fn funnel(&self, key: &FunnelKey) -> String {
        format!("{}:{}:{}", self.prefix, key.tenant, key.funnel)
    }

    /// The store's generation, and each partition's epoch and published offset.
    pub fn marker(&self) -> String {
        format!("{}:{{funneld}}:marker", self.prefix)
    }

    /// The sorted set of all published funnels.
    pub fn funnel_index(&self) -> String {
        format!("{}:{{funneld}}:funnels", self.prefix)
    }

    /// A key that is never written. Each `variant` lies in another slot.
    pub fn probe(&self, variant: u32) -> String {
        format!("{}:probe-{variant}", self.prefix)
    }

    /// One process's heartbeat. `variant` moves it to another slot of a cluster.
    pub fn heartbeat(&self, process: u64, variant: u32) -> String {
        format!("{}:heartbeat-{process:016x}-{variant}", self.prefix)
    }
}

/// The hash of a funnel's per-partition counts.
pub fn parts(funnel: &str) -> String {
    format!("{funnel}:parts")
}

/// The key of the stamp that orders the writes of `key`. It lies in the same slot.
pub fn stamp(key: &str) -> String {
    format!("{{{key}}}:stamp")
}

pub fn is_complete_from(key: &str) -> bool {
    key.ends_with(":complete_from")
}

pub fn yyyymmdd(day: Day) -> i32 {
    let date = day.date();
    i32::from(date.year()) * 10_000 + i32::from(date.month()) * 100 + i32::from(date.day())
}

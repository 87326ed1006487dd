//! Applies changes, which brings the public keys up to date.

use std::{collections::BTreeMap, sync::LazyLock};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use redis::RedisResult;
use serde::Serialize;

use super::{Connection, changes::Change, connection::Script, keys};
use crate::store::{Epoch, Generation, failpoint};

static TOTALS: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lua/totals.lua")));
static STAMPED: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lua/stamped.lua")));

/// The cells of one script call. Redis serves no one else meanwhile, so this is a few milliseconds' worth.
const CALL_WEIGHT: usize = 500;
/// Requests to a cluster that are under way at once.
const IN_FLIGHT: usize = 256;

/// Who is writing.
#[derive(Debug, Serialize)]
pub struct Writer {
    pub generation: Generation,
    /// How many the stream has.
    pub partitions: u32,
    pub epochs: BTreeMap<u32, Epoch>,
    /// Rises with each write of this process, so that a request that was given up on cannot land on a later one.
    pub round: u64,
    pub cluster: bool,
    /// The key that lists the funnels. In a cluster it is on another node, out of the script's reach.
    pub registry: String,
}

/// A public key, its value if it has one, and the stamp that orders its writes.
type Write = (String, Option<String>, String);

impl Writer {
    /// `false` if Redis has lost counts that a change builds on.
    pub async fn apply(&self, redis: &dyn Connection, mut changes: &[Change]) -> Result<bool> {
        let (shared, mut intact) = (serde_json::to_string(self)?, true);
        while !changes.is_empty() {
            let mut weight = 0;
            let fits = |change: &&Change| {
                weight += change.weight();
                weight <= CALL_WEIGHT
            };
            let now;
            (now, changes) = changes.split_at(changes.iter().take_while(fits).count().max(1));
            let calls: Vec<_> =
                now.chunks(if self.cluster { 1 } else { now.len() }).map(|some| call(redis, &shared, some)).collect();
            let (lost, writes): (Vec<bool>, Vec<_>) = futures::future::try_join_all(calls).await?.into_iter().unzip();
            failpoint("publishing");
            write_stamped(redis, writes.concat()).await?;
            intact &= !lost.contains(&true);
        }
        Ok(intact)
    }
}

async fn call(redis: &dyn Connection, shared: &str, changes: &[Change]) -> Result<(bool, Vec<Write>)> {
    let keys: Vec<String> = changes.iter().map(|change| keys::parts(&change.name)).collect();
    let changes = changes.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
    Ok(TOTALS.run(redis, &keys, (shared, changes)).await?)
}

/// Writes the public keys of a cluster one by one, in an order in which `complete_from` never promises too much.
async fn write_stamped(redis: &dyn Connection, writes: Vec<Write>) -> RedisResult<()> {
    let mut last = BTreeMap::new();
    for (key, value, stamp) in writes {
        let write = last.entry(key).or_insert((stamp.clone(), None));
        if stamp >= write.0 {
            *write = (stamp, value);
        }
    }
    for phase in [(true, false), (false, true), (true, true), (false, false)] {
        let due = last.iter().filter(|(key, (_, value))| (keys::is_complete_from(key), value.is_some()) == phase);
        let calls: Vec<_> = due
            .map(|(key, write)| async move { STAMPED.run(redis, &[key.clone(), keys::stamp(key)], write).await })
            .collect();
        stream::iter(calls).buffer_unordered(IN_FLIGHT).try_collect::<()>().await?;
    }
    Ok(())
}

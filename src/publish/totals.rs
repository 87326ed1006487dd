//! Applies changes, which brings the public keys up to date.
//!
//! Where a script may touch any key, `lua/totals.lua` writes the public keys itself. Elsewhere it returns the writes, and
//! `lua/stamped.lua` makes them one by one. Two processes may then hold the totals 5 and 6 for one key. The script gave 6
//! the higher stamp, so 5 is ignored if it arrives second.

use std::{collections::BTreeMap, sync::LazyLock};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use redis::RedisResult;
use serde::Serialize;

use super::{RedisConnection, changes::FunnelChange, connection::LuaScript, keys};
use crate::store::{Epoch, Generation, failpoint};

static TOTALS: LazyLock<LuaScript> = LazyLock::new(|| LuaScript::new(include_str!("lua/totals.lua")));
static STAMPED: LazyLock<LuaScript> = LazyLock::new(|| LuaScript::new(include_str!("lua/stamped.lua")));

/// The cells of one script call. Redis serves no one else meanwhile, so this is a few milliseconds' worth.
const CALL_COST: usize = 500;
/// Stamped writes that are under way at once.
const IN_FLIGHT: usize = 256;

/// Who is writing: what all changes of one call share.
#[derive(Debug, Serialize)]
pub struct TotalsWriter {
    pub generation: Generation,
    /// How many partitions the stream has.
    pub partitions: u32,
    pub epochs: BTreeMap<u32, Epoch>,
    /// Rises with each write of this process, so that a request that was given up on cannot land on a later one.
    pub round: u64,
    /// The script may touch only the funnel's hash.
    pub declared_keys_only: bool,
    /// The key that lists the funnels.
    pub funnel_index: String,
}

struct ScriptReply {
    /// Redis has lost counts that a change builds on.
    found_loss: bool,
    writes: Vec<StampedWrite>,
}

struct StampedWrite {
    key: String,
    /// None deletes the key.
    value: Option<String>,
    stamp: u64,
}

impl TotalsWriter {
    /// `false` if Redis has lost counts that a change builds on.
    pub async fn apply(&self, redis: &dyn RedisConnection, mut changes: &[FunnelChange]) -> Result<bool> {
        let shared = serde_json::to_string(self)?;
        let mut is_intact = true;
        while !changes.is_empty() {
            let (batch, rest) = changes.split_at(batch_length(changes));
            changes = rest;
            let funnels_per_call = if self.declared_keys_only { 1 } else { batch.len() };
            let calls: Vec<_> = batch.chunks(funnels_per_call).map(|some| run_script(redis, &shared, some)).collect();
            let replies = try_join_all(calls).await?;
            failpoint("publishing");
            is_intact &= replies.iter().all(|reply| !reply.found_loss);
            write_stamped(redis, replies.into_iter().flat_map(|reply| reply.writes).collect()).await?;
        }
        Ok(is_intact)
    }
}

/// How many changes fit in [`CALL_COST`]; at least one.
fn batch_length(changes: &[FunnelChange]) -> usize {
    let mut cost = 0;
    for (length, change) in changes.iter().enumerate() {
        cost += change.cost();
        if cost > CALL_COST {
            return length.max(1);
        }
    }
    changes.len()
}

async fn run_script(redis: &dyn RedisConnection, shared: &str, changes: &[FunnelChange]) -> Result<ScriptReply> {
    let keys: Vec<String> = changes.iter().map(|change| keys::parts(&change.name)).collect();
    let changes = changes.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
    let (found_loss, writes): (bool, Vec<_>) = TOTALS.run(redis, &keys, (shared, changes)).await?;
    let writes = writes.into_iter().map(|(key, value, stamp)| StampedWrite { key, value, stamp }).collect();
    Ok(ScriptReply { found_loss, writes })
}

/// The order of stamped writes, in which `complete_from` never promises too much.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum WritePhase {
    DeleteCompleteFrom,
    SetCounts,
    SetCompleteFrom,
    DeleteCounts,
}

impl StampedWrite {
    fn phase(&self) -> WritePhase {
        match (keys::is_complete_from(&self.key), &self.value) {
            (true, None) => WritePhase::DeleteCompleteFrom,
            (false, Some(_)) => WritePhase::SetCounts,
            (true, Some(_)) => WritePhase::SetCompleteFrom,
            (false, None) => WritePhase::DeleteCounts,
        }
    }

    async fn send(self, redis: &dyn RedisConnection) -> RedisResult<()> {
        let stamp_key = keys::stamp(&self.key);
        STAMPED.run(redis, &[self.key, stamp_key], (self.stamp, self.value)).await
    }
}

async fn write_stamped(redis: &dyn RedisConnection, mut writes: Vec<StampedWrite>) -> RedisResult<()> {
    // Of a key's writes only the last is made. The sort is stable, so among equal stamps the script's order holds.
    writes.sort_by_key(|write| write.stamp);
    let last: BTreeMap<String, StampedWrite> = writes.into_iter().map(|write| (write.key.clone(), write)).collect();
    let mut phases: BTreeMap<WritePhase, Vec<_>> = BTreeMap::new();
    for write in last.into_values() {
        phases.entry(write.phase()).or_default().push(write.send(redis));
    }
    for sends in phases.into_values() {
        stream::iter(sends).buffer_unordered(IN_FLIGHT).try_collect::<()>().await?;
    }
    Ok(())
}

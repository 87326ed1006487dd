//! The sorted set of funnels that have keys, by which a deleted one is found, also if no process saw it go.
//!
//! A funnel's score is the last revision of the definitions that had it, plus one. So once revision 7 is indexed, its
//! funnels score 8, and any that scores 7 or less has been deleted.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;

use super::{ActiveFunnels, RedisConnection, changes::FunnelChange, keys::KeyNames, totals::TotalsWriter};

const FUNNELS_PER_COMMAND: usize = 2000;

#[derive(Debug, Default)]
pub struct FunnelIndex {
    /// The revisions whose funnels Redis is known to list.
    revisions: BTreeSet<u64>,
    newest: Arc<ActiveFunnels>,
}

impl FunnelIndex {
    /// Lists one revision's funnels. Call it before any of them is written.
    pub async fn add(
        &mut self,
        redis: &dyn RedisConnection,
        names: &KeyNames,
        active: &Arc<ActiveFunnels>,
    ) -> Result<()> {
        if self.revisions.contains(&active.revision) {
            return Ok(());
        }
        for funnels in active.funnels.chunks(FUNNELS_PER_COMMAND) {
            let mut add = redis::cmd("ZADD");
            add.arg(names.funnel_index()).arg("GT");
            for entry in funnels {
                add.arg(active.revision + 1).arg(names.funnel(&entry.funnel.key));
            }
            redis.query::<()>(&add).await?;
        }
        self.revisions.insert(active.revision);
        if active.revision > self.newest.revision {
            self.newest = Arc::clone(active);
        }
        Ok(())
    }

    /// Removes the keys of the funnels that only revisions before the newest have.
    pub async fn remove_deleted(
        &self,
        redis: &dyn RedisConnection,
        names: &KeyNames,
        writer: &TotalsWriter,
    ) -> Result<()> {
        let revision = self.newest.revision;
        let on_older = |command| redis::cmd(command).arg(names.funnel_index()).arg(0).arg(revision).clone();
        let mut deleted: BTreeSet<String> = redis.query(&on_older("ZRANGEBYSCORE")).await?;
        if deleted.is_empty() {
            return Ok(());
        }
        // After a wipe, a process that lags may have listed a current funnel under its old revision.
        for current in &self.newest.funnels {
            deleted.remove(&names.funnel(&current.funnel.key));
        }
        let deletions: Vec<_> = deleted.into_iter().map(|name| FunnelChange::deletion(name, revision)).collect();
        writer.apply(redis, &deletions).await?;
        // Elsewhere the script has unlisted them.
        if writer.declared_keys_only {
            redis.query::<()>(&on_older("ZREMRANGEBYSCORE")).await?;
        }
        Ok(())
    }
}

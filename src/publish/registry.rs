//! The set of funnels that have keys, by which a deleted one is found, also if no process saw it go.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;

use super::{Connection, Roster, changes::Change, keys::Keys, totals::Writer};

#[derive(Debug, Default)]
pub struct Registry {
    /// The revisions whose funnels Redis is known to list.
    registered: BTreeSet<u64>,
    newest: Arc<Roster>,
}

impl Registry {
    /// Lists a roster's funnels. Call it before any of them is written.
    pub async fn register(&mut self, redis: &dyn Connection, keys: &Keys, roster: &Arc<Roster>) -> Result<()> {
        if self.registered.contains(&roster.revision) {
            return Ok(());
        }
        for some in roster.funnels.chunks(2000) {
            let mut add = redis::cmd("ZADD");
            add.arg(keys.funnels()).arg("GT");
            for activation in some {
                add.arg(roster.revision + 1).arg(keys.funnel(&activation.funnel.key));
            }
            redis.query::<()>(&add).await?;
        }
        self.registered.insert(roster.revision);
        if roster.revision > self.newest.revision {
            self.newest = Arc::clone(roster);
        }
        Ok(())
    }

    /// Removes the funnels that only revisions before the newest registered one have.
    pub async fn sweep(&self, redis: &dyn Connection, keys: &Keys, writer: &Writer) -> Result<()> {
        let revision = self.newest.revision;
        let older = |command| redis::cmd(command).arg(keys.funnels()).arg(0).arg(revision).clone();
        let mut deleted: BTreeSet<String> = redis.query(&older("ZRANGEBYSCORE")).await?;
        if !deleted.is_empty() {
            // After a wipe, a process that lags may have listed a current funnel under its old revision.
            for current in &self.newest.funnels {
                deleted.remove(&keys.funnel(&current.funnel.key));
            }
            let deletions: Vec<_> = deleted.into_iter().map(|name| Change::deletion(name, revision)).collect();
            writer.apply(redis, &deletions).await?;
            if writer.cluster {
                redis.query::<()>(&older("ZREMRANGEBYSCORE")).await?;
            }
        }
        Ok(())
    }
}

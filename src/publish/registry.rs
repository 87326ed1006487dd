//! The set of funnels that have keys, by which a deleted one is found, also if no process saw it go.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{Connection, Roster, changes::Change, keys::Keys, totals::Writer};

#[derive(Debug, Default)]
pub struct Registry {
    /// The revisions whose funnels Redis is known to list.
    registered: BTreeSet<u64>,
}

impl Registry {
    /// Lists a roster's funnels. Call it before any of them is written.
    pub async fn register(&mut self, redis: &dyn Connection, keys: &Keys, roster: &Roster) -> Result<()> {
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
        Ok(())
    }

    /// Removes the funnels that only revisions before the newest registered one have.
    pub async fn sweep(&self, redis: &dyn Connection, keys: &Keys, writer: &Writer) -> Result<()> {
        let Some(&revision) = self.registered.last() else { return Ok(()) };
        let older = |command| redis::cmd(command).arg(keys.funnels()).arg(0).arg(revision).clone();
        let deleted: Vec<String> = redis.query(&older("ZRANGEBYSCORE")).await?;
        if !deleted.is_empty() {
            let deletions: Vec<_> = deleted.into_iter().map(|name| Change::deletion(name, revision)).collect();
            writer.apply(redis, &deletions).await?;
            redis.query::<()>(&older("ZREMRANGEBYSCORE")).await?;
        }
        Ok(())
    }
}

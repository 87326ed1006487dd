//! Who may write under the prefix: which store, and for each partition which epoch from which offset on.

use std::sync::LazyLock;

use anyhow::{Result, bail};
use redis::RedisResult;
use serde::Serialize;
use serde_json::json;

use super::{
    RedisConnection,
    connection::{LuaScript, parse},
    keys::KeyNames,
};
use crate::{
    model::Millis,
    store::{Documents, Epoch, Generation, Refusal, Store},
};

static CLAIM: LazyLock<LuaScript> = LazyLock::new(|| LuaScript::new(include_str!("lua/claim.lua")));

/// Says that a partition's counts are about to be published up to an offset.
#[derive(Debug, Serialize)]
pub struct OffsetClaim {
    pub partition: u32,
    pub epoch: Epoch,
    pub next_offset: i64,
    pub watermark: Option<Millis>,
    /// Grant it even if a higher offset was published, since the log no longer reaches that.
    pub force: bool,
}

/// What Redis answers to claims.
#[derive(Debug)]
pub struct ClaimReply {
    /// For each claim, whether it may be published. If not, a later owner has spoken, or an earlier one got further.
    pub granted: Vec<bool>,
    /// The highest watermark of any partition.
    pub watermark: Option<Millis>,
    /// ChangeSet when some process finds counts missing, and asks all to publish again.
    pub repairs: u64,
    /// How many funnels Redis knows to be published.
    pub indexed_funnels: usize,
}

#[derive(Debug)]
pub struct PrefixMarker {
    names: KeyNames,
    store: Store,
    /// The server and prefix, in words.
    place: String,
    is_checked: bool,
    /// Another generation whose keys this one takes over.
    replacing: Option<Generation>,
}

impl PrefixMarker {
    pub fn new(names: KeyNames, store: Store, server: &str) -> Self {
        let place = format!("the prefix {:?} of Redis at {server}", names.prefix());
        Self { names, store, place, is_checked: false, replacing: None }
    }

    /// Checks, once, that the prefix is ours to write. The store remembers that it is, since a wipe takes the marker.
    pub async fn check_prefix(&mut self, redis: &dyn RedisConnection) -> Result<()> {
        if self.is_checked {
            return Ok(());
        }
        let found: Option<String> = redis.query(redis::cmd("HGET").arg(self.names.marker()).arg("generation")).await?;
        if let Some(found) = &found {
            let found = found.parse()?;
            self.store.check_marker(found, &self.place)?;
            self.replacing = Some(found);
        }
        if !self.is_recorded().await? {
            // Another pod may pass this check and begin to write while we scan.
            if found.is_none()
                && let Some(key) = any_key(redis, self.names.prefix()).await?
                && !self.is_recorded().await?
            {
                bail!(Refusal(format!(
                    "someone else has written under {}, such as the key {key:?}, and the numbers would mix. \
                     Delete those keys, or set another redis.prefix",
                    self.place
                )));
            }
            self.own_prefixes().append(&self.place).await?;
        }
        self.is_checked = true;
        Ok(())
    }

    pub async fn claim(&mut self, redis: &dyn RedisConnection, claims: &[OffsetClaim]) -> Result<ClaimReply> {
        let keys = [self.names.marker(), self.names.funnel_index()];
        let ours = self.store.generation();
        loop {
            let request = json!({"generation": ours, "replacing": self.replacing, "claims": claims}).to_string();
            let (found, granted, watermark, repairs, indexed_funnels): (String, Vec<bool>, _, _, _) =
                CLAIM.run(redis, &keys, request).await?;
            match found.parse()? {
                found if found == ours => return Ok(ClaimReply { granted, watermark, repairs, indexed_funnels }),
                // This store was started over, so its claims are made again as that generation's successor.
                found if self.store.replaces().contains(&found) => self.replacing = Some(found),
                found => bail!(Refusal(format!(
                    "{} has been taken over from a store of generation {found}; this process has {ours}. \
                     Restart it with the --store that the others use, or set another redis.prefix",
                    self.place
                ))),
            }
        }
    }

    pub async fn ask_for_repair(&self, redis: &dyn RedisConnection) -> RedisResult<()> {
        redis.query(redis::cmd("HINCRBY").arg(self.names.marker()).arg("repairs").arg(1)).await
    }

    async fn is_recorded(&self) -> Result<bool> {
        Ok(self.own_prefixes().after::<String>(0).await?.iter().any(|(_, place)| *place == self.place))
    }

    fn own_prefixes(&self) -> Documents {
        self.store.documents("redis-prefixes")
    }
}

async fn any_key(redis: &dyn RedisConnection, prefix: &str) -> RedisResult<Option<String>> {
    for slots in redis.shards().await? {
        let mut cursor = 0;
        loop {
            let mut scan = redis::cmd("SCAN");
            scan.arg(cursor).arg("MATCH").arg(format!("{prefix}:*")).arg("COUNT").arg(10_000);
            let (next, keys): (u64, Vec<Vec<u8>>) = parse(redis.send_to(*slots.start(), scan).await?)?;
            if let Some(key) = keys.first() {
                return Ok(Some(String::from_utf8_lossy(key).into_owned()));
            }
            if next == 0 {
                break;
            }
            cursor = next;
        }
    }
    Ok(None)
}

//! One way to talk to a single server and to a cluster.

use std::{collections::BTreeMap, ops::RangeInclusive};

use async_trait::async_trait;
use redis::{
    Cmd, ErrorKind, FromRedisValue, RedisResult, ServerErrorKind, ToRedisArgs, Value,
    aio::MultiplexedConnection,
    cluster_async::ClusterConnection,
    cluster_routing::{Route, RoutingInfo, SingleNodeRoutingInfo, SlotAddr},
};

const ALL_SLOTS: RangeInclusive<u16> = 0..=16_383;

#[async_trait]
pub trait RedisConnection: Send + Sync {
    async fn send(&self, command: Cmd) -> RedisResult<Value>;

    /// Whether a script may touch only the keys that it declares, all of one slot.
    fn confines_scripts(&self) -> bool {
        false
    }

    /// Some of the slots of each primary.
    async fn shards(&self) -> RedisResult<Vec<RangeInclusive<u16>>> {
        Ok(vec![ALL_SLOTS])
    }

    /// Sends a command that names no key to the primary of a slot.
    async fn send_to(&self, _slot: u16, command: Cmd) -> RedisResult<Value> {
        self.send(command).await
    }
}

impl dyn RedisConnection + '_ {
    pub(super) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        parse(self.send(command.clone()).await?)
    }
}

pub(super) fn parse<T: FromRedisValue>(reply: Value) -> RedisResult<T> {
    Ok(redis::from_redis_value(reply.extract_error()?)?)
}

#[async_trait]
impl RedisConnection for MultiplexedConnection {
    async fn send(&self, command: Cmd) -> RedisResult<Value> {
        command.query_async(&mut self.clone()).await
    }
}

/// A connection to one address, whose server confines scripts as a cluster does.
pub(super) struct StrictConnection(pub MultiplexedConnection);

#[async_trait]
impl RedisConnection for StrictConnection {
    async fn send(&self, command: Cmd) -> RedisResult<Value> {
        self.0.send(command).await
    }

    fn confines_scripts(&self) -> bool {
        true
    }
}

#[async_trait]
impl RedisConnection for ClusterConnection {
    async fn send(&self, command: Cmd) -> RedisResult<Value> {
        command.query_async(&mut self.clone()).await
    }

    fn confines_scripts(&self) -> bool {
        true
    }

    async fn shards(&self) -> RedisResult<Vec<RangeInclusive<u16>>> {
        let ranges: Vec<Vec<Value>> = redis::cmd("CLUSTER").arg("SLOTS").query_async(&mut self.clone()).await?;
        let mut by_primary = BTreeMap::new();
        for range in ranges {
            if let [first, last, Value::Array(primary), ..] = &range[..] {
                let id: Option<String> = primary.get(2).cloned().map(parse).transpose()?;
                by_primary.entry(id).or_insert(parse(first.clone())?..=parse(last.clone())?);
            }
        }
        Ok(by_primary.into_values().collect())
    }

    async fn send_to(&self, slot: u16, command: Cmd) -> RedisResult<Value> {
        let node = SingleNodeRoutingInfo::SpecificNode(Route::new(slot, SlotAddr::Master));
        self.clone().route_command(command, RoutingInfo::SingleNode(node)).await
    }
}

/// A Lua script. It is sent whole only to a server that does not have it, which needs no `SCRIPT` permission.
pub(super) struct LuaScript {
    source: &'static str,
    hash: String,
}

impl LuaScript {
    pub fn new(source: &'static str) -> Self {
        Self { source, hash: redis::Script::new(source).get_hash().to_owned() }
    }

    pub async fn run<T: FromRedisValue>(
        &self,
        redis: &dyn RedisConnection,
        keys: &[String],
        arguments: impl ToRedisArgs,
    ) -> RedisResult<T> {
        let call = |name, script: &str| {
            let mut command = redis::cmd(name);
            command.arg(script).arg(keys.len()).arg(keys).arg(&arguments);
            command
        };
        match redis.send(call("EVALSHA", &self.hash)).await.and_then(parse) {
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                parse(redis.send(call("EVAL", self.source)).await?)
            }
            outcome => outcome,
        }
    }
}

//! What a server lets scripts do. A probe writes nothing.

use redis::{Cmd, RedisResult};

use super::connection::RedisConnection;
use super::keys::{self, KeyNames};

/// Whether a script may touch any key. Dragonfly allows only declared keys, and sharded Redis Enterprise only those of
/// one slot, though both are reached as a single server.
pub async fn allows_any_key(redis: &dyn RedisConnection, names: &KeyNames) -> RedisResult<bool> {
    // First a script that every server allows, so that a server which is still loading is not taken for a strict one.
    redis.query::<()>(&read_keys(&[names.marker()], &[])).await?;
    match redis.query::<()>(&read_keys(&[names.marker(), names.probe(0)], &[names.probe(1)])).await {
        Ok(()) => Ok(true),
        Err(refusal) if refusal.code().is_some() => Ok(false),
        Err(error) => Err(error),
    }
}

/// Fails if scripts may not reach the keys that publishing writes on this connection.
pub async fn check_access(redis: &dyn RedisConnection, names: &KeyNames) -> RedisResult<()> {
    redis.query::<()>(&read_keys(&[names.marker()], &[])).await?;
    if redis.confines_scripts() {
        let key = names.probe(0);
        redis.query::<()>(&read_keys(&[keys::stamp(&key), key], &[])).await?;
    }
    Ok(())
}

fn read_keys(declared: &[String], undeclared: &[String]) -> Cmd {
    let mut eval = redis::cmd("EVAL");
    eval.arg("for _, key in ipairs(ARGV) do redis.call('EXISTS', key) end");
    eval.arg(declared.len()).arg(declared).arg(declared).arg(undeclared);
    eval
}

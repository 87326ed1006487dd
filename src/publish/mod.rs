//! Keeps Redis a copy of the per-step, per-date counts. `docs/redis.md` describes the keys and the protocol.
//!
//! [`Publisher`] is the handle. Its `publish_loop` asks the `schedule` when a round is due, and [`RedisSync`] runs the round:
//! it tells the `marker` how far each partition is about to be published, turns the partitions' counts into `changes`,
//! and has `totals` apply those.

mod changes;
mod connection;
mod funnel_index;
mod heartbeat;
mod keys;
mod marker;
mod metrics;
mod probe;
mod publish_loop;
mod publisher;
mod redis_sync;
mod schedule;
mod server;
mod settings;
mod source;
mod totals;

pub use connection::RedisConnection;
pub use publisher::{Publisher, check};
pub use redis_sync::RedisSync;
pub use settings::Settings;
pub use source::{ActiveFunnel, ActiveFunnels, CountSource, CountUpdate, DayCounts, ReadPosition, StepCount};

//! Keeps Redis a copy of the per-step, per-date counts. `docs/redis.md` describes the keys and the protocol.
//!
//! [`Publisher`] is the handle. Its `publish_loop` asks the `schedule` when a round is due, and [`Copier`] runs the round:
//! it tells the `marker` how far each partition is about to be published, turns the partitions' counts into `changes`,
//! and has `totals` apply those.

mod changes;
mod connection;
mod copier;
mod funnel_index;
mod heartbeat;
mod keys;
mod marker;
mod metrics;
mod probe;
mod publish_loop;
mod publisher;
mod schedule;
mod server;
mod settings;
mod source;
mod totals;

pub use connection::Connection;
pub use copier::Copier;
pub use publisher::{Publisher, check};
pub use settings::Settings;
pub use source::{Activation, Cell, Count, Position, Roster, Source, Update};

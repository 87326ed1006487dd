//! Keeps Redis a copy of the per-step, per-date counts. `docs/redis.md` describes the keys and the protocol.

mod changes;
mod connection;
mod copier;
mod heartbeat;
mod keys;
mod marker;
mod metrics;
mod pace;
mod publisher;
mod registry;
mod server;
mod settings;
mod source;
mod totals;

pub use connection::Connection;
pub use copier::Copier;
pub use publisher::{Publisher, check};
pub use settings::Settings;
pub use source::{Activation, Cell, Count, Position, Roster, Source, Update};

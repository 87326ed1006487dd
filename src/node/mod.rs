//! The running process: it owns partitions, feeds them, checkpoints them, and answers for all of them.
//!
//! Its shared state has three parts: the [`process::Process`] itself, the [`pipeline::Pipeline`] that events go through,
//! and the [`cluster::Cluster`] of all processes that share the store.

mod assignments;
mod backfills;
mod blocking;
mod cluster;
mod erase;
mod error;
mod group;
mod handle;
mod host;
mod maintenance;
mod metrics;
mod ownership;
mod pipeline;
mod process;
mod query;
mod settings;
mod start;
mod task;
mod topics;
mod workers;

pub use cluster::{PEER_PATH, Status};
pub use error::Error;
pub use handle::Node;
pub use ownership::{Host, Wait, keep_partition};
pub use settings::Settings;
pub use start::{DataLossFlags, Setup};
pub use task::{Backfill, NewInputs, Outbox, Rejected, Steps, Task, WorkerTools};
pub use topics::check_exchange;
pub use workers::EventSource;

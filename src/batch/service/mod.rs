//! The batch path of a running process: jobs over stored events, and their results.
//!
//! [`Service`] takes the questions. Each becomes a `JobSpec`, whose id is the same for identical questions. The `JobCache`
//! has a `JobSlot` for that id, the `JobRunner` fills it, and the `JobStore` shows it to the other processes.

mod cache;
mod error;
mod job;
mod job_store;
mod metrics;
mod nightly;
mod questions;
mod runner;
mod settings;
mod slot;
mod spec;

pub use error::Error;
pub use job::{Job, JobStatus};
pub use nightly::NightlySchedule;
pub use questions::{Reply, Service};
pub use runner::ServiceSetup;
pub use settings::Settings;
pub use spec::Known;

//! One partition, for as long as this process owns it: its state behind a lock, where it stands, and what it sends.

mod backfill;
mod gauges;
mod handle;
mod lag;
mod outbox;
mod redis;
mod rejections;
mod report;
mod steps;

pub use backfill::Backfill;
pub use handle::{NewInputs, Task};
pub use outbox::Outbox;
pub use rejections::{RECENT, Rejected};
pub use report::PartitionReport;
pub use steps::{Steps, WorkerTools};

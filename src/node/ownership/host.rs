//! What owning a partition needs of the process around it. The simulation plays that part too.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::live::Progress;
use crate::model::Millis;
use crate::node::task::{Outbox, Task};
use crate::store::{Lease, Store};

/// Every pause that an owner makes.
#[derive(Clone, Copy)]
pub enum Wait<'a> {
    /// Before the partition is taken anew.
    Retry(Duration),
    /// Until the task's next checkpoint is due.
    Checkpoint(&'a Task),
    /// As long as a checkpoint waits for what was sent before it.
    Deliveries,
}

#[expect(async_fn_in_trait, reason = "each caller knows whether its own host's futures are Send")]
pub trait Host {
    fn store(&self) -> &Store;

    /// Where other processes reach this one.
    fn address(&self) -> &str;

    /// A partition's folder on the local disk.
    fn directory(&self, partition: u32) -> PathBuf;

    fn outbox(&self) -> &Arc<Outbox>;

    /// Opens the state that has been restored under `directory`, with [`Task::open`].
    async fn open(&self, partition: u32, lease: &Lease, directory: &Path) -> Result<Task>;

    /// From now on the task is read, published and asked.
    fn attach(&self, task: &Arc<Task>);

    /// `is_released` if the task was let go in good order.
    async fn detach(&self, task: &Task, is_released: bool);

    async fn wait(&self, wait: Wait<'_>);

    /// The stream's clock, if it can be had in a moment.
    async fn stream_clock(&self) -> Option<Millis>;

    /// Makes durable what else must be, before a checkpoint passes the events that it came from.
    async fn before_commit(&self);

    fn after_commit(&self, progress: &Progress);
}

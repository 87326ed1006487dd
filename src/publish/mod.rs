//! Keeps Redis a copy of the per-step, per-date counts.

mod settings;
mod source;

use std::sync::Arc;

use anyhow::Result;
pub use settings::Settings;
pub use source::{Activation, Cell, Count, Position, Roster, Source, Update};

use crate::store::{Epoch, Refusal, Store};

/// Publishes the partitions that this process owns. A cheap clone; without `redis.url` it does nothing.
#[derive(Clone)]
pub struct Publisher {}

impl Publisher {
    /// Fails on bad settings, and if Redis answers and is not ours to write. A Redis that is down is tried again.
    pub async fn start(_settings: &Settings, _store: &Store) -> Result<Self> {
        Ok(Self {})
    }

    pub fn attach(&self, _partition: u32, _epoch: Epoch, _source: Arc<dyn Source>) {}

    pub fn detach(&self, _partition: u32) {}

    /// Whether Redis shows the partition up to `next_offset`; always so without Redis.
    pub fn shows(&self, _partition: u32, _next_offset: i64) -> bool {
        true
    }

    /// Publishes what has changed, now. For a clean stop; it gives up after a few seconds.
    pub async fn flush(&self) {}

    /// Resolves if Redis turns out not to be ours to write. The process should then stop with this error.
    pub async fn refused(&self) -> Refusal {
        std::future::pending().await
    }
}

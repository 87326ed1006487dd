//! The `[batch]` section.

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use jiff::civil::Time;
use serde::{Deserialize, Serialize};

use crate::model::{Calendar, Duration, TimeRange};

/// The jobs that answer from stored events.
#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// How long a caller waits for an answer before it is given the job to poll.
    pub patience: Duration,
    /// The jobs that a process runs at once.
    pub concurrency: usize,
    /// The jobs that may wait their turn in a process. Further ones are refused.
    pub queue: usize,
    /// What one job keeps of the events in memory. The rest goes to the state directory. Its answer may take as much
    /// again, and so may the results that a process keeps.
    #[schema(value_type = String)]
    pub memory: ByteSize,
    /// When the nightly run starts, in UTC.
    #[schema(value_type = String)]
    pub nightly_at: Time,
    /// The ranges for which the nightly run works out every saved funnel, with `complete_only`.
    pub warm_ranges: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            patience: Duration(2000),
            concurrency: 2,
            queue: 64,
            memory: ByteSize::mib(512),
            nightly_at: Time::constant(3, 0, 0, 0),
            warm_ranges: vec!["7d".to_owned(), "30d".to_owned()],
        }
    }
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        ensure!((1..=1024).contains(&self.concurrency), "batch.concurrency must be from 1 to 1024");
        ensure!(self.memory >= ByteSize::mib(1), "batch.memory must be at least 1 MiB, and is {}", self.memory);
        for range in &self.warm_ranges {
            TimeRange::Shorthand(range.clone()).bounds(&Calendar::UTC, 0).context("batch.warm_ranges")?;
        }
        Ok(())
    }
}

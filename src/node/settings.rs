//! The `[live]` section.

use std::path::PathBuf;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::model::{DAY, Duration, Invalid};

/// The live path, and the process that runs it.
#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// A file or folder of funnel definitions. It is watched for changes.
    #[schema(value_type = Option<String>)]
    pub funnels: Option<PathBuf>,
    /// Files of events to read and follow, in place of Kafka. `--events` sets this.
    pub files: Vec<String>,
    /// This process's own folder. With a store elsewhere, it is only a cache.
    #[schema(value_type = String)]
    pub state_dir: PathBuf,
    /// How far behind the stream's clock the live path reaches.
    pub retention: Duration,
    /// How often each partition commits a checkpoint. A restart replays at most this much.
    pub checkpoint_interval: Duration,
    /// Memory for caches, RocksDB and fetched records together. Allow the process one and a half times this.
    #[schema(value_type = String)]
    pub memory_budget: ByteSize,
    /// Threads that read partitions. If left out, one for each core.
    pub workers: Option<usize>,
    /// Where other processes reach this one's API, as `host:port`. If left out, the address that it listens on, with
    /// the machine's name in place of `0.0.0.0`.
    pub advertise: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            funnels: None,
            files: Vec::new(),
            state_dir: "funneld-state".into(),
            retention: Duration(35 * DAY),
            checkpoint_interval: Duration(30_000),
            memory_budget: ByteSize::gib(1),
            workers: None,
            advertise: None,
        }
    }
}

impl Settings {
    pub(super) fn worker_count(&self) -> usize {
        self.workers.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from))
    }

    pub fn check(&self) -> Result<(), Invalid> {
        let rules = [
            ("retention", (2 * DAY..=1000 * DAY).contains(&self.retention.0), "must be from 2d to 1000d"),
            ("checkpoint_interval", self.checkpoint_interval.0 >= 100, "must be at least 100ms"),
            ("memory_budget", self.memory_budget >= ByteSize::mib(1), "must be at least 1MiB"),
            ("workers", self.workers != Some(0), "must be at least 1"),
        ];
        let broken = rules.into_iter().find(|(_, holds, _)| !holds);
        broken.map_or(Ok(()), |(key, _, rule)| Err(Invalid::new(key, rule).within("live")))
    }
}

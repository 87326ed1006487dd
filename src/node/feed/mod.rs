//! Where a worker's records come from.

mod files;
mod kafka;
mod memory;

use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::Receiver;

use super::context::Context;
use super::intake::Intake;
use crate::live::Progress;

/// How long a poll waits for records.
const PATIENCE: Duration = Duration::from_millis(100);

pub enum Input {
    Kafka(crate::kafka::Settings),
    /// Files to read and follow, as one partition.
    Files(Vec<String>),
    /// JSON events from this process, as one partition. They cannot be read again after a restart.
    Memory(Receiver<Vec<u8>>),
}

pub(super) trait Feed: Send {
    /// Begins to read a partition where `progress` ends.
    fn start(&mut self, partition: u32, progress: &Progress) -> Result<()>;

    fn stop(&mut self, partition: u32);

    /// Gives `intake` the records that are at hand, waiting a moment if there are none.
    fn poll(&mut self, intake: &mut Intake<'_>);
}

impl Input {
    /// One for each worker.
    pub(super) fn feeds(&self, context: &Context) -> Result<Vec<Box<dyn Feed>>> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let workers = context.settings.workers.unwrap_or(cores).min(context.store.partitions() as usize);
        match self {
            Self::Kafka(settings) => (0..workers).map(|_| kafka::Topic::boxed(settings, context, workers)).collect(),
            Self::Files(paths) => Ok(vec![Box::new(files::Files::new(paths.clone(), context.events.clone()))]),
            Self::Memory(events) => Ok(vec![Box::new(memory::Memory::new(events.clone()))]),
        }
    }
}

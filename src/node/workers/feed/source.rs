//! Choosing a feed.

use anyhow::Result;
use crossbeam_channel::Receiver;

use super::files::FileFeed;
use super::interface::Feed;
use super::memory::MemoryFeed;
use crate::decode;
use crate::kafka::{self, Fetcher};

pub enum EventSource {
    Kafka(Box<kafka::Settings>),
    /// Files to read and follow, as one partition.
    Files(Vec<String>),
    /// JSON events from this process, as one partition. They cannot be read again after a restart.
    Memory(Receiver<Vec<u8>>),
}

impl EventSource {
    /// One worker's feed, which may hold about `memory` bytes of fetched records.
    pub(in crate::node::workers) fn feed(&self, events: &decode::Settings, memory: usize) -> Result<Box<dyn Feed>> {
        Ok(match self {
            Self::Kafka(settings) => Box::new(Fetcher::new(settings, memory, events.registry.url.is_some())?),
            Self::Files(paths) => Box::new(FileFeed::new(paths.clone(), events.clone())),
            Self::Memory(events) => Box::new(MemoryFeed::new(events.clone())),
        })
    }
}

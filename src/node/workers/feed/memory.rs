//! Records from another thread of this process.

use std::time::Instant;

use anyhow::Result;
use crossbeam_channel::Receiver;

use super::interface::{Feed, POLL_TIMEOUT};
use crate::decode::Record;
use crate::live::{InputProgress, RecordOffset};
use crate::node::workers::processor::{InputId, MAX_RUN, RecordProcessor};

pub struct MemoryFeed {
    events: Receiver<Vec<u8>>,
    /// The input and its next offset; `None` while stopped.
    reading: Option<(InputId, i64)>,
}

impl MemoryFeed {
    pub fn new(events: Receiver<Vec<u8>>) -> Self {
        Self { events, reading: None }
    }
}

impl Feed for MemoryFeed {
    fn start(&mut self, id: InputId, progress: &InputProgress, _: &[u8]) -> Result<()> {
        self.reading = Some((id, progress.next_offset));
        Ok(())
    }

    fn stop(&mut self, _: InputId) {
        self.reading = None;
    }

    fn poll(&mut self, processor: &mut RecordProcessor<'_>) {
        if self.reading.is_none() || self.events.is_empty() {
            std::thread::sleep(POLL_TIMEOUT);
        }
        let Some((id, next_offset)) = &mut self.reading else { return };
        for event in self.events.try_iter().take(MAX_RUN as usize) {
            processor.record(*id, RecordOffset { offset: *next_offset, leader_epoch: None }, Record::new(&event));
            *next_offset += 1;
        }
        if let Some(task) = processor.task(*id).filter(|_| self.events.is_empty()) {
            task.saw_end("", 0, *next_offset, Some(Instant::now()));
            task.confirm_inputs(Instant::now());
        }
    }
}

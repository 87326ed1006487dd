//! Records from another thread of this process.

use anyhow::Result;
use crossbeam_channel::Receiver;

use super::{Feed, PATIENCE};
use crate::decode::Record;
use crate::live::Progress;
use crate::node::intake::{Intake, MAX_RUN};

pub struct Memory {
    events: Receiver<Vec<u8>>,
    /// `None` while stopped.
    next_offset: Option<i64>,
}

impl Memory {
    pub fn new(events: Receiver<Vec<u8>>) -> Self {
        Self { events, next_offset: None }
    }
}

impl Feed for Memory {
    fn start(&mut self, _: u32, progress: &Progress) -> Result<()> {
        self.next_offset = Some(progress.next_offset);
        Ok(())
    }

    fn stop(&mut self, _: u32) {
        self.next_offset = None;
    }

    fn poll(&mut self, intake: &mut Intake<'_>) {
        if self.next_offset.is_none() || self.events.is_empty() {
            std::thread::sleep(PATIENCE);
        }
        let Some(next_offset) = &mut self.next_offset else { return };
        for event in self.events.try_iter().take(MAX_RUN as usize) {
            intake.record(0, *next_offset, None, Record::new(&event));
            *next_offset += 1;
        }
        if self.events.is_empty() {
            intake.task(0).inspect(|task| task.saw_end(*next_offset, std::time::Instant::now()));
        }
    }
}

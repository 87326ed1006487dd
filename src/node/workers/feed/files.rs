//! Records from files, which are followed as they grow. A row's number is its offset.

use std::time::Instant;

use anyhow::{Result, anyhow};

use super::interface::{Feed, POLL_TIMEOUT};
use crate::decode;
use crate::files::Follower;
use crate::live::{Hold, Input, InputProgress, RecordOffset};
use crate::node::workers::processor::{InputId, MAX_RUN, RecordProcessor};
use crate::store::Refusal;

pub struct FileFeed {
    paths: Vec<String>,
    settings: decode::Settings,
    reading: Option<(InputId, Follower)>,
    next_offset: i64,
}

impl FileFeed {
    pub fn new(paths: Vec<String>, settings: decode::Settings) -> Self {
        Self { paths, settings, reading: None, next_offset: 0 }
    }
}

impl Feed for FileFeed {
    fn start(&mut self, id: InputId, progress: &InputProgress, cursor: &[u8]) -> Result<()> {
        let follower = Follower::open(&self.paths, &self.settings, Some(cursor).filter(|cursor| !cursor.is_empty()));
        self.reading = Some((id, follower.map_err(|error| Refusal(format!("{error:#}")))?));
        self.next_offset = progress.next_offset;
        Ok(())
    }

    fn stop(&mut self, _: InputId) {
        self.reading = None;
    }

    fn poll(&mut self, processor: &mut RecordProcessor<'_>) {
        let Some((id, follower)) = &mut self.reading else { return std::thread::sleep(POLL_TIMEOUT) };
        let Some(task) = processor.task(*id) else { return };
        // The rows and the cursor after them make one run, so that no checkpoint comes between them.
        let read = follower.read(MAX_RUN as usize - 1, |record| {
            processor.record(*id, RecordOffset { offset: self.next_offset, leader_epoch: None }, record);
            self.next_offset += 1;
        });
        match (read, processor.hold(*id)) {
            // In both cases the cursor has moved past records that the state lacks.
            (Err(error), _) => task.fail(error),
            (_, Some(Hold::Unavailable(reason))) => task.fail(anyhow!("{reason}")),
            (Ok(0), _) => {
                task.saw_end("", 0, self.next_offset, Some(Instant::now()));
                task.confirm_inputs(Instant::now());
                std::thread::sleep(POLL_TIMEOUT);
            }
            (Ok(_), _) => {
                processor.step(*id, Input::Cursor(follower.cursor()));
                // Until a read comes back empty, there is at least one more row.
                task.saw_end("", 0, self.next_offset + 1, None);
            }
        }
    }
}

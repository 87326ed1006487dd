//! Records from topics.

use anyhow::{Result, anyhow};

use super::interface::{Feed, POLL_TIMEOUT};
use crate::kafka::{Fetched, Fetcher};
use crate::live::{Input, InputProgress, RecordOffset};
use crate::node::workers::processor::{InputId, RecordProcessor};

impl Feed for Fetcher<InputId> {
    fn start(&mut self, id: InputId, progress: &InputProgress, _: &[u8]) -> Result<()> {
        // The last record is fetched again, to see that the log still has it.
        let offset = progress.last_record.map_or(progress.next_offset, |last| last.offset);
        Fetcher::start(self, id, &progress.topic, progress.partition, offset)
    }

    fn stop(&mut self, id: InputId) {
        Fetcher::stop(self, id);
    }

    fn poll(&mut self, processor: &mut RecordProcessor<'_>) {
        Fetcher::poll(self, POLL_TIMEOUT, |id, fetched| match fetched {
            Fetched::Record { offset, leader_epoch, record } => {
                processor.record(id, RecordOffset { offset, leader_epoch: Some(leader_epoch) }, record);
            }
            Fetched::End(offset) => processor.step(id, Input::End { input: id.input, offset }),
            Fetched::Unreadable(reason) => {
                processor.step(id, Input::Unreadable { input: id.input, reason: format!("Kafka: {reason}") });
            }
            // Taking the partition anew compares its checkpoint with the log, and says what is missing.
            Fetched::OutOfRange => {
                if let Some(task) = processor.task(id) {
                    task.fail(anyhow!("Kafka does not have the next offset"));
                }
            }
        });
    }
}

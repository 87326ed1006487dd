//! Records from a topic.

use anyhow::{Result, anyhow};

use super::{Feed, PATIENCE};
use crate::kafka::{self, Delivery, Fetcher};
use crate::live::Progress;
use crate::node::{context::Context, intake::Intake};

pub struct Topic(Fetcher);

impl Topic {
    pub fn boxed(settings: &kafka::Settings, context: &Context, workers: usize) -> Result<Box<dyn Feed>> {
        let has_registry = context.events.registry.url.is_some();
        Ok(Box::new(Self(Fetcher::new(settings, context.budget.fetched_bytes() / workers, has_registry)?)))
    }
}

impl Feed for Topic {
    fn start(&mut self, partition: u32, progress: &Progress) -> Result<()> {
        // The last record is fetched again, to see that the log still has it.
        self.0.start(partition, progress.last_record.map_or(progress.next_offset, |(offset, _)| offset))
    }

    fn stop(&mut self, partition: u32) {
        self.0.stop(partition);
    }

    fn poll(&mut self, intake: &mut Intake<'_>) {
        self.0.poll(PATIENCE, |partition, delivery| match delivery {
            Delivery::Record(place, record) => intake.record(partition, place.offset, Some(place.leader_epoch), record),
            Delivery::Unreadable(reason) => intake.hold_up(partition, format!("Kafka: {reason}")),
            Delivery::End(offset) => intake.reached(partition, offset),
            // Taking the partition anew compares its checkpoint with the log, and says what is missing.
            Delivery::OutOfRange => {
                intake.task(partition).inspect(|task| task.fail(anyhow!("Kafka does not have the next offset")));
            }
        });
    }
}

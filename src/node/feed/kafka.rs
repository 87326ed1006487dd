//! Records from a topic.

use anyhow::{Result, anyhow};

use super::{Feed, PATIENCE};
use crate::kafka::{self, Delivery, Fetcher};
use crate::live::Progress;
use crate::node::{context::Context, intake::Intake};
use crate::store::Refusal;

pub struct Topic(Fetcher);

impl Topic {
    pub fn boxed(settings: &kafka::Settings, context: &Context, workers: usize) -> Result<Box<dyn Feed>> {
        let has_registry = context.events.registry.url.is_some();
        Ok(Box::new(Self(Fetcher::new(settings, context.budget.fetched_bytes() / workers, has_registry)?)))
    }
}

impl Feed for Topic {
    fn start(&mut self, partition: u32, progress: &Progress) -> Result<()> {
        self.0.start(partition, progress.next_offset)
    }

    fn stop(&mut self, partition: u32) {
        self.0.stop(partition);
    }

    fn poll(&mut self, intake: &mut Intake<'_>) {
        self.0.poll(PATIENCE, |partition, delivery| match delivery {
            Delivery::Record(offset, record) => intake.record(partition, offset, record),
            Delivery::End(offset) => intake.reached(partition, offset),
            // Taking the partition anew compares its checkpoint with the log, and says what is missing.
            Delivery::OutOfRange => {
                intake.task(partition).inspect(|task| task.fail(anyhow!("Kafka does not have the next offset")));
            }
        });
    }
}

/// Refuses to go on from an offset that the log does not have.
pub fn check_range(partition: u32, next_offset: i64, start: i64, end: i64) -> Result<(), Refusal> {
    let way_out = "Count anew from what the log still holds with `funneld restore --empty`";
    if next_offset < start {
        let gone = format!("{} records are gone", start - next_offset);
        return Err(Refusal(format!(
            "partition {partition} needs offset {next_offset}, but Kafka now starts at {start}: {gone}. {way_out}"
        )));
    }
    if next_offset > end {
        return Err(Refusal(format!(
            "partition {partition} was counted up to offset {next_offset}, but Kafka now ends at {end}: the log was cut \
             back. Go back to an earlier checkpoint with `funneld restore`. Or: {way_out}"
        )));
    }
    Ok(())
}

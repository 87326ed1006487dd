//! The process's member of the consumer group. It places partitions and fetches nothing; it is no fence.

use std::time::Duration;

use anyhow::{Result, bail};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::Settings;
use super::client::{Errors, TIMEOUT, create};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Assignment {
    Gained(Vec<u32>),
    /// The group waits for the handler to return before it gives these to another process.
    Revoked(Vec<u32>),
}

struct Handler {
    errors: Errors,
    on_assignment: Box<dyn Fn(Assignment) + Send + Sync>,
}

impl ClientContext for Handler {
    fn error(&self, _: KafkaError, reason: &str) {
        self.errors.report(reason);
    }
}

impl ConsumerContext for Handler {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let partitions = list.elements().iter().map(|element| element.partition() as u32).collect();
        // The group remembers what it gave; an empty list answers it without starting a fetch.
        let answered = if kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            (self.on_assignment)(Assignment::Gained(partitions));
            consumer.incremental_assign(&TopicPartitionList::new())
        } else {
            (self.on_assignment)(Assignment::Revoked(partitions));
            consumer.incremental_unassign(&TopicPartitionList::new())
        };
        answered.unwrap_or_else(|error| self.errors.report(&error.to_string()));
    }
}

pub struct Member {
    consumer: BaseConsumer<Handler>,
    topic: String,
}

impl Member {
    /// `on_assignment` is called from [`Self::poll`], and when the member is dropped.
    pub fn new(settings: &Settings, on_assignment: impl Fn(Assignment) + Send + Sync + 'static) -> Result<Self> {
        // A process that comes back under its own name is worth waiting for.
        let session = if settings.instance_id.is_some() { "30000" } else { "10000" };
        let defaults = [("session.timeout.ms", session), ("heartbeat.interval.ms", "1000")];
        let mut fixed = vec![("group.id", settings.group.as_str())];
        fixed.extend(settings.instance_id.as_deref().map(|id| ("group.instance.id", id)));
        let handler = Handler { errors: Errors::default(), on_assignment: Box::new(on_assignment) };
        Ok(Self { consumer: create(settings, &defaults, &fixed, handler)?, topic: settings.topic().to_owned() })
    }

    /// The texts that the group's offsets were committed with.
    pub fn markers(&self, partitions: u32) -> Result<Vec<String>> {
        let mut list = TopicPartitionList::new();
        list.add_partition_range(&self.topic, 0, partitions as i32 - 1);
        let committed = self.consumer.committed_offsets(list, TIMEOUT)?;
        let elements = committed.elements();
        elements.iter().try_for_each(|element| element.error())?;
        let with_offset = elements.iter().filter(|element| matches!(element.offset(), Offset::Offset(_)));
        Ok(with_offset.map(|element| element.metadata().to_owned()).collect())
    }

    pub fn join(&self) -> Result<()> {
        Ok(self.consumer.subscribe(&[&self.topic])?)
    }

    /// Fails if this member can never be in the group again, as when another process has taken its instance id.
    pub fn poll(&self, timeout: Duration) -> Result<()> {
        if let Some(Err(error)) = self.consumer.poll(timeout) {
            self.consumer.context().errors.report(&error.to_string());
        }
        if let Some((_, reason)) = self.consumer.client().fatal_error() {
            bail!("Kafka has shut this process out of the consumer group: {reason}");
        }
        Ok(())
    }

    /// For outside tools that watch lag. Recovery never reads the offset.
    pub fn commit(&self, partition: u32, next_offset: i64, marker: &str) -> Result<()> {
        let mut list = TopicPartitionList::new();
        let mut element = list.add_partition(&self.topic, partition as i32);
        element.set_offset(Offset::Offset(next_offset))?;
        element.set_metadata(marker);
        Ok(self.consumer.commit(&list, CommitMode::Async)?)
    }
}

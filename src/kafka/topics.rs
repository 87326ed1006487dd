//! Questions about topics, and making one. Every call blocks, for a few seconds at most.

use std::ffi::{CStr, CString};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::bindings as sys;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};

use super::client::{Errors, TIMEOUT, create};
use super::settings::{Settings, Start};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TopicDescription {
    /// Changes when the topic is re-created. Empty if the broker tells none.
    pub id: String,
    pub partitions: u32,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot read topic {0}: Kafka has no such topic")]
pub struct UnknownTopic(String);

pub struct Topics {
    client: Arc<BaseConsumer<Errors>>,
    settings: Settings,
}

impl Topics {
    pub fn new(settings: &Settings) -> Result<Self> {
        // A log's end must include open transactions, or one that hangs would look like no lag.
        let client = create(settings, &[], &[("isolation.level", "read_uncommitted")], Errors::default())?;
        Ok(Self { client, settings: settings.clone() })
    }

    pub fn describe(&self, topic: &str) -> Result<TopicDescription> {
        Ok(TopicDescription { partitions: self.partitions(topic)?, id: self.id(topic)? })
    }

    pub fn partitions(&self, topic: &str) -> Result<u32> {
        let metadata = self.client.fetch_metadata(Some(topic), TIMEOUT).map_err(|error| self.explain(error))?;
        let Some(found) = metadata.topics().first() else { bail!("Kafka says nothing of topic {topic}") };
        match found.error().map(RDKafkaErrorCode::from) {
            None => Ok(found.partitions().len() as u32),
            Some(RDKafkaErrorCode::UnknownTopicOrPartition) => bail!(UnknownTopic(topic.to_owned())),
            Some(code) => bail!("cannot read topic {topic}: {code}"),
        }
    }

    /// Where one partition has that position.
    pub fn offset(&self, topic: &str, partition: u32, position: Start) -> Result<i64> {
        self.offsets(&[(topic, partition)], position)?.remove(0)
    }

    /// Where each partition has that position. One that has no leader fails alone.
    pub fn offsets(&self, partitions: &[(&str, u32)], position: Start) -> Result<Vec<Result<i64>>> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let query = match position {
            Start::Earliest => Offset::Beginning,
            Start::Latest => Offset::End,
            Start::At(time) => Offset::Offset(time.max(0)),
        };
        let mut list = TopicPartitionList::new();
        for &(topic, partition) in partitions {
            list.add_partition_offset(topic, partition as i32, query)?;
        }
        let found = self.client.offsets_for_times(list, TIMEOUT).map_err(|error| self.explain(error))?;
        let offset = |&(topic, partition): &(&str, u32)| {
            let missing = || format!("Kafka gave no offset for partition {partition} of topic {topic}");
            let element = found.find_partition(topic, partition as i32).with_context(missing)?;
            element.error().with_context(missing)?;
            match element.offset() {
                Offset::Offset(offset) => Ok(offset),
                // No record is that new.
                _ if matches!(position, Start::At(_)) => self.offset(topic, partition, Start::Latest),
                _ => bail!(missing()),
            }
        };
        Ok(partitions.iter().map(offset).collect())
    }

    /// Creates a topic with the brokers' usual replication, unless it exists. A `dry_run` only asks whether it could.
    pub fn create(&self, topic: &str, partitions: u32, config: &[(&str, &str)], dry_run: bool) -> Result<()> {
        let admin: Arc<AdminClient<Errors>> = create(&self.settings, &[], &[], Errors::default())?;
        let new = NewTopic {
            config: config.to_vec(),
            ..NewTopic::new(topic, partitions as i32, TopicReplication::Fixed(-1))
        };
        let options = AdminOptions::new()
            .request_timeout(Some(2 * TIMEOUT))
            .operation_timeout(Some(TIMEOUT))
            .validate_only(dry_run);
        match futures::executor::block_on(admin.create_topics([&new], &options))?.pop() {
            Some(Ok(_) | Err((_, RDKafkaErrorCode::TopicAlreadyExists))) => Ok(()),
            Some(Err((_, code))) => bail!("Kafka refused to create topic {topic}: {code}"),
            None => bail!("Kafka did not say whether it created topic {topic}"),
        }
    }

    fn explain(&self, error: rdkafka::error::KafkaError) -> anyhow::Error {
        while self.client.poll(Duration::ZERO).is_some() {}
        let reason = self.client.context().last().unwrap_or_else(|| error.to_string());
        anyhow!("Kafka at {} does not answer: {reason}", self.settings.brokers.as_deref().unwrap_or_default())
    }

    /// Only the raw bindings tell a topic's id.
    fn id(&self, topic: &str) -> Result<String> {
        let name = CString::new(topic)?;
        let client = self.client.client().native_ptr();
        // SAFETY: each pointer is checked or comes from a call that cannot fail, and is freed once, after its last use.
        unsafe {
            let topics = sys::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1);
            let queue = sys::rd_kafka_queue_new(client);
            sys::rd_kafka_DescribeTopics(client, topics, std::ptr::null(), queue);
            let event = sys::rd_kafka_queue_poll(queue, TIMEOUT.as_millis() as i32);
            let mut id = None;
            if !event.is_null()
                && sys::rd_kafka_event_error(event) == sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR
            {
                let mut count = 0;
                let found = sys::rd_kafka_DescribeTopics_result_topics(
                    sys::rd_kafka_event_DescribeTopics_result(event),
                    &mut count,
                );
                if count == 1 && sys::rd_kafka_TopicDescription_error(*found).is_null() {
                    let uuid = sys::rd_kafka_TopicDescription_topic_id(*found);
                    let is_given = sys::rd_kafka_Uuid_most_significant_bits(uuid) != 0;
                    let text = CStr::from_ptr(sys::rd_kafka_Uuid_base64str(uuid)).to_string_lossy();
                    id = Some(if is_given { text.into_owned() } else { String::new() });
                }
            }
            sys::rd_kafka_event_destroy(event);
            sys::rd_kafka_queue_destroy(queue);
            sys::rd_kafka_TopicCollection_destroy(topics);
            id.ok_or_else(|| {
                anyhow!(
                    "Kafka at {} did not describe topic {topic}",
                    self.settings.brokers.as_deref().unwrap_or_default()
                )
            })
        }
    }
}

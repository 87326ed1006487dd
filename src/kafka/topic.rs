//! Questions about the topic. Every call blocks, for a few seconds at most.

use std::ffi::{CStr, CString};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use rdkafka::bindings as sys;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use super::client::{Errors, TIMEOUT, create};
use super::{Settings, Start};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Description {
    /// Changes when the topic is re-created. Empty if the broker tells none.
    pub id: String,
    pub partitions: u32,
}

pub struct Topic {
    client: Arc<BaseConsumer<Errors>>,
    name: String,
    brokers: String,
}

impl Topic {
    pub fn new(settings: &Settings) -> Result<Self> {
        let Some(name) = settings.topic.clone() else { bail!("no Kafka topic was given: use --topic") };
        let client = create(settings, &[], &[], Errors::default())?;
        Ok(Self { client, name, brokers: settings.brokers.clone().unwrap_or_default() })
    }

    pub fn describe(&self) -> Result<Description> {
        let metadata = self.client.fetch_metadata(Some(&self.name), TIMEOUT).map_err(|error| self.explain(error))?;
        let Some(topic) = metadata.topics().first() else { bail!("Kafka says nothing of topic {}", self.name) };
        if let Some(code) = topic.error() {
            bail!("cannot read topic {}: {}", self.name, rdkafka::error::RDKafkaErrorCode::from(code));
        }
        Ok(Description { id: self.id()?, partitions: topic.partitions().len() as u32 })
    }

    /// Where each of `partitions` has that position. The end is that of committed transactions.
    pub fn offsets(&self, partitions: &[u32], position: Start) -> Result<Vec<i64>> {
        self.each_offset(partitions, position)?.into_iter().collect()
    }

    pub fn each_offset(&self, partitions: &[u32], position: Start) -> Result<Vec<Result<i64>>> {
        let mut list = TopicPartitionList::new();
        let query = match position {
            Start::Earliest => Offset::Beginning,
            Start::Latest => Offset::End,
            Start::At(time) => Offset::Offset(time.max(0)),
        };
        partitions.iter().try_for_each(|&partition| list.add_partition_offset(&self.name, partition as i32, query))?;
        let found = self.client.offsets_for_times(list, TIMEOUT).map_err(|error| self.explain(error))?;
        let offset = |element: rdkafka::topic_partition_list::TopicPartitionListElem<'_>| {
            element.error()?;
            match element.offset() {
                Offset::Offset(offset) => Ok(offset),
                // No record is that new.
                _ if matches!(position, Start::At(_)) => {
                    Ok(self.offsets(&[element.partition() as u32], Start::Latest)?[0])
                }
                _ => bail!("Kafka gave no offset for partition {}", element.partition()),
            }
        };
        Ok(found.elements().into_iter().map(offset).collect())
    }

    fn explain(&self, error: rdkafka::error::KafkaError) -> anyhow::Error {
        while self.client.poll(Duration::ZERO).is_some() {}
        let reason = self.client.context().last().unwrap_or_else(|| error.to_string());
        anyhow!("Kafka at {} does not answer: {reason}", self.brokers)
    }

    /// Only the raw bindings tell a topic's id.
    fn id(&self) -> Result<String> {
        let (name, client) = (CString::new(self.name.as_str())?, self.client.client().native_ptr());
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
            id.ok_or_else(|| anyhow!("Kafka at {} did not describe topic {}", self.brokers, self.name))
        }
    }
}

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::Headers;
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};
use serde_json::Value;

use super::{Kafka, PATIENCE};

/// A topic, with a producer that places keys as the Java client does.
pub struct Topic {
    pub name: String,
    pub partitions: i32,
    /// The flags of `funneld run` that read this topic, in a group of the topic's name.
    pub flags: Vec<String>,
    client: ClientConfig,
    producer: ThreadedProducer<Deliveries>,
}

/// A record read back from a topic.
#[derive(Debug)]
pub struct Received {
    pub partition: i32,
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    pub headers: BTreeMap<String, String>,
}

impl Topic {
    pub(super) fn new(kafka: &Kafka, name: &str, partitions: i32) -> Self {
        let producer = kafka
            .client()
            .set("partitioner", "murmur2_random")
            .set("enable.idempotence", "true")
            .set("compression.codec", "lz4")
            .set("message.max.bytes", "10000000")
            .create_with_context(Deliveries::default())
            .unwrap();
        let mut flags = ["--brokers", &kafka.address, "--topic", name, "--group", name].map(String::from).to_vec();
        flags.extend(kafka.client_settings.iter().map(|(key, value)| format!("-X{key}={value}")));
        Self { name: name.into(), partitions, flags, client: kafka.client(), producer }
    }

    /// Sends events keyed by their user, and returns once the broker has them.
    pub fn produce<'a>(&self, events: impl IntoIterator<Item = &'a Value>) {
        for event in events {
            let user = event["user_id"].as_str().or(event["anonymous_id"].as_str());
            self.send(user.unwrap_or_default(), event.to_string());
        }
        self.flush();
    }

    /// Sends events with no key to each partition in turn, and returns once the broker has them.
    pub fn scatter<'a>(&self, events: impl IntoIterator<Item = &'a Value>) {
        for (event, partition) in events.into_iter().zip((0..self.partitions).cycle()) {
            self.send_record(self.record().partition(partition).payload(event.to_string().as_bytes()));
        }
        self.flush();
    }

    /// Queues one record; see [`Topic::flush`].
    pub fn send(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.send_record(self.record().key(key.as_ref()).payload(value.as_ref()));
    }

    /// An empty record for [`Topic::send_record`], to be given a partition, a time or headers.
    pub fn record(&self) -> BaseRecord<'_, [u8], [u8]> {
        BaseRecord::to(&self.name)
    }

    pub fn send_record(&self, mut record: BaseRecord<'_, [u8], [u8]>) {
        while let Err((error, refused)) = self.producer.send(record) {
            assert_eq!(error, KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull));
            record = refused;
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Waits until the broker has all that was sent.
    pub fn flush(&self) {
        self.producer.flush(PATIENCE).unwrap();
        assert_eq!(self.producer.context().failure.get(), None, "a record was not delivered");
    }

    /// All records now in the topic, partition by partition.
    pub fn read(&self) -> Vec<Received> {
        let mut client = self.client.clone();
        let consumer: BaseConsumer = client
            .set("group.id", "reader")
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "10")
            .create()
            .unwrap();
        let mut assignment = TopicPartitionList::new();
        for partition in 0..self.partitions {
            assignment.add_partition_offset(&self.name, partition, Offset::Beginning).unwrap();
        }
        consumer.assign(&assignment).unwrap();

        let (mut records, mut unfinished) = (Vec::new(), Vec::from_iter(0..self.partitions));
        while !unfinished.is_empty() {
            match consumer.poll(PATIENCE).expect("the broker does not answer") {
                Err(KafkaError::PartitionEOF(finished)) => unfinished.retain(|&partition| partition != finished),
                message => records.push(Received::new(&message.unwrap())),
            }
        }
        records.sort_by_key(|record| record.partition);
        records
    }
}

impl Received {
    fn new(message: &impl Message) -> Self {
        let text = |value: Option<&[u8]>| String::from_utf8_lossy(value.unwrap_or_default()).into_owned();
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        Self {
            partition: message.partition(),
            key: message.key().unwrap_or_default().to_vec(),
            value: message.payload().unwrap_or_default().to_vec(),
            headers: headers.map(|header| (header.key.to_owned(), text(header.value))).collect(),
        }
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.value).unwrap()
    }
}

#[derive(Default)]
struct Deliveries {
    failure: std::sync::OnceLock<KafkaError>,
}

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.failure.get_or_init(|| error.clone());
        }
    }
}

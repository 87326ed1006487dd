//! Writes dead letters, outcomes and the exchange.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use rdkafka::ClientContext;
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, Message, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer};
use rdkafka::types::RDKafkaErrorCode;

use super::client::{Errors, create};
use super::delivery::{Delivery, Transport};
use super::settings::Settings;

#[derive(Default)]
struct DeliveryReports(Errors);

impl DeliveryReports {
    fn fail(&self, topic: &str, error: &KafkaError, delivery: Delivery) {
        self.0.report(&format!("cannot write to topic {topic}: {error}"));
        delivery.fail();
    }
}

impl ClientContext for DeliveryReports {
    fn error(&self, _: KafkaError, reason: &str) {
        self.0.report(reason);
    }
}

impl ProducerContext for DeliveryReports {
    type DeliveryOpaque = Box<Delivery>;

    fn delivery(&self, result: &DeliveryResult<'_>, delivery: Box<Delivery>) {
        if let Err((error, message)) = result {
            self.fail(message.topic(), error, *delivery);
        }
    }
}

/// Writes to one topic.
pub struct Producer {
    client: Arc<ThreadedProducer<DeliveryReports>>,
    topic: String,
}

impl Producer {
    /// The largest record of the exchange. Nearly all are below 300 KiB.
    pub const MAX_EXCHANGE_BYTES: &str = "16777216";

    /// For dead letters or outcomes.
    pub fn in_order(settings: &Settings, topic: &str) -> Result<Self> {
        // Idempotence keeps a correction behind the outcome that it corrects.
        Self::new(settings, topic, &[("linger.ms", "50")], &[("enable.idempotence", "true")])
    }

    /// Its records are batches already, and may be repeated and reordered.
    pub fn for_exchange(settings: &Settings, topic: &str) -> Result<Self> {
        let fixed = [
            ("acks", "all"),
            ("linger.ms", "2"),
            ("message.max.bytes", Self::MAX_EXCHANGE_BYTES),
            // A topic that came back empty would hide that messages were lost.
            ("allow.auto.create.topics", "false"),
        ];
        Self::new(settings, topic, &[], &fixed)
    }

    fn new(settings: &Settings, topic: &str, defaults: &[(&str, &str)], fixed: &[(&str, &str)]) -> Result<Self> {
        let common = [
            ("partitioner", "murmur2_random"),
            ("compression.codec", "lz4"),
            ("message.timeout.ms", "30000"),
            ("queue.buffering.max.kbytes", "32768"),
            // So that a topic which was missing is found soon after it is created.
            ("topic.metadata.refresh.interval.ms", "5000"),
        ];
        let client = create(settings, &[&common, defaults].concat(), fixed, DeliveryReports::default())?;
        Ok(Self { client, topic: topic.to_owned() })
    }

    /// Fails if this producer can never write again.
    pub fn check(&self) -> Result<()> {
        let Some((_, reason)) = self.client.client().fatal_error() else { return Ok(()) };
        bail!("Kafka takes no more records for topic {} from this process: {reason}", self.topic)
    }
}

impl Transport for Producer {
    /// Waits while the queue is full, unless a record of the same sender has failed.
    fn send(&self, delivery: Delivery) {
        let outgoing = delivery.record.clone();
        let add = |all: OwnedHeaders, (key, value): &(&str, String)| all.insert(Header { key, value: Some(value) });
        let mut record = BaseRecord::with_opaque_to(&self.topic, Box::new(delivery))
            .key(&outgoing.key)
            .payload(&outgoing.value)
            .headers(outgoing.headers.iter().fold(OwnedHeaders::new(), add));
        record.partition = outgoing.partition.map(|partition| partition as i32);
        while let Err((error, refused)) = self.client.send(record) {
            let is_full = error.rdkafka_error_code() == Some(RDKafkaErrorCode::QueueFull);
            if !is_full || refused.delivery_opaque.follows_a_failure() {
                return self.client.client().context().fail(&self.topic, &error, *refused.delivery_opaque);
            }
            // The binding cannot wait for room.
            std::thread::sleep(Duration::from_millis(10));
            record = refused;
        }
    }
}

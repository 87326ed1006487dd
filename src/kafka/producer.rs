//! Writes dead letters and outcomes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use rdkafka::ClientContext;
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, ProducerContext, ThreadedProducer};
use rdkafka::types::RDKafkaErrorCode;

use super::Settings;
use super::client::{Errors, create};

/// Held by each record that is under way, so that a checkpoint can wait for those sent before it.
#[derive(Debug, Default)]
pub struct Receipts {
    any_failed: AtomicBool,
}

impl Receipts {
    /// Whether all arrived, once each has arrived or failed.
    pub async fn settled(self: Arc<Self>) -> bool {
        while Arc::strong_count(&self) > 1 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        !self.any_failed.load(Ordering::Acquire)
    }
}

#[derive(Default)]
struct Reports(Errors);

impl Reports {
    fn fail(&self, error: &KafkaError, topic: &str, receipts: &Receipts) {
        self.0.report(&format!("cannot write to topic {topic}: {error}"));
        receipts.any_failed.store(true, Ordering::Release);
    }
}

impl ClientContext for Reports {
    fn error(&self, _: KafkaError, reason: &str) {
        self.0.report(reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = Arc<Receipts>;

    fn delivery(&self, result: &DeliveryResult<'_>, receipts: Arc<Receipts>) {
        if let Err((error, message)) = result {
            self.fail(error, rdkafka::Message::topic(message), &receipts);
        }
    }
}

pub struct Producer(ThreadedProducer<Reports>);

impl Producer {
    pub fn new(settings: &Settings) -> Result<Self> {
        let defaults = [
            ("partitioner", "murmur2_random"),
            ("compression.codec", "lz4"),
            ("linger.ms", "50"),
            ("message.timeout.ms", "30000"),
            ("queue.buffering.max.kbytes", "65536"),
        ];
        // Keeps a correction behind the outcome that it corrects.
        Ok(Self(create(settings, &defaults, &[("enable.idempotence", "true")], Reports::default())?))
    }

    /// Waits while the queue is full, unless a record under the same receipts has failed.
    pub fn send(&self, topic: &str, key: &str, value: &[u8], headers: &[(&str, &str)], receipts: &Arc<Receipts>) {
        let add = |all: OwnedHeaders, &(key, value): &(&str, &str)| all.insert(Header { key, value: Some(value) });
        let record = BaseRecord::with_opaque_to(topic, receipts.clone()).key(key).payload(value);
        let mut record = record.headers(headers.iter().fold(OwnedHeaders::new(), add));
        while let Err((error, refused)) = self.0.send(record) {
            if error.rdkafka_error_code() != Some(RDKafkaErrorCode::QueueFull)
                || receipts.any_failed.load(Ordering::Acquire)
            {
                return rdkafka::producer::Producer::client(&self.0).context().fail(&error, topic, receipts);
            }
            std::thread::sleep(Duration::from_millis(10));
            record = refused;
        }
    }
}

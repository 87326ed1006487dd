//! Writes dead letters and outcomes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer};
use rdkafka::types::RDKafkaErrorCode;

use super::Settings;
use super::client::{Errors, create};

const MAX_UNDELIVERED_BYTES: usize = 16 << 20;

/// A record to write.
#[derive(Debug)]
pub struct Letter {
    pub topic: String,
    pub key: String,
    pub value: Vec<u8>,
    pub headers: Vec<(&'static str, String)>,
}

/// The records that could not be written.
#[derive(Debug, Default)]
pub struct Undelivered {
    pub letters: Vec<Arc<Letter>>,
    bytes: usize,
}

impl Undelivered {
    /// Past a bound, no more are kept.
    pub fn has_all(&self) -> bool {
        self.bytes <= MAX_UNDELIVERED_BYTES
    }
}

/// Held by each record that is under way, so that a checkpoint can wait for those sent before it.
#[derive(Debug, Default)]
pub struct Receipts(Mutex<Undelivered>);

impl Receipts {
    /// Waits until each record has arrived or failed.
    pub async fn settled(self: Arc<Self>) -> Undelivered {
        while Arc::strong_count(&self) > 1 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        std::mem::take(&mut self.0.lock())
    }
}

type UnderWay = Box<(Arc<Letter>, Arc<Receipts>)>;

#[derive(Default)]
struct Reports(Errors);

impl Reports {
    fn fail(&self, error: &KafkaError, (letter, receipts): (Arc<Letter>, Arc<Receipts>)) {
        self.0.report(&format!("cannot write to topic {}: {error}", letter.topic));
        let mut undelivered = receipts.0.lock();
        if undelivered.has_all() {
            undelivered.letters.push(letter.clone());
        }
        undelivered.bytes += letter.value.len() + size_of::<Letter>();
    }
}

impl ClientContext for Reports {
    fn error(&self, _: KafkaError, reason: &str) {
        self.0.report(reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = UnderWay;

    fn delivery(&self, result: &DeliveryResult<'_>, under_way: UnderWay) {
        if let Err((error, _)) = result {
            self.fail(error, *under_way);
        }
    }
}

pub struct Producer(Arc<ThreadedProducer<Reports>>);

impl Producer {
    pub fn new(settings: &Settings) -> Result<Self> {
        let defaults = [
            ("partitioner", "murmur2_random"),
            ("compression.codec", "lz4"),
            ("linger.ms", "50"),
            ("message.timeout.ms", "30000"),
            ("queue.buffering.max.kbytes", "65536"),
            // So that a topic which was missing is found soon after it is created.
            ("topic.metadata.refresh.interval.ms", "5000"),
        ];
        // Keeps a correction behind the outcome that it corrects.
        Ok(Self(create(settings, &defaults, &[("enable.idempotence", "true")], Reports::default())?))
    }

    /// Fails if this producer can never write again.
    pub fn check(&self) -> Result<()> {
        let Some((_, reason)) = self.0.client().fatal_error() else { return Ok(()) };
        bail!("Kafka takes no more dead letters or outcomes from this process: {reason}")
    }

    /// Waits while the queue is full, unless a record under the same receipts has failed.
    pub fn send(&self, letter: Arc<Letter>, receipts: &Arc<Receipts>) {
        let add = |all: OwnedHeaders, (key, value): &(&str, String)| all.insert(Header { key, value: Some(value) });
        let record = BaseRecord::with_opaque_to(&letter.topic, Box::new((letter.clone(), receipts.clone())));
        let mut record = record
            .key(&letter.key)
            .payload(&letter.value)
            .headers(letter.headers.iter().fold(OwnedHeaders::new(), add));
        while let Err((error, refused)) = self.0.send(record) {
            if error.rdkafka_error_code() != Some(RDKafkaErrorCode::QueueFull) || receipts.0.lock().bytes > 0 {
                return self.0.client().context().fail(&error, *refused.delivery_opaque);
            }
            std::thread::sleep(Duration::from_millis(10));
            record = refused;
        }
    }
}

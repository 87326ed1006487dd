//! Kafka, as lists.

use std::collections::BTreeMap;
use std::sync::Arc;

use funneld::kafka::{Delivery, OutgoingRecord, Transport};
use funneld::live::{InputKind, InputProgress};
use parking_lot::Mutex;
use serde_json::Value;

use crate::shared::PARTITIONS;

pub const EXCHANGE: &str = "exchange";

pub struct Stored {
    pub value: Vec<u8>,
    /// For a record of the exchange, the revision of the definitions that its sender had.
    pub revision: u64,
}

#[derive(Default)]
pub struct Kafka {
    /// By topic and partition.
    pub logs: BTreeMap<(String, u32), Vec<Stored>>,
    /// Messages that their sender has given up on, or left behind, and that will be written all the same.
    pub late: Vec<(Arc<OutgoingRecord>, u64)>,
    pub outcomes: Vec<Value>,
}

impl Kafka {
    pub fn add_partitions(&mut self, topic: &str, partitions: u32) {
        for partition in 0..partitions {
            self.logs.entry((topic.to_owned(), partition)).or_default();
        }
    }

    pub fn log(&self, input: &InputProgress) -> &[Stored] {
        &self.logs[&(input.topic.clone(), input.partition)]
    }

    /// The topic, number and end of each partition of events.
    pub fn event_ends(&self) -> impl Iterator<Item = (&str, u32, i64)> {
        let ends = self.logs.iter().map(|((topic, partition), log)| (topic.as_str(), *partition, log.len() as i64));
        ends.filter(|(topic, ..)| *topic != EXCHANGE)
    }

    /// Those of one of the store's partitions, each at its start.
    pub fn inputs_of(&self, reader: u32) -> Vec<InputProgress> {
        let input = |(topic, partition): &(String, u32)| InputProgress {
            kind: if topic == EXCHANGE { InputKind::Exchange } else { InputKind::Events },
            topic: topic.clone(),
            partition: *partition,
            ..InputProgress::default()
        };
        self.logs.keys().filter(|(_, partition)| partition % PARTITIONS == reader).map(input).collect()
    }

    pub fn write_message(&mut self, record: &OutgoingRecord, revision: u64) {
        let log = self.logs.get_mut(&(EXCHANGE.to_owned(), record.partition.unwrap())).unwrap();
        log.push(Stored { value: record.value.clone(), revision });
    }
}

/// A producer's queue, which the scheduler empties.
#[derive(Default)]
pub struct Queue(pub Mutex<Vec<Delivery>>);

impl Transport for Queue {
    fn send(&self, delivery: Delivery) {
        self.0.lock().push(delivery);
    }
}

//! What leaves a partition besides its counts: rejected records and outcomes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use hashbrown::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::metrics;
use crate::kafka::{self, Letter, Producer, Receipts};
use crate::live::Outcome;
use crate::model::{Rejection, rfc3339};

pub const RECENT: usize = 100;
const EXCERPT_BYTES: usize = 500;
/// Well under what a broker takes by default, so that an oversized record still makes a dead letter.
const DEAD_LETTER_BYTES: usize = 900_000;
const LOG_EVERY: Duration = Duration::from_secs(10);

/// A record that was not counted.
#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Rejected {
    pub at: String,
    pub partition: u32,
    pub offset: i64,
    pub reason: String,
    pub explanation: String,
    /// The start of the record.
    pub excerpt: String,
}

#[derive(Default)]
pub struct Outbox {
    producer: Option<Producer>,
    dead_letter_topic: Option<String>,
    outcomes_topic: Option<String>,
    recent: Mutex<VecDeque<Rejected>>,
    logged_at: Mutex<HashMap<Rejection, Instant>>,
}

impl Outbox {
    pub fn new(settings: &kafka::Settings) -> Result<Self> {
        let (dead_letter_topic, outcomes_topic) = (settings.dead_letter_topic.clone(), settings.outcomes_topic.clone());
        let writes_back =
            [&dead_letter_topic, &outcomes_topic].iter().any(|topic| topic.is_some() && **topic == settings.topic);
        anyhow::ensure!(!writes_back, "dead letters and outcomes must not go to the topic of events");
        let is_needed = dead_letter_topic.is_some() || outcomes_topic.is_some();
        let producer = is_needed.then(|| Producer::new(settings)).transpose()?;
        Ok(Self { producer, dead_letter_topic, outcomes_topic, ..Self::default() })
    }

    pub fn check(&self) -> Result<()> {
        self.producer.as_ref().map_or(Ok(()), Producer::check)
    }

    pub fn takes_outcomes(&self) -> bool {
        self.outcomes_topic.is_some()
    }

    pub fn recent(&self) -> Vec<Rejected> {
        self.recent.lock().iter().cloned().collect()
    }

    #[cold]
    pub fn reject(&self, reason: Rejection, partition: u32, offset: i64, record: &[u8], receipts: &Arc<Receipts>) {
        self.note(reason, 1, partition, offset, record);
        if let Some(topic) = self.dead_letter_topic.clone() {
            let headers = vec![
                ("reason", reason.name().to_owned()),
                ("partition", partition.to_string()),
                ("offset", offset.to_string()),
                ("size", record.len().to_string()),
            ];
            let value = record[..record.len().min(DEAD_LETTER_BYTES)].to_vec();
            self.send(Arc::new(Letter { topic, key: format!("{partition}:{offset}"), value, headers }), receipts);
        }
    }

    pub fn send(&self, letter: Arc<Letter>, receipts: &Arc<Receipts>) {
        if let Some(producer) = &self.producer {
            producer.send(letter, receipts);
        }
    }

    /// For events that were turned away after their records, which end at `offset`, had been let go.
    pub fn count_rejected(&self, reason: Rejection, count: u64, partition: u32, offset: i64) {
        self.note(reason, count, partition, offset, &[]);
    }

    pub fn send_outcomes(&self, outcomes: Vec<Outcome>, receipts: &Arc<Receipts>) {
        let Some(topic) = &self.outcomes_topic else { return };
        for outcome in outcomes {
            let value = serde_json::to_vec(&outcome).expect("an outcome is plain data");
            self.send(
                Arc::new(Letter { topic: topic.clone(), key: outcome.outcome_id, value, headers: Vec::new() }),
                receipts,
            );
            metrics::OUTCOMES.inc();
        }
    }

    /// The log gets a sample, and never the record, which is a tenant's data.
    fn note(&self, reason: Rejection, count: u64, partition: u32, offset: i64, record: &[u8]) {
        metrics::REJECTED.with_label_values(&[reason.name()]).inc_by(count);
        let mut logged_at = self.logged_at.lock();
        if logged_at.get(&reason).is_none_or(|at| at.elapsed() > LOG_EVERY) {
            logged_at.insert(reason, Instant::now());
            tracing::warn!(partition, offset, reason = reason.name(), "rejected: {}", reason.explanation());
        }
        let mut recent = self.recent.lock();
        recent.truncate(RECENT - 1);
        recent.push_front(Rejected {
            at: rfc3339(crate::now()),
            partition,
            offset,
            reason: reason.name().to_owned(),
            explanation: reason.explanation().to_owned(),
            excerpt: String::from_utf8_lossy(&record[..record.len().min(EXCERPT_BYTES)]).into_owned(),
        });
    }
}

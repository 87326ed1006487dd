//! Rejected records, for the metrics, the log and the API.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::history::RecordPosition;
use crate::model::{Rejection, rfc3339};
use crate::node::metrics;

pub const RECENT: usize = 100;
const EXCERPT_BYTES: usize = 500;
const LOG_EVERY: Duration = Duration::from_secs(10);

/// A record that was not counted.
#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Rejected {
    pub at: String,
    /// Empty for files.
    pub topic: String,
    pub partition: u32,
    pub offset: i64,
    pub reason: String,
    pub explanation: String,
    /// The start of the record.
    pub excerpt: String,
}

#[derive(Default)]
pub struct RejectionLog {
    /// Newest first, each with the store's partition that read it.
    recent: Mutex<VecDeque<(u32, Rejected)>>,
    logged_at: Mutex<HashMap<Rejection, Instant>>,
}

impl RejectionLog {
    /// Newest first.
    pub fn recent(&self, read_by: u32) -> Vec<Rejected> {
        self.recent.lock().iter().filter(|(reader, _)| *reader == read_by).map(|(_, it)| it.clone()).collect()
    }

    /// The log gets a sample, and never the record, which is a tenant's data.
    pub(super) fn note(
        &self,
        read_by: u32,
        reason: Rejection,
        count: u64,
        position: RecordPosition<'_>,
        record: &[u8],
    ) {
        let RecordPosition { topic, partition, offset } = position;
        metrics::REJECTED.with_label_values(&[reason.name()]).inc_by(count);
        let mut logged_at = self.logged_at.lock();
        if logged_at.get(&reason).is_none_or(|at| at.elapsed() > LOG_EVERY) {
            logged_at.insert(reason, Instant::now());
            tracing::warn!(topic, partition, offset, reason = reason.name(), "rejected: {}", reason.explanation());
        }
        let rejected = Rejected {
            at: rfc3339(crate::now()),
            topic: topic.to_owned(),
            partition: partition as u32,
            offset,
            reason: reason.name().to_owned(),
            explanation: reason.explanation().to_owned(),
            excerpt: String::from_utf8_lossy(&record[..record.len().min(EXCERPT_BYTES)]).into_owned(),
        };
        let mut recent = self.recent.lock();
        recent.truncate(RECENT - 1);
        recent.push_front((read_by, rejected));
    }
}

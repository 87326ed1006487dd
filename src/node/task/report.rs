//! Where a partition stands. Pods tell each other this, so a new field needs a default.

use serde::{Deserialize, Serialize};

use crate::model::{Millis, PartitionClock, Rejection};
use crate::store::Epoch;

/// Fewer rejected records than this say nothing of the rest.
const ENOUGH_REJECTED: u64 = 5;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PartitionReport {
    pub partition: u32,
    pub epoch: Epoch,
    /// The inputs of events.
    pub inputs: Vec<InputReport>,
    pub exchange: Option<InputReport>,
    /// The sum of all offsets, also of inputs that are no longer read.
    pub offsets: i64,
    /// The same without the exchange's.
    pub event_offsets: i64,
    pub records_read: u64,
    /// The newest revision of the definitions whose funnels await no backfill.
    pub whole_revision: u64,
    /// Records for the exchange that Kafka has not acknowledged.
    pub unsent: usize,
    pub uses_exchange: bool,
    /// The newest event time or, while the partition is behind, that of its slowest input.
    pub clock: Option<Millis>,
    pub watermark: Option<Millis>,
    /// The oldest time of any event.
    pub oldest: Option<Millis>,
    pub gap_until: Option<Millis>,
    pub unstored_until: Option<Millis>,
    /// Over a minute behind an input, or not yet where that ended when the partition was taken over.
    pub is_behind: bool,
    /// All that its inputs held this many milliseconds ago has been read, and what that led to has been sent.
    pub drained_ago: Option<u64>,
    /// How many funnels lack their past.
    pub awaiting_backfill: usize,
    /// Whether any of those has outcomes.
    pub outcomes_await_backfill: bool,
    /// The stored events that the pass under way has yet to read.
    pub backfill_rows_left: u64,
    pub is_published: bool,
    /// Why reading is held up.
    pub paused: Option<String>,
    /// Of about the last 10,000 events and rejections.
    pub accepted_lately: u64,
    pub rejected_lately: u64,
    pub last_rejection: Option<Rejection>,
    pub cached_bytes: u64,
    pub state_bytes: u64,
    pub checkpoint: CheckpointReport,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct InputReport {
    pub topic: String,
    pub partition: u32,
    pub next_offset: i64,
    /// As last heard.
    pub end: i64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckpointReport {
    /// When this owner last committed, or else took over.
    pub at: Millis,
    pub records_read: u64,
    /// The topic, partition and next offset of each input that is read.
    #[serde(skip)]
    pub offsets: Vec<(String, u32, i64)>,
}

impl InputReport {
    pub fn lag(&self) -> i64 {
        (self.end - self.next_offset).max(0)
    }
}

impl PartitionReport {
    /// Offsets of events that are not yet read.
    pub fn lag(&self) -> i64 {
        self.inputs.iter().map(InputReport::lag).sum()
    }

    pub fn exchange_lag(&self) -> i64 {
        self.exchange.as_ref().map_or(0, InputReport::lag)
    }

    /// Whether it has nothing to read and nothing under way, as far as it has heard.
    pub fn is_idle(&self) -> bool {
        self.lag() == 0
            && self.exchange_lag() == 0
            && self.unsent == 0
            && !self.is_behind
            && self.awaiting_backfill == 0
    }

    pub fn partition_clock(&self) -> PartitionClock {
        PartitionClock { time: self.clock, is_behind: self.is_behind }
    }

    /// A warning, if nine in ten of the records that these partitions read lately were rejected.
    pub fn mostly_rejected<'a>(reports: impl Iterator<Item = &'a Self> + Clone) -> Option<String> {
        let rejected: u64 = reports.clone().map(|report| report.rejected_lately).sum();
        let accepted: u64 = reports.clone().map(|report| report.accepted_lately).sum();
        let reason = reports.max_by_key(|report| report.rejected_lately)?.last_rejection?;
        (rejected >= ENOUGH_REJECTED && rejected >= 9 * accepted).then(|| {
            format!(
                "Nearly all recent records were rejected, the last because {}. `funneld check` says which preset or \
                 fields fit them.",
                reason.explanation()
            )
        })
    }
}

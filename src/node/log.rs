//! The topic as a log: where a partition goes on in it.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use parking_lot::Mutex;

use crate::kafka::{self, Start, Topic};
use crate::live::Progress;
use crate::store::Refusal;

pub struct Log {
    pub topic: Topic,
    pub settings: kafka::Settings,
    pub accepts_gap: bool,
    /// Offsets for the group's member to commit, by partition.
    pub commits: Mutex<BTreeMap<u32, i64>>,
}

impl Log {
    /// Moves `progress` to where reading begins, and returns the log's end. Refuses an offset that the log lacks.
    pub fn locate(&self, partition: u32, progress: &mut Progress, is_first_start: bool) -> Result<i64> {
        let offset = |position| self.topic.offsets(&[partition], position).map(|offsets| offsets[0]);
        let (start, end, next) = (offset(Start::Earliest)?, offset(Start::Latest)?, progress.next_offset);
        // Whatever Kafka has deleted was written before its oldest record.
        let deleted_until = || match start {
            0 => Ok(None),
            _ => kafka::record_time(&self.settings, partition, start).map(|time| time.or(Some(crate::now()))),
        };
        (progress.next_offset, progress.gap_until) = match self.settings.start {
            Start::Earliest if is_first_start => (start, deleted_until()?),
            Start::Latest if is_first_start => (end, Some(crate::now())),
            Start::At(time) if is_first_start => (offset(self.settings.start)?, Some(time - 1).max(deleted_until()?)),
            _ if (start..=end).contains(&next) => (next, progress.gap_until),
            _ if next > end => bail!(cut_back(partition, next, &format!("ends at {end}"))),
            _ if self.accepts_gap => {
                tracing::warn!(partition, "going on without offsets {next} to {}", start - 1);
                (start, progress.gap_until.max(deleted_until()?))
            }
            _ => bail!(Refusal(format!(
                "partition {partition} needs offset {next}, but Kafka now starts at {start}: {} records are gone. Go on \
                 without them with --accept-gap, or count anew from what the log still holds with `funneld restore --empty`",
                start - next
            ))),
        };
        progress.last_record.take_if(|(offset, _)| *offset < start);
        Ok(end)
    }
}

/// `found` says what Kafka has in place of the records that were counted.
pub fn cut_back(partition: u32, next_offset: i64, found: &str) -> Refusal {
    Refusal(format!(
        "partition {partition} was counted up to offset {next_offset}, but Kafka now {found}: the log was cut back. Go \
         back to an earlier checkpoint with `funneld restore`, or count anew with `funneld restore --empty`"
    ))
}

//! The stream's clock: the time that an answer is `as_of`.

use super::calendar::Millis;

/// How far one partition has got in event time.
#[derive(Debug, Clone, Copy)]
pub struct PartitionClock {
    /// None before its first event.
    pub time: Option<Millis>,
    /// The partition has records that the answer lacks, and they may be as old as `time`.
    pub is_behind: bool,
}

/// The time of the slowest partition that is behind; if none is, that of the fastest.
pub fn stream_clock(partitions: impl Iterator<Item = PartitionClock> + Clone) -> Option<Millis> {
    let slowest = partitions.clone().filter(|partition| partition.is_behind).map(|partition| partition.time).min();
    slowest.unwrap_or_else(|| partitions.filter_map(|partition| partition.time).max())
}

//! Where all the partitions stand, whoever owns them.

use super::peers::{Cluster, Replies, unanswered};
use super::protocol::{PeerRequest, PeerResponse};
use crate::history::PartitionEnd;
use crate::model::{Millis, rfc3339, stream_clock};
use crate::node::task::PartitionReport;

pub struct ClusterStatus(pub(super) Replies<PartitionReport>);

impl Cluster {
    pub async fn survey(&self) -> ClusterStatus {
        let report = |reply| match reply {
            Some((owner, PeerResponse::Report(report))) => Some((owner, *report)),
            _ => None,
        };
        ClusterStatus(self.ask_all(&PeerRequest::Report).await.into_iter().map(report).collect())
    }
}

impl ClusterStatus {
    /// Those of the partitions that answered.
    pub fn reports(&self) -> impl Iterator<Item = &PartitionReport> + Clone {
        self.by_partition().flatten()
    }

    pub fn by_partition(&self) -> impl Iterator<Item = Option<&PartitionReport>> + Clone {
        self.0.iter().map(|reply| reply.as_ref().map(|(_, report)| report))
    }

    pub fn unanswered(&self) -> Option<String> {
        unanswered(&self.0)
    }

    pub fn as_of(&self) -> Option<Millis> {
        stream_clock(self.reports().map(PartitionReport::partition_clock))
    }

    pub fn partition_ends(&self) -> Vec<Option<PartitionEnd>> {
        let end = |it: &PartitionReport| PartitionEnd { offsets: it.event_offsets + it.lag(), is_behind: it.is_behind };
        self.by_partition().map(|report| report.map(end)).collect()
    }

    /// What an answer from either path says if its range starts at `start`, before records that were never read.
    pub fn gap(&self, start: Millis) -> Option<String> {
        let until = self.reports().filter_map(|report| report.gap_until).max().filter(|&until| start <= until)?;
        Some(format!("Earlier records were never read, so counts are complete for entries after {}.", rfc3339(until)))
    }

    /// What an answer from stored events says if its range starts at `start`, before events that were not stored.
    pub fn unstored(&self, start: Millis) -> Option<String> {
        let until = self.reports().filter_map(|report| report.unstored_until).max().filter(|&until| start <= until)?;
        Some(format!("History was off for a time, so stored events are complete for entries after {}.", rfc3339(until)))
    }

    /// What the status says while funnels lack their past.
    pub fn backfilling(&self) -> Option<String> {
        let funnels = self.reports().map(|report| report.awaiting_backfill).max().filter(|&funnels| funnels > 0)?;
        let rows: u64 = self.reports().map(|report| report.backfill_rows_left).sum();
        Some(format!("New or edited funnels are being backfilled: {funnels}, with {rows} stored events left to read."))
    }

    /// What every live answer says while a partition is behind.
    pub fn catching_up(&self) -> Option<String> {
        let behind: Vec<_> = self.reports().filter(|report| report.is_behind).map(|report| report.partition).collect();
        (!behind.is_empty()).then(|| format!("Partitions {behind:?} are catching up, so recent events may be missing."))
    }
}

//! The status that the API shows.

use serde::Serialize;
use utoipa::ToSchema;

use super::peers::Cluster;
use super::survey::ClusterStatus;
use crate::model::rfc3339;
use crate::node::blocking::blocking;
use crate::node::task::PartitionReport;

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Status {
    /// Every partition has been read to its end, nothing is on its way between partitions, no backfill is pending, and Redis shows it.
    pub caught_up: bool,
    /// Records or rows so far, over all partitions, each once.
    pub records_read: u64,
    /// Those of them, rejected ones too, that checkpoints have handed to the batch path.
    pub records_stored: u64,
    /// The stream's clock.
    pub as_of: Option<String>,
    /// `null` until one is needed.
    pub exchange_topic: Option<String>,
    pub warnings: Vec<String>,
    pub partitions: Vec<PartitionStatus>,
}

#[derive(Debug, Clone, Default, Serialize, ToSchema)]
pub struct PartitionStatus {
    pub partition: u32,
    /// `null` while no owner answers; the offset is then that of the last checkpoint.
    pub owner: Option<String>,
    pub epoch: u64,
    /// The first offset not yet counted; with several inputs, the sum of theirs.
    pub offset: i64,
    pub lag: Option<i64>,
    /// The partitions of the topics of events that this one reads.
    pub inputs: Vec<InputStatus>,
    /// Records of the exchange not yet read; `null` if there is no exchange.
    pub exchange_lag: Option<i64>,
    /// Over a minute behind an input, or replaying after a move.
    pub behind: bool,
    /// Why reading is held up.
    pub paused: Option<String>,
    pub clock: Option<String>,
    pub watermark: Option<String>,
    pub state_bytes: Option<u64>,
    pub checkpoint_age_s: Option<f64>,
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct InputStatus {
    /// Empty for files.
    pub topic: String,
    pub partition: u32,
    pub offset: i64,
    pub lag: i64,
}

impl Cluster {
    pub async fn status(&self) -> Status {
        let survey = self.survey().await;
        let warnings = [
            survey.unanswered(),
            survey.catching_up(),
            survey.backfilling(),
            PartitionReport::mostly_rejected(survey.reports()),
        ];
        let mut status = Status {
            caught_up: self.is_caught_up(&survey).await,
            records_read: 0,
            records_stored: 0,
            as_of: survey.as_of().map(rfc3339),
            exchange_topic: survey.reports().find_map(|report| Some(report.exchange.as_ref()?.topic.clone())),
            warnings: warnings.into_iter().flatten().collect(),
            partitions: Vec::new(),
        };
        for (partition, reply) in (0..).zip(survey.0) {
            let checkpointed = if let Some((owner, report)) = reply {
                status.partitions.push(row(owner, &report));
                status.records_read += report.records_read;
                report.checkpoint.records_read
            } else {
                let owner = self.owner(partition).unwrap_or_default();
                let offset = owner.checkpoint.next_offset;
                status.partitions.push(PartitionStatus {
                    partition,
                    epoch: owner.epoch.0,
                    offset,
                    behind: true,
                    ..Default::default()
                });
                status.records_read += owner.checkpoint.records_read;
                owner.checkpoint.records_read
            };
            if self.pipeline.partitions.stores_events {
                status.records_stored += checkpointed;
            }
        }
        status
    }

    /// One survey can see A idle, and then B idle after B has sent to A. So where there is an exchange, its ends are
    /// fetched, and a second survey must find that nothing has moved.
    async fn is_caught_up(&self, first: &ClusterStatus) -> bool {
        let revision = self.pipeline.catalog.current().revision();
        let is_done = |report: Option<&PartitionReport>| {
            report.is_some_and(|it| it.is_idle() && it.is_published && it.whole_revision >= revision)
        };
        if !first.by_partition().all(is_done) {
            return false;
        }
        let uses_exchange = self.pipeline.store.partitions() > 1 && first.reports().any(|report| report.uses_exchange);
        let Some(kafka) = self.pipeline.kafka.clone().filter(|_| uses_exchange) else { return true };
        let Ok(Some(ends)) = blocking(move || kafka.exchange_ends()).await else { return false };
        let second = self.survey().await;
        itertools::izip!(first.reports(), second.by_partition(), ends).all(|(first, second, end)| {
            let has_read_all = first.exchange.as_ref().is_some_and(|exchange| exchange.next_offset >= end);
            has_read_all
                && is_done(second)
                && second.is_some_and(|it| (it.epoch, it.offsets) == (first.epoch, first.offsets))
        })
    }
}

fn row(owner: String, report: &PartitionReport) -> PartitionStatus {
    let inputs = report.inputs.iter().map(|input| InputStatus {
        topic: input.topic.clone(),
        partition: input.partition,
        offset: input.next_offset,
        lag: input.lag(),
    });
    PartitionStatus {
        partition: report.partition,
        owner: Some(owner),
        epoch: report.epoch.0,
        offset: report.event_offsets,
        lag: Some(report.lag()),
        inputs: inputs.collect(),
        exchange_lag: report.exchange.as_ref().map(|exchange| exchange.lag()),
        behind: report.is_behind,
        paused: report.paused.clone(),
        clock: report.clock.map(rfc3339),
        watermark: report.watermark.map(rfc3339),
        state_bytes: Some(report.state_bytes),
        checkpoint_age_s: Some((crate::now() - report.checkpoint.at) as f64 / 1000.0),
    }
}

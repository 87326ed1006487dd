//! Where all the partitions stand, whoever owns them.

use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

use super::context::Context;
use super::peers::{Ask, Said};
use super::task::Standing;
use super::{Node, Rejected, outbox};
use crate::model::{Millis, rfc3339};

pub const SPLIT_USERS: &str = "The topic spreads some users over several partitions, so live counts are wrong. \
    Key its records by user, in one client library's way, then count anew on a new topic.";

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Status {
    /// Every partition has been read to its end, and Redis shows it.
    pub caught_up: bool,
    /// Records or rows so far, over all partitions, each once.
    pub records_read: u64,
    /// Those of them, rejected ones too, that checkpoints have handed to the batch path.
    pub records_stored: u64,
    /// The stream's clock.
    pub as_of: Option<String>,
    pub warnings: Vec<String>,
    pub partitions: Vec<PartitionStatus>,
}

#[derive(Debug, Clone, Default, Serialize, ToSchema)]
pub struct PartitionStatus {
    pub partition: u32,
    /// `null` while no owner answers; the offset is then that of the last checkpoint.
    pub owner: Option<String>,
    pub epoch: u64,
    /// The first offset not yet counted.
    pub offset: i64,
    pub lag: Option<i64>,
    /// Over a minute behind its log, or replaying after a move.
    pub behind: bool,
    /// Why reading is held up.
    pub paused: Option<String>,
    pub clock: Option<String>,
    pub watermark: Option<String>,
    pub state_bytes: Option<u64>,
    pub checkpoint_age_s: Option<f64>,
}

/// Each partition's owner and standing; `None` where no owner answers.
pub struct Survey(Vec<Option<(String, Standing)>>);

impl Context {
    pub async fn survey(self: &Arc<Self>) -> Survey {
        let standing =
            |reply| if let Some((owner, Said::Standing(standing))) = reply { Some((owner, standing)) } else { None };
        Survey(self.ask_all(&Ask::Standing).await.into_iter().map(standing).collect())
    }
}

impl Survey {
    pub fn standings(&self) -> impl Iterator<Item = &Standing> + Clone {
        self.0.iter().flatten().map(|(_, standing)| standing)
    }

    pub fn unanswered(&self) -> Option<String> {
        unanswered(&self.0)
    }

    /// The clock of the slowest partition that is behind; if none is, that of the fastest.
    pub fn as_of(&self) -> Option<Millis> {
        let slowest = self.standings().filter(|standing| standing.is_behind).map(|standing| standing.clock).min();
        slowest.unwrap_or_else(|| self.standings().filter_map(|standing| standing.clock).max())
    }

    /// What an answer from either path says if its range starts at `start`, before records that were never read.
    pub fn gap(&self, start: Millis) -> Option<String> {
        let until = self.standings().filter_map(|standing| standing.gap_until).max().filter(|&until| start <= until)?;
        Some(format!("Earlier records were never read, so counts are complete for entries after {}.", rfc3339(until)))
    }

    /// What an answer from stored events says if its range starts at `start`, before events that were not stored.
    pub fn unstored(&self, start: Millis) -> Option<String> {
        let until =
            self.standings().filter_map(|standing| standing.unstored_until).max().filter(|&until| start <= until)?;
        Some(format!("History was off for a time, so stored events are complete for entries after {}.", rfc3339(until)))
    }

    /// What every live answer says.
    pub fn warnings(&self) -> Vec<String> {
        let behind: Vec<_> = self.standings().filter(|s| s.is_behind).map(|standing| standing.partition).collect();
        let behind = (!behind.is_empty())
            .then(|| format!("Partitions {behind:?} are catching up, so recent events may be missing."));
        let split = self.standings().any(|standing| standing.splits_users).then(|| SPLIT_USERS.to_owned());
        behind.into_iter().chain(split).collect()
    }
}

/// Names the partitions whose reply is missing, if any is.
pub fn unanswered<T>(replies: &[Option<T>]) -> Option<String> {
    let missing: Vec<_> =
        (0u32..).zip(replies).filter(|(_, reply)| reply.is_none()).map(|(partition, _)| partition).collect();
    (!missing.is_empty())
        .then(|| format!("No owner answers for partitions {missing:?}; they may be moving or restoring."))
}

impl Node {
    pub async fn status(&self) -> Status {
        let survey = self.0.survey().await;
        let is_done = |standing: &Standing| standing.lag() == 0 && !standing.is_behind && standing.is_published;
        let mut status = Status {
            caught_up: survey.unanswered().is_none() && survey.standings().all(is_done),
            records_read: 0,
            records_stored: 0,
            as_of: survey.as_of().map(rfc3339),
            warnings: survey.unanswered().into_iter().chain(survey.warnings()).collect(),
            partitions: Vec::new(),
        };
        for (partition, reply) in (0..).zip(survey.0) {
            let (row, read, checkpointed) = match reply {
                Some((owner, standing)) => {
                    (row(owner, &standing), standing.records_read, standing.checkpoint.records_read)
                }
                None => {
                    let owner = self.0.peers.owner(partition).unwrap_or_default();
                    let (offset, read) = (owner.checkpoint.next_offset, owner.checkpoint.records_read);
                    (
                        PartitionStatus { partition, epoch: owner.epoch.0, offset, behind: true, ..Default::default() },
                        read,
                        read,
                    )
                }
            };
            status.partitions.push(row);
            status.records_read += read;
            status.records_stored += if self.0.stores_events { checkpointed } else { 0 };
        }
        status
    }

    /// The newest rejected records of all partitions, newest first.
    pub async fn rejections(&self) -> Vec<Rejected> {
        let replies = self.0.ask_all(&Ask::Rejected).await.into_iter().flatten();
        let mut all: Vec<_> =
            replies.flat_map(|(_, said)| if let Said::Rejected(some) = said { some } else { Vec::new() }).collect();
        all.sort_by_cached_key(|rejected| std::cmp::Reverse(rejected.at.parse::<jiff::Timestamp>().ok()));
        all.truncate(outbox::RECENT);
        all
    }
}

fn row(owner: String, standing: &Standing) -> PartitionStatus {
    PartitionStatus {
        partition: standing.partition,
        owner: Some(owner),
        epoch: standing.epoch.0,
        offset: standing.next_offset,
        lag: Some(standing.lag()),
        behind: standing.is_behind,
        paused: standing.paused.clone(),
        clock: standing.clock.map(rfc3339),
        watermark: standing.watermark.map(rfc3339),
        state_bytes: Some(standing.state_bytes),
        checkpoint_age_s: Some((crate::now() - standing.checkpoint.at) as f64 / 1000.0),
    }
}

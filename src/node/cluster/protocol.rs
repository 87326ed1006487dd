//! What pods ask each other, as JSON.
//!
//! Pods of two releases answer each other during a rolling update as long as [`VERSION`] is the same: a reader ignores
//! fields that it does not know, and a new field has a default. Any other change needs a new version.

use serde::{Deserialize, Serialize};

use crate::live::{IdNeighbours, RollupAnswer, RollupQuery};
use crate::model::UserKey;
use crate::node::task::{PartitionReport, Rejected};
use crate::store::Epoch;

pub const VERSION: u32 = 2;

#[derive(Debug, Serialize, Deserialize)]
pub struct PeerCall<Request> {
    pub version: u32,
    /// Those that the caller takes to be the callee's.
    pub partitions: Vec<u32>,
    pub request: Request,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PeerRequest {
    Report,
    Rollups(Box<RollupQuery>),
    Rejected,
    Links(Vec<UserKey>),
    /// Read the list of erasures now.
    HearErasures,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PeerResponse {
    Report(Box<PartitionReport>),
    /// `None` if the partition does not count that version of the funnel.
    Rollups(Option<RollupAnswer>),
    Rejected(Vec<Rejected>),
    Links(Vec<IdNeighbours>),
    Done,
}

/// One partition's reply.
#[derive(Debug, Serialize, Deserialize)]
pub struct PartitionReply {
    pub partition: u32,
    pub epoch: Epoch,
    pub response: PeerResponse,
}

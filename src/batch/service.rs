//! The batch path of a running process.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Answer, Request};
use crate::model::{Funnel, Invalid, Vocabulary};

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("{0} batch jobs are waiting already; try again shortly")]
    Busy(usize),
    #[error("{0:#}")]
    Failed(#[from] anyhow::Error),
}

#[derive(Debug, Clone)]
pub enum Reply {
    Done(Answer),
    /// Not finished within 2 seconds.
    Pending(Job),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Job {
    pub job_id: String,
    pub tenant_id: String,
    pub status: JobStatus,
    /// From 0 to 1.
    pub progress: f64,
    /// Once completed.
    pub result: Option<Answer>,
    /// Once failed.
    pub error: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobStatus {
    Queued,
    Running,
    Completed,
    Failed,
}

/// How far the erasure of a user has got. They are out of every batch answer from the start.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ErasureStatus {
    pub erasure_id: u64,
    pub tenant_id: String,
    pub requested_at: String,
    /// The user's id and those linked to it.
    pub ids_erased: usize,
    /// The kept checkpoints and imports that may still hold something of the user.
    pub copies_left: usize,
    /// Nothing of the user is left in the store.
    pub complete: bool,
}

#[derive(Clone)]
pub struct Service {}

impl Service {
    pub async fn ask(&self, _: Arc<Funnel>, _: Request, _: Vocabulary) -> Result<Reply, Error> {
        Err(Error::Busy(0))
    }

    pub async fn job(&self, _id: &str) -> Result<Option<Job>, Error> {
        Ok(None)
    }

    pub async fn cancel(&self, _id: &str) -> Result<Option<Job>, Error> {
        Ok(None)
    }

    pub async fn erase(&self, _tenant: &str, _user: &str, _ends: Vec<i64>) -> Result<ErasureStatus, Error> {
        Err(Error::Busy(0))
    }

    pub async fn erasure(&self, _id: u64) -> Result<Option<ErasureStatus>, Error> {
        Ok(None)
    }
}

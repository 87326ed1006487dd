//! A job, as callers and other processes see it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::batch::Answer;
use crate::history::Erasures;
use crate::model::Millis;

/// A job that has not been posted for this long has lost its process.
const HEARTBEAT_TIMEOUT: Millis = 20_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Job {
    pub job_id: String,
    pub tenant_id: String,
    pub status: JobStatus,
    /// From 0 to 1.
    pub progress: f64,
    /// Once completed. Of a list of users, the first 1,000.
    #[schema(value_type = Option<Answer>)]
    pub result: Option<Arc<Answer>>,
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

/// What the store holds of a job.
#[derive(Debug, Serialize, Deserialize)]
pub struct JobRecord {
    pub job: Job,
    /// When the result was worked out; without one, when this was written.
    pub at: Millis,
    /// The tenant's newest erasure when the job began.
    pub erasure: u64,
    /// The nonce of the run under way.
    pub run: u64,
    /// A hash of all that the result was worked out from, if that is known.
    pub inputs: Option<u64>,
}

impl JobRecord {
    pub fn is_under_way(&self) -> bool {
        self.is_unfinished() && crate::now() - self.at < HEARTBEAT_TIMEOUT
    }

    /// Fails the job if it is void or has lost its process.
    pub fn checked(self, erasures: &Erasures) -> Self {
        let cause = if erasures.newest_of(&self.job.tenant_id) > self.erasure {
            "a user has been erased since the job began; ask again"
        } else if self.is_unfinished() && !self.is_under_way() {
            "the process that ran the job has gone; ask again"
        } else {
            return self;
        };
        Self { job: Job { status: JobStatus::Failed, result: None, error: Some(cause.to_owned()), ..self.job }, ..self }
    }

    fn is_unfinished(&self) -> bool {
        matches!(self.job.status, JobStatus::Queued | JobStatus::Running)
    }
}

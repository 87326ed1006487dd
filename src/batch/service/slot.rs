//! One job in this process: its run, if it has one, and its last result.

use std::sync::Arc;

use anyhow::anyhow;
use tokio::sync::watch;

use super::error::Error;
use super::job::{Job, JobRecord, JobStatus};
use super::spec::JobSpec;
use crate::batch::Answer;
use crate::batch::limits::ScanProgress;
use crate::model::{Invalid, Millis};

/// How long a result answers the repeated query.
const FRESH_FOR: Millis = 5 * 60_000;
/// The users that a job shows of a list. Asking again gives any page.
const FIRST_PAGE: usize = 1000;

#[derive(Debug, Clone)]
pub struct JobResult {
    pub answer: Arc<Answer>,
    pub at: Millis,
    /// A hash of all that the answer was worked out from, if that is known.
    pub inputs: Option<u64>,
}

#[derive(Debug, Clone)]
pub enum JobFailure {
    Refused(Invalid),
    Cancelled,
    Other(String),
}

impl JobFailure {
    fn error(&self) -> Error {
        match self {
            Self::Refused(invalid) => invalid.clone().into(),
            Self::Cancelled => anyhow!("the job was cancelled").into(),
            Self::Other(cause) => anyhow!("{cause}").into(),
        }
    }
}

#[derive(Debug, Clone)]
pub struct JobRun {
    /// Tells it from the slot's other runs.
    pub nonce: u64,
    pub progress: Arc<ScanProgress>,
    pub queued: bool,
}

#[derive(Debug, Default)]
pub struct JobState {
    pub run: Option<JobRun>,
    /// Of the last run that gave one.
    pub result: Option<JobResult>,
    /// Of the last run.
    pub failure: Option<JobFailure>,
    /// Other processes can see the job, so its end must be posted too.
    pub posted: bool,
}

impl JobState {
    fn fresh_result(&self) -> Option<&JobResult> {
        self.result.as_ref().filter(|result| crate::now() - result.at < FRESH_FOR)
    }
}

pub struct JobSlot {
    pub id: String,
    pub tenant: String,
    /// The tenant's newest erasure when the job began.
    pub erasure: u64,
    pub state: watch::Sender<JobState>,
    /// Held while the state is posted, so that an older one never lands last.
    pub posting: tokio::sync::Mutex<()>,
}

impl JobSlot {
    pub fn new(spec: &JobSpec) -> Self {
        Self {
            id: spec.id.clone(),
            tenant: spec.funnel.key.tenant.clone(),
            erasure: spec.erasure,
            state: watch::Sender::default(),
            posting: tokio::sync::Mutex::default(),
        }
    }

    pub fn is_running(&self) -> bool {
        self.state.borrow().run.is_some()
    }

    pub fn fresh_answer(&self) -> Option<Arc<Answer>> {
        self.state.borrow().fresh_result().map(|result| Arc::clone(&result.answer))
    }

    /// Waits for the run to end.
    pub async fn outcome(&self) -> Result<Arc<Answer>, Error> {
        let mut changes = self.state.subscribe();
        let state = changes.wait_for(|state| state.run.is_none()).await.expect("the slot holds the sender");
        match (&state.failure, &state.result) {
            (None, Some(result)) => Ok(Arc::clone(&result.answer)),
            (failure, _) => Err(failure.as_ref().unwrap_or(&JobFailure::Cancelled).error()),
        }
    }

    /// Returns whether there was a run to cancel.
    pub fn cancel(&self) -> bool {
        self.state.send_if_modified(|state| {
            if let Some(run) = &state.run {
                run.progress.cancel();
            }
            state.run.is_some()
        })
    }

    /// Takes another process's result, if that is whole and newer.
    pub fn adopt(&self, record: JobRecord) {
        let is_whole = |answer: &Arc<Answer>| !matches!(&**answer, Answer::Who(people) if people.next.is_some());
        if let Some(answer) = record.job.result.filter(is_whole) {
            self.state.send_modify(|state| {
                if state.result.as_ref().is_none_or(|own| own.at < record.at) {
                    state.result = Some(JobResult { answer, at: record.at, inputs: record.inputs });
                }
            });
        }
    }

    /// The job as others are to see it; none before its first run.
    pub fn record(&self) -> Option<JobRecord> {
        let state = self.state.borrow();
        let job = Job {
            job_id: self.id.clone(),
            tenant_id: self.tenant.clone(),
            status: JobStatus::Failed,
            progress: 0.0,
            result: None,
            error: None,
        };
        let mut record = JobRecord { job, at: crate::now(), erasure: self.erasure, run: 0, inputs: None };
        match (state.fresh_result(), &state.run, &state.failure) {
            (None, Some(run), _) => {
                record.job.status = if run.queued { JobStatus::Queued } else { JobStatus::Running };
                record.job.progress = run.progress.share_done();
                record.run = run.nonce;
            }
            (None, None, Some(failure)) => record.job.error = Some(failure.error().to_string()),
            _ => {
                let result = state.result.as_ref()?;
                record.job.status = JobStatus::Completed;
                record.job.progress = 1.0;
                record.job.result = Some(result.answer.page(None, Some(FIRST_PAGE)));
                record.at = result.at;
                record.inputs = result.inputs;
            }
        }
        Some(record)
    }
}

//! This process's jobs and their results. Identical requests share one slot.

use std::sync::Arc;

use anyhow::anyhow;
use hashbrown::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use utoipa::ToSchema;

use super::job_store::Record;
use super::{Error, run::Task};
use crate::batch::{Answer, Progress, Who};
use crate::history::Erasures;
use crate::model::{Invalid, Millis};

/// How long a result answers the repeated query.
const FRESH_FOR: Millis = 5 * 60_000;
/// Beyond either of these, the results that were asked for longest ago are forgotten.
const MAX_RESULTS: usize = 1000;
const MAX_ROWS: usize = 1_000_000;
/// The users that a job shows of a list. Asking again gives any page.
const FIRST_PAGE: usize = 1000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Job {
    pub job_id: String,
    pub tenant_id: String,
    pub status: JobStatus,
    /// From 0 to 1.
    pub progress: f64,
    /// Once completed. Of a list of users, the first 1,000.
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

#[derive(Debug)]
pub struct Finished {
    pub answer: Answer,
    pub at: Millis,
    /// A hash of all that the answer was worked out from, if that is known.
    pub inputs: Option<u64>,
}

#[derive(Debug, Clone)]
pub enum Failure {
    Refused(Invalid),
    Cancelled,
    Other(String),
}

#[derive(Debug, Clone)]
pub struct Run {
    /// Tells it from the slot's other runs.
    pub nonce: u64,
    pub progress: Arc<Progress>,
    pub queued: bool,
}

#[derive(Debug, Default)]
pub struct State {
    pub run: Option<Run>,
    /// Of the last run that gave one.
    pub result: Option<Arc<Finished>>,
    /// Of the last run.
    pub failure: Option<Failure>,
    /// Other processes can see the job, so its end must be posted too.
    pub posted: bool,
}

pub struct Slot {
    pub id: String,
    tenant: String,
    /// The tenant's newest erasure when the job began.
    erasure: u64,
    pub state: watch::Sender<State>,
    /// Held while the state is posted, so that an older one never lands last.
    pub posting: tokio::sync::Mutex<()>,
}

impl Failure {
    fn error(&self) -> Error {
        match self {
            Self::Refused(invalid) => invalid.clone().into(),
            Self::Cancelled => anyhow!("the job was cancelled").into(),
            Self::Other(cause) => anyhow!("{cause}").into(),
        }
    }
}

impl State {
    fn fresh_result(&self) -> Option<&Arc<Finished>> {
        self.result.as_ref().filter(|result| crate::now() - result.at < FRESH_FOR)
    }
}

impl Slot {
    pub fn is_running(&self) -> bool {
        self.state.borrow().run.is_some()
    }

    pub fn fresh_result(&self) -> Option<Arc<Finished>> {
        self.state.borrow().fresh_result().cloned()
    }

    /// Waits for the run to end.
    pub async fn outcome(&self) -> Result<Arc<Finished>, Error> {
        let mut changes = self.state.subscribe();
        let state = changes.wait_for(|state| state.run.is_none()).await.expect("the slot holds the sender");
        match (&state.failure, &state.result) {
            (None, Some(result)) => Ok(Arc::clone(result)),
            (failure, _) => Err(failure.as_ref().unwrap_or(&Failure::Cancelled).error()),
        }
    }

    /// Returns whether there was a run to cancel.
    pub fn cancel(&self) -> bool {
        self.state.send_if_modified(|state| state.run.as_ref().inspect(|run| run.progress.cancel()).is_some())
    }

    /// Takes another process's result, if that is whole and newer.
    pub fn adopt(&self, record: Record) {
        let is_whole = |answer: &Answer| !matches!(answer, Answer::Who(people) if people.next.is_some());
        if let Some(answer) = record.job.result.filter(is_whole) {
            self.state.send_modify(|state| {
                if state.result.as_ref().is_none_or(|own| own.at < record.at) {
                    state.result = Some(Arc::new(Finished { answer, at: record.at, inputs: record.inputs }));
                }
            });
        }
    }

    /// The job as others are to see it; none before its first run.
    pub fn record(&self) -> Option<Record> {
        let state = self.state.borrow();
        let (job_id, tenant_id) = (self.id.clone(), self.tenant.clone());
        let job = Job { job_id, tenant_id, status: JobStatus::Failed, progress: 0.0, result: None, error: None };
        let mut record = Record { job, at: crate::now(), erasure: self.erasure, run: 0, inputs: None };
        let job = &mut record.job;
        match (state.fresh_result(), &state.run, &state.failure) {
            (None, Some(run), _) => {
                job.status = if run.queued { JobStatus::Queued } else { JobStatus::Running };
                (job.progress, record.run) = (run.progress.share_done(), run.nonce);
            }
            (None, None, Some(failure)) => job.error = Some(failure.error().to_string()),
            _ => {
                let Finished { answer, at, inputs } = &**state.result.as_ref()?;
                (job.status, job.progress, record.at, record.inputs) = (JobStatus::Completed, 1.0, *at, *inputs);
                job.result = Some(match answer {
                    Answer::Who(all) => Answer::Who(Who { limit: Some(FIRST_PAGE), ..Who::default() }.page_of(all)),
                    other => other.clone(),
                });
            }
        }
        Some(record)
    }
}

/// The slots by job id, each with when it was last asked for.
#[derive(Default)]
pub struct Jobs(Mutex<HashMap<String, (Arc<Slot>, std::time::Instant)>>);

impl Jobs {
    pub fn get(&self, id: &str) -> Option<Arc<Slot>> {
        self.0.lock().get(id).map(|(slot, _)| Arc::clone(slot))
    }

    pub fn slot(&self, task: &Task) -> Arc<Slot> {
        let new = || {
            let (id, tenant, (state, posting)) = (task.id.clone(), task.funnel.key.tenant.clone(), Default::default());
            Arc::new(Slot { id, tenant, erasure: task.erasure, state, posting })
        };
        let mut slots = self.0.lock();
        let slot = slots.remove(&task.id).map_or_else(new, |(slot, _)| slot);
        slots.insert(task.id.clone(), (Arc::clone(&slot), std::time::Instant::now()));
        slot
    }

    pub fn under_way(&self) -> usize {
        self.0.lock().values().filter(|(slot, _)| slot.is_running()).count()
    }

    /// Forgets the results that erasures have voided, and those beyond the limits but for the newest.
    pub fn trim(&self, erasures: &Erasures) {
        let mut slots = self.0.lock();
        let mut idle: Vec<_> = slots.values().filter(|(slot, _)| !slot.is_running()).cloned().collect();
        idle.sort_unstable_by_key(|(_, asked_at)| std::cmp::Reverse(*asked_at));
        let mut rows = 0;
        for (place, (slot, _)) in idle.into_iter().enumerate() {
            if place >= MAX_RESULTS || rows > MAX_ROWS || erasures.newest_of(&slot.tenant) > slot.erasure {
                slots.remove(&slot.id);
            }
            rows += slot.state.borrow().result.as_ref().map_or(0, |result| result.answer.rows());
        }
    }
}

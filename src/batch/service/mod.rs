//! The batch path of a running process: jobs over stored events, and their results.

mod job;
mod job_store;
mod metrics;
mod nightly;
mod run;
mod settings;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
pub use job::{Job, JobStatus};
use job::{Jobs, Slot};
use job_store::JobStore;
use run::Task;
pub use settings::Settings;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::{Answer, Request, Source};
use crate::history::History;
use crate::model::{Funnel, Invalid, Millis, Query, Vocabulary};
use crate::rollup::Response;

/// How often a caller that waits for another process's job looks at it.
const POLL: Duration = Duration::from_millis(200);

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
    /// Not finished within `patience`.
    Pending(Job),
}

/// What a [`Service`] is made of.
pub struct Setup {
    pub settings: Settings,
    pub history: History,
    /// Scratch space on the local disk.
    pub dir: PathBuf,
    /// Is read in place of the stored events.
    pub source: Option<Arc<dyn Source + Send + Sync>>,
    /// The saved funnels at the moment of the call, for the nightly warming.
    pub funnels: Box<dyn Fn() -> Vec<Arc<Funnel>> + Send + Sync>,
}

/// What the one who asks knows of a tenant's events.
#[derive(Debug, Default)]
pub struct Known {
    pub vocabulary: Vocabulary,
    /// Of events that the question needs and that were never stored. They go into its answer, however that is fetched.
    pub warnings: Vec<String>,
}

/// A cheap clone.
#[derive(Clone)]
pub struct Service(Arc<Shared>);

struct Shared {
    setup: Setup,
    jobs: Jobs,
    job_store: JobStore,
    turns: Semaphore,
}

impl Service {
    /// Leaves the chores running on the current runtime until the last clone is dropped.
    pub fn start(setup: Setup) -> anyhow::Result<Self> {
        setup.settings.check()?;
        metrics::register();
        std::fs::create_dir_all(&setup.dir).with_context(|| format!("cannot create {}", setup.dir.display()))?;
        let service = Self(Arc::new(Shared {
            jobs: Jobs::default(),
            job_store: JobStore::new(setup.history.clone()),
            turns: Semaphore::new(setup.settings.concurrency),
            setup,
        }));
        service.start_chores();
        Ok(service)
    }

    /// Whether there are events to answer from.
    pub fn has_events(&self) -> bool {
        self.0.setup.history.settings().enabled || self.0.setup.source.is_some()
    }

    /// The times of the tenant's oldest and newest imported events, within a second of the import.
    pub fn imported_span(&self, tenant: &str) -> Option<(Millis, Millis)> {
        self.0.setup.history.imported_span(tenant).filter(|_| self.0.setup.source.is_none())
    }

    /// Answers from the cache, or within `patience`, or gives the job.
    pub async fn ask(&self, funnel: Arc<Funnel>, request: Request, known: Known) -> Result<Reply, Error> {
        let patience = self.0.setup.settings.patience.to_std();
        let deadline = Instant::now() + patience;
        let task = self.task(funnel, request.clone(), known).await?;
        let slot = self.0.jobs.slot(&task);
        let done = |answer: &Answer| {
            Ok(Reply::Done(match (&request, answer) {
                (Request::Who(who), Answer::Who(all)) => Answer::Who(who.page_of(all)),
                _ => answer.clone(),
            }))
        };
        if let Some(job) = self.follow_others(&slot, deadline).await? {
            return Ok(Reply::Pending(job));
        }
        let cached = slot.fresh_result();
        let started = self.begin(&slot, task);
        if let Some(result) = cached {
            metrics::CACHE_HITS.inc();
            return done(&result.answer);
        }
        started?;
        match timeout_at(deadline, slot.outcome()).await {
            Ok(outcome) if !patience.is_zero() => done(&outcome?.answer),
            _ => Ok(Reply::Pending(self.0.job_store.post(&slot).await?)),
        }
    }

    /// Works a query out now, however long that takes, and leaves the result for every process.
    pub async fn compute(&self, funnel: Arc<Funnel>, query: Query) -> Result<Response, Error> {
        let task = self.task(funnel, Request::Funnel(query), Known::default()).await?;
        let slot = self.0.jobs.slot(&task);
        self.begin(&slot, task)?;
        let result = slot.outcome().await?;
        self.0.job_store.post(&slot).await?;
        let Answer::Funnel(response) = &result.answer else {
            return Err(anyhow!("the answer is of another kind").into());
        };
        Ok(Response::clone(response))
    }

    /// A job of any process.
    pub async fn job(&self, id: &str) -> Result<Option<Job>, Error> {
        let record = match self.0.jobs.get(id).and_then(|slot| slot.record()) {
            Some(own) if own.job.status != JobStatus::Failed => Some(own),
            own => self.0.job_store.read(id).await?.or(own),
        };
        let erasures = self.0.setup.history.erasure_log().refresh().await?;
        Ok(record.map(|record| record.checked(&erasures).job))
    }

    /// Stops a job of any process, which then shows as failed. One that has ended stays as it is.
    pub async fn cancel(&self, id: &str) -> Result<Option<Job>, Error> {
        match self.0.jobs.get(id).filter(|slot| slot.cancel()) {
            Some(slot) => drop(slot.outcome().await),
            None => self.0.job_store.request_cancel(id).await?,
        }
        self.job(id).await
    }

    /// Removes from the store the tenant's results from before an erasure.
    pub async fn remove_results(&self, tenant: &str, erasure: u64) -> anyhow::Result<()> {
        self.0.job_store.remove_results(tenant, erasure).await
    }

    async fn task(&self, funnel: Arc<Funnel>, request: Request, known: Known) -> Result<Task, Error> {
        let erasure = self.0.setup.history.erasure_log().refresh().await?.newest_of(&funnel.key.tenant);
        Ok(Task::new(funnel, request, known, erasure, self.0.setup.history.store().peer_secret())?)
    }

    /// Takes over the result of another process's identical job, waiting for it until `deadline`. Gives that job if it
    /// is still under way then.
    async fn follow_others(&self, slot: &Slot, deadline: Instant) -> Result<Option<Job>, Error> {
        while !slot.is_running() && slot.fresh_result().is_none() {
            let Some(record) = self.0.job_store.read(&slot.id).await? else { break };
            if !record.is_under_way() {
                slot.adopt(record);
                break;
            }
            if Instant::now() >= deadline {
                return Ok(Some(record.job));
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(None)
    }
}

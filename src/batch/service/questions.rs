//! Takes questions, and answers each from the cache, from a run, or with its job.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use tokio::time::{Instant, timeout_at};

use super::error::Error;
use super::job::{Job, JobStatus};
use super::metrics;
use super::nightly::NightlySchedule;
use super::runner::{JobRunner, ServiceSetup};
use super::spec::{JobSpec, Known};
use crate::batch::{Answer, Request};
use crate::chores;
use crate::model::{Funnel, Millis, Query, TimeRange};
use crate::rollup::Response;

#[derive(Debug, Clone)]
pub enum Reply {
    /// Shared with the cache, since it may be large.
    Done(Arc<Answer>),
    /// Not finished within `patience`.
    Pending(Job),
}

/// A cheap clone.
#[derive(Clone)]
pub struct Service(Arc<JobRunner>);

impl Service {
    /// Leaves its chores running on the current runtime until the last clone is dropped.
    pub fn start(setup: ServiceSetup) -> anyhow::Result<Self> {
        setup.settings.check()?;
        metrics::register();
        std::fs::create_dir_all(&setup.dir).with_context(|| format!("cannot create {}", setup.dir.display()))?;
        let service = Self(Arc::new(JobRunner::new(setup)));
        chores::repeat(&service.0, "forgetting erased users", chores::SECOND, async |runner| {
            runner.cache.forget_erased(&runner.setup.history.erasures().borrow());
            Ok(())
        });
        let minute = Duration::from_secs(60);
        chores::repeat(&service.0, "removing old jobs", minute, async |runner| runner.job_store.remove_old().await);

        let schedule = service.nightly_schedule();
        let runner = Arc::downgrade(&service.0);
        tokio::spawn(async move {
            while let night = schedule.next_night().await
                && let Some(runner) = runner.upgrade()
            {
                Self(runner).warm(night).await;
            }
        });
        Ok(service)
    }

    /// Whether there are events to answer from.
    pub fn has_events(&self) -> bool {
        self.0.setup.history.settings().enabled || self.0.setup.source.is_some()
    }

    /// The times of the tenant's oldest and newest imported events, if questions read those.
    pub fn imported_span(&self, tenant: &str) -> Option<(Millis, Millis)> {
        self.0.setup.history.imported_span(tenant).filter(|_| self.0.setup.source.is_none())
    }

    pub fn nightly_schedule(&self) -> NightlySchedule {
        NightlySchedule::new(self.0.setup.history.store().clone(), self.0.setup.settings.nightly_at)
    }

    /// Answers from the cache, or within `patience`, or gives the job.
    pub async fn ask(&self, funnel: Arc<Funnel>, mut request: Request, known: Known) -> Result<Reply, Error> {
        let patience = self.0.setup.settings.patience.to_std();
        let deadline = Instant::now() + patience;
        request.check(&funnel)?;
        // All the pages of a list share one job.
        let (after, limit) = match &mut request {
            Request::Who(who) => (who.after.take(), who.limit.take()),
            _ => (None, None),
        };
        let done = |answer: Arc<Answer>| Ok(Reply::Done(answer.page(after.as_deref(), limit)));
        let spec = self.spec(funnel, request, known).await?;

        let slot = self.0.cache.slot(&spec);
        if !slot.is_running() && slot.fresh_answer().is_none() {
            match self.0.job_store.wait_for_end(&slot.id, patience).await? {
                Some(others) if others.is_under_way() => return Ok(Reply::Pending(others.job)),
                Some(others) => {
                    slot.adopt(others);
                    self.0.cache.keep(&slot);
                }
                None => {}
            }
        }
        let cached = slot.fresh_answer();
        let running = self.0.begin(spec);
        if let Some(answer) = cached {
            metrics::CACHE_HITS.inc();
            return done(answer);
        }
        let slot = running?;
        match timeout_at(deadline, slot.outcome()).await {
            Ok(outcome) if !patience.is_zero() => done(outcome?),
            _ => Ok(Reply::Pending(self.0.job_store.post(&slot).await?)),
        }
    }

    /// Works a query out now, however long that takes, and leaves the result for every process.
    pub async fn compute(&self, funnel: Arc<Funnel>, query: Query) -> Result<Response, Error> {
        let slot = self.0.begin(self.spec(funnel, Request::Funnel(query), Known::default()).await?)?;
        let answer = slot.outcome().await?;
        self.0.job_store.post(&slot).await?;
        match &*answer {
            Answer::Funnel(response) => Ok(Response::clone(response)),
            _ => Err(anyhow!("the answer is of another kind").into()),
        }
    }

    /// A job of any process.
    pub async fn job(&self, id: &str) -> Result<Option<Job>, Error> {
        let record = match self.0.cache.get(id).and_then(|slot| slot.record()) {
            Some(own) if own.job.status != JobStatus::Failed => Some(own),
            own => self.0.job_store.read(id).await?.or(own),
        };
        let erasures = self.0.setup.history.erasure_log().refresh().await?;
        Ok(record.map(|record| record.checked(&erasures).job))
    }

    /// Stops a job of any process, which then shows as failed. One that has ended stays as it is.
    pub async fn cancel(&self, id: &str) -> Result<Option<Job>, Error> {
        match self.0.cache.get(id) {
            Some(slot) if slot.cancel() => drop(slot.outcome().await),
            _ => self.0.job_store.request_cancel(id).await?,
        }
        self.job(id).await
    }

    /// Removes from the store the tenant's results from before an erasure.
    pub async fn remove_results(&self, tenant: &str, erasure: u64) -> anyhow::Result<()> {
        self.0.job_store.remove_results(tenant, erasure).await
    }

    /// Works out every saved funnel, unless another process does so this night. It runs one job at a time, which leaves
    /// turns for those who ask.
    pub async fn warm(&self, night: i64) {
        if !self.has_events() || !self.nightly_schedule().claim(night, "warming").await {
            return;
        }
        for funnel in (self.0.setup.funnels)() {
            for range in &self.0.setup.settings.warm_ranges {
                let query = Query {
                    funnel_id: Some(funnel.key.funnel.clone()),
                    time_range: Some(TimeRange::Shorthand(range.clone())),
                    complete_only: true,
                    ..Query::default()
                };
                if let Err(error) = self.compute(Arc::clone(&funnel), query).await {
                    tracing::warn!(funnel = %funnel.key, "the nightly run failed: {error}");
                }
            }
        }
    }

    async fn spec(&self, funnel: Arc<Funnel>, request: Request, known: Known) -> Result<JobSpec, Error> {
        let history = &self.0.setup.history;
        let erasure = history.erasure_log().refresh().await?.newest_of(&funnel.key.tenant);
        Ok(JobSpec::new(funnel, request, known, erasure, history.store().peer_secret(), crate::now())?)
    }
}

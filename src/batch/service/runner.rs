//! Runs jobs, a few at a time.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Result, anyhow};
use futures::future::BoxFuture;
use tokio::sync::Semaphore;

use super::cache::JobCache;
use super::error::Error;
use super::job_store::{HEARTBEAT, JobStore};
use super::metrics;
use super::settings::Settings;
use super::slot::{JobFailure, JobResult, JobRun, JobSlot};
use super::spec::JobSpec;
use crate::batch::{Answer, Limits, ScanSource};
use crate::history::{History, PartitionEnd};
use crate::model::{Funnel, Invalid};

/// Where each partition's inputs end at the moment of the call; `None` for one whose owner does not answer.
type PartitionEnds = dyn Fn() -> BoxFuture<'static, Vec<Option<PartitionEnd>>> + Send + Sync;

/// What a [`super::Service`] is made of.
pub struct ServiceSetup {
    pub settings: Settings,
    pub history: History,
    /// Scratch space on the local disk.
    pub dir: PathBuf,
    /// Is read in place of the stored events.
    pub source: Option<Arc<dyn ScanSource + Send + Sync>>,
    /// The saved funnels at the moment of the call, for the nightly warming.
    pub funnels: Box<dyn Fn() -> Vec<Arc<Funnel>> + Send + Sync>,
    pub partition_ends: Box<PartitionEnds>,
}

pub struct JobRunner {
    pub setup: ServiceSetup,
    pub cache: JobCache,
    pub job_store: JobStore,
    limits: Limits,
    turns: Semaphore,
}

impl JobRunner {
    pub fn new(setup: ServiceSetup) -> Self {
        let settings = &setup.settings;
        let limits =
            Limits { memory: settings.memory.as_u64() as usize, spill_dir: setup.dir.clone(), ..Limits::default() };
        Self {
            cache: JobCache::new(settings.concurrency + settings.queue, limits.answer_bytes()),
            job_store: JobStore::new(setup.history.clone()),
            turns: Semaphore::new(settings.concurrency),
            limits,
            setup,
        }
    }

    /// Starts a run of the job, unless it has one.
    pub fn begin(self: &Arc<Self>, spec: JobSpec) -> Result<Arc<JobSlot>, Error> {
        let (slot, new_run) = self.cache.begin(&spec)?;
        if let Some(run) = new_run {
            tokio::spawn(Arc::clone(self).run_job(Arc::clone(&slot), run, spec));
        }
        Ok(slot)
    }

    async fn run_job(self: Arc<Self>, slot: Arc<JobSlot>, run: JobRun, spec: JobSpec) {
        metrics::UNDER_WAY.inc();
        // A task of its own, so that a panic in it fails this job and nothing else.
        let mut work = tokio::spawn(Arc::clone(&self).work(Arc::clone(&slot), run.clone(), spec));
        let outcome = loop {
            match tokio::time::timeout(HEARTBEAT, &mut work).await {
                Ok(ended) => break ended.unwrap_or_else(|panic| Err(anyhow!(panic))),
                Err(_) => self.send_heartbeat(&slot, &run).await,
            }
        };
        let outcome = outcome.map_err(|error| failure(&slot, &run, &error));
        metrics::UNDER_WAY.dec();
        self.cache.end(&slot, || {
            slot.state.send_modify(|state| {
                state.run = None;
                state.failure = outcome.map(|result| state.result = Some(result)).err();
            });
        });
        let is_posted = slot.state.borrow().posted;
        if is_posted && let Err(error) = self.job_store.post(&slot).await {
            tracing::warn!(job = slot.id, "{error:#}");
        }
    }

    /// Tells the other processes that the run is alive, and obeys one that cancels it.
    async fn send_heartbeat(&self, slot: &JobSlot, run: &JobRun) {
        // A refresh behind a fresh result has nobody waiting for it.
        if slot.fresh_answer().is_none() {
            self.job_store.post(slot).await.ok();
            if self.job_store.is_cancelled(run.nonce).await.unwrap_or(false) {
                slot.cancel();
            }
        }
    }

    async fn work(self: Arc<Self>, slot: Arc<JobSlot>, run: JobRun, spec: JobSpec) -> Result<JobResult> {
        // In this order, a record that arrives in between holds nothing back that the snapshot lacks anyway.
        let is_stored = self.setup.source.is_none();
        let ends = if is_stored { (self.setup.partition_ends)().await } else { Vec::new() };
        let mut snapshot = self.setup.history.snapshot(&spec.funnel.key.tenant).await?;
        snapshot.hold_back(&ends);
        // Nothing tells when another source has changed.
        let inputs = if is_stored { Some(spec.inputs(&snapshot)?) } else { None };
        let earlier = slot.state.borrow().result.clone();
        if let Some(earlier) = earlier.filter(|earlier| inputs.is_some() && earlier.inputs == inputs) {
            metrics::JOBS.with_label_values(&["reused"]).inc();
            return Ok(JobResult { answer: as_of(earlier.answer, spec.as_of(&snapshot)?), at: crate::now(), inputs });
        }

        let mut changes = slot.state.subscribe();
        let _turn = tokio::select! {
            turn = self.turns.acquire() => Some(turn?),
            _ = changes.wait_for(|_| run.progress.is_cancelled()) => None,
        };
        run.progress.check()?;
        slot.state.send_modify(|state| state.run = Some(JobRun { queued: false, ..run.clone() }));
        let limits = Limits { progress: run.progress, ..self.limits.clone() };
        let source = self.setup.source.clone();
        let _timer = metrics::SECONDS.start_timer();
        let answer = tokio::task::spawn_blocking(move || match source {
            Some(source) => spec.answer_from_source(&*source, &snapshot.erasures, &limits),
            None => spec.answer_from_stored(&snapshot, &limits),
        });
        let answer = Arc::new(answer.await??);
        metrics::JOBS.with_label_values(&["completed"]).inc();
        Ok(JobResult { answer, at: crate::now(), inputs })
    }
}

/// The same answer, as of a later clock. It is copied only if that changes it.
fn as_of(mut answer: Arc<Answer>, clock: Option<String>) -> Arc<Answer> {
    if *answer.as_of() != clock {
        *Arc::make_mut(&mut answer).as_of_mut() = clock;
    }
    answer
}

fn failure(slot: &JobSlot, run: &JobRun, error: &anyhow::Error) -> JobFailure {
    let (failure, label) = if run.progress.is_cancelled() {
        (JobFailure::Cancelled, "cancelled")
    } else if let Some(invalid) = error.downcast_ref::<Invalid>() {
        (JobFailure::Refused(invalid.clone()), "refused")
    } else {
        tracing::warn!(job = slot.id, "a batch job failed: {error:#}");
        (JobFailure::Other(format!("{error:#}")), "failed")
    };
    metrics::JOBS.with_label_values(&[label]).inc();
    failure
}

//! One run of a job.

use std::sync::Arc;

use anyhow::Result;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::job::{Failure, Finished, Run, Slot};
use super::job_store::HEARTBEAT;
use super::{Error, Known, Service, metrics};
use crate::batch::sieve::Sieve;
use crate::batch::{Answer, Limits, Request, Scan, Source, Who, answer, stored};
use crate::history::Snapshot;
use crate::model::{CohortBy, DAY, Funnel, HOUR, Invalid, Millis, Vocabulary, rfc3339};
use crate::rollup::Selection;

/// What a job is to work out.
pub struct Task {
    /// The same for identical requests, in every process. It begins with [`tenant_prefix`].
    pub id: String,
    pub funnel: Arc<Funnel>,
    /// The tenant's newest erasure.
    pub erasure: u64,
    request: Request,
    known: Known,
    now: Millis,
}

pub fn tenant_prefix(tenant: &str) -> String {
    format!("{:08x}", xxh3_64(tenant.as_bytes()) >> 32)
}

fn hashed(parts: &impl serde::Serialize) -> u128 {
    xxh3_128(&serde_json::to_vec(parts).expect("plain data serializes"))
}

impl Task {
    pub fn new(
        funnel: Arc<Funnel>,
        mut request: Request,
        known: Known,
        erasure: u64,
        salt: &str,
    ) -> Result<Self, Invalid> {
        let now = crate::now();
        Sieve::new(&funnel, &request, None, now)?;
        if let Request::Who(Who { after, limit, .. }) = &mut request {
            (*after, *limit) = (None, None);
        }
        let query = request.query_mut();
        (query.source, query.tenant_id) = (crate::model::Source::Batch, Some(funnel.key.tenant.clone()));
        // A shorthand range is another range as the hours pass.
        let Selection { start, end, .. } = Selection::new(&funnel, query, None, now)?;
        let hash = hashed(&(salt, &funnel.key, funnel.version, &request, start, end, erasure, &known.warnings));
        let id = format!("{}{:024x}", tenant_prefix(&funnel.key.tenant), hash >> 32);
        Ok(Self { id, funnel, erasure, request, known, now })
    }

    /// A hash of all in the snapshot that the answer depends on. Once every window of the range has closed, that leaves
    /// out the clock, and the answer lasts until late events arrive.
    fn inputs(&self, snapshot: &Snapshot) -> Result<u64> {
        let (funnel, query) = (&*self.funnel, self.request.query());
        let times = Sieve::new(funnel, &self.request, snapshot.clock, self.now)?.times;
        let selection = Selection::new(funnel, query, snapshot.clock, self.now)?;
        let rest_of_week = if query.cohort_by == Some(CohortBy::EntryWeek) { 7 * DAY } else { 0 };
        let is_open = selection.is_open(funnel.calendar.span_at(selection.end.saturating_sub(1)).end + rest_of_week);
        let files: Vec<_> = stored::files_for(snapshot, &times).map(|file| &file.name).collect();
        let horizon = snapshot.horizon.max(times.start);
        Ok(hashed(&(files, times.end, horizon, snapshot.clock.filter(|_| is_open))) as u64)
    }

    fn answer(&self, source: &dyn Source, limits: &Limits) -> Result<Answer> {
        let source = Named { source, seen: &self.known.vocabulary };
        let mut answer = answer(&self.funnel, &self.request, &source, limits, self.now)?;
        answer.warnings_mut().extend_from_slice(&self.known.warnings);
        Ok(answer)
    }

    fn answer_from_stored(&self, snapshot: &Snapshot, limits: &Limits) -> Result<Answer> {
        let mut answer = self.answer(snapshot, limits)?;
        let start = Selection::new(&self.funnel, self.request.query(), None, self.now)?.start;
        let since = snapshot.oldest_time()?.map(|oldest| oldest.max(snapshot.horizon));
        answer.warnings_mut().extend(match since {
            None => Some("No events are stored yet. They are from the first checkpoint on.".to_owned()),
            Some(since) if start != Millis::MIN && (start + HOUR <= since || start < snapshot.horizon) => {
                Some(format!("The range starts before the stored events, which begin at {}.", rfc3339(since)))
            }
            Some(since) if start < since && since == snapshot.horizon => {
                Some(format!("Events before {} are past the retention, and are left out.", rfc3339(since)))
            }
            Some(_) => None,
        });
        Ok(answer)
    }
}

/// A source, and names that its tenant is known to use.
struct Named<'a> {
    source: &'a dyn Source,
    seen: &'a Vocabulary,
}

impl Source for Named<'_> {
    fn read(&self, scan: &Scan) -> Result<()> {
        scan.show_vocabulary(self.seen);
        self.source.read(scan)
    }
}

impl Service {
    /// Starts a run in the slot, unless it has one.
    pub(super) fn begin(&self, slot: &Arc<Slot>, task: Task) -> Result<(), Error> {
        let settings = &self.0.setup.settings;
        if !slot.is_running() && self.0.jobs.under_way() >= settings.concurrency + settings.queue {
            return Err(Error::Busy(settings.queue));
        }
        let run = Run { nonce: fastrand::u64(..), progress: Arc::default(), queued: true };
        if slot.state.send_if_modified(|state| state.run.is_none() && state.run.replace(run.clone()).is_none()) {
            tokio::spawn(self.clone().run_job(Arc::clone(slot), run, task));
        }
        Ok(())
    }

    async fn run_job(self, slot: Arc<Slot>, run: Run, task: Task) {
        metrics::UNDER_WAY.inc();
        let outcome = tokio::select! {
            outcome = self.work(&slot, &run, task) => outcome,
            never = self.keep_posting(&slot, &run) => never,
        };
        let outcome = outcome.map_err(|error| {
            let (failure, label) = match error.downcast_ref::<Invalid>() {
                _ if run.progress.check().is_err() => (Failure::Cancelled, "cancelled"),
                Some(invalid) => (Failure::Refused(invalid.clone()), "refused"),
                None => {
                    tracing::warn!(job = slot.id, "a batch job failed: {error:#}");
                    (Failure::Other(format!("{error:#}")), "failed")
                }
            };
            metrics::JOBS.with_label_values(&[label]).inc();
            failure
        });
        metrics::UNDER_WAY.dec();
        slot.state.send_modify(|state| {
            (state.run, state.failure) = (None, outcome.as_ref().err().cloned());
            state.result = outcome.ok().map(Arc::new).or(state.result.take());
        });
        if slot.state.borrow().posted {
            self.0.job_store.post(&slot).await.inspect_err(|error| tracing::warn!(job = slot.id, "{error:#}")).ok();
        }
        self.0.jobs.trim(&self.0.setup.history.erasures().borrow());
    }

    /// Tells the other processes that the run is alive, and obeys one that cancels it.
    async fn keep_posting(&self, slot: &Arc<Slot>, run: &Run) -> Result<Finished> {
        loop {
            tokio::time::sleep(HEARTBEAT).await;
            if slot.fresh_result().is_none() {
                // A task of its own: were the write dropped half done, it could land after the job's last.
                let (service, posted) = (self.clone(), Arc::clone(slot));
                tokio::spawn(async move { service.0.job_store.post(&posted).await }).await.ok();
                if self.0.job_store.is_cancelled(run.nonce).await.unwrap_or(false) {
                    slot.cancel();
                }
            }
        }
    }

    async fn work(&self, slot: &Slot, run: &Run, task: Task) -> Result<Finished> {
        let setup = &self.0.setup;
        let snapshot = setup.history.snapshot(&task.funnel.key.tenant).await?;
        let inputs = setup.source.is_none().then(|| task.inputs(&snapshot)).transpose()?;
        let earlier = slot.state.borrow().result.clone();
        if let Some(earlier) = earlier.filter(|earlier| inputs.is_some() && earlier.inputs == inputs) {
            let mut answer = earlier.answer.clone();
            *answer.as_of_mut() = snapshot.clock.map(rfc3339);
            metrics::JOBS.with_label_values(&["reused"]).inc();
            return Ok(Finished { answer, at: crate::now(), inputs });
        }

        let mut changes = slot.state.subscribe();
        let _turn = tokio::select! {
            turn = self.0.turns.acquire() => Some(turn?),
            _ = changes.wait_for(|_| run.progress.check().is_err()) => None,
        };
        run.progress.check()?;
        slot.state.send_modify(|state| state.run.iter_mut().for_each(|run| run.queued = false));
        let (memory, spill_dir) = (setup.settings.memory.as_u64() as usize, setup.dir.clone());
        let limits = Limits { memory, spill_dir, progress: Arc::clone(&run.progress), ..Limits::default() };
        let (external, _timer) = (setup.source.clone(), metrics::SECONDS.start_timer());
        let work = move || match external {
            Some(source) => task.answer(&stored::Unerased { source: &*source, erasures: &snapshot.erasures }, &limits),
            None => task.answer_from_stored(&snapshot, &limits),
        };
        let answer = tokio::task::spawn_blocking(work).await??;
        metrics::JOBS.with_label_values(&["completed"]).inc();
        Ok(Finished { answer, at: crate::now(), inputs })
    }
}

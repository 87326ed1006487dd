//! The life of a partition in this process: take it, count, checkpoint, and let it go.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::{MissedTickBehavior, interval_at, sleep};
use tokio_util::sync::CancellationToken;

use super::checkpoint::Checkpointer;
use super::context::{Context, blocking};
use super::metrics;
use super::task::{Checkpointed, State, Task};
use super::worker::Workers;
use crate::live::{NewerFormat, Partition, Progress};
use crate::store::{Lease, Refusal};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(15);

pub struct Ownership {
    pub context: Arc<Context>,
    pub workers: Arc<Workers>,
    pub partition: u32,
    pub released: CancellationToken,
}

impl Ownership {
    /// Keeps the partition until it is released. Whatever goes wrong, the way on is from its last checkpoint.
    pub async fn run(self) {
        let mut pause = FIRST_RETRY;
        loop {
            let began = Instant::now();
            let Err(error) = self.own().await else { return };
            if Refusal::is_cause_of(&error) || error.is::<NewerFormat>() {
                return self.context.fail(error);
            }
            metrics::RESTARTS.inc();
            pause = if began.elapsed() > 4 * LAST_RETRY { FIRST_RETRY } else { pause };
            tracing::warn!(partition = self.partition, "{error:#}; going back to the last checkpoint in {pause:?}");
            if self.released.run_until_cancelled(sleep(pause)).await.is_none() {
                return;
            }
            pause = (pause * 2).min(LAST_RETRY);
        }
    }

    async fn own(&self) -> Result<()> {
        let (context, partition, directory) = (&self.context, self.partition, self.directory("state"));
        let taken = context.store.take(partition, context.peers.own_address(), &directory);
        let Some(lease) = self.released.run_until_cancelled(taken).await.transpose()? else { return Ok(()) };
        let task = Arc::new(self.open(&lease).await?);
        tracing::info!(partition, epoch = %lease.epoch(), offset = task.standing().next_offset, "counting");

        context.tasks.write().insert(partition, task.clone());
        context.regroup(|_| {});
        context.publisher.attach(partition, lease.epoch(), task.clone());
        self.workers.assign(task.clone());
        let outcome = self.checkpoint_until_released(&task, Checkpointer::new(lease)).await;
        context.publisher.detach(partition);
        context.tasks.write().remove(&partition);
        metrics::forget(partition);
        blocking(move || Ok(task.close().map(|state| state.partition.close()))).await?;
        outcome
    }

    async fn open(&self, lease: &Lease) -> Result<Task> {
        let (context, partition, epoch) = (self.context.clone(), self.partition, lease.epoch());
        let (stored, directory, events) =
            (lease.progress().cloned(), self.directory("state"), self.directory("events"));
        blocking(move || {
            let asked_at = Instant::now();
            let resumes_at = stored.as_ref().map(|progress| progress.next_offset);
            let (compiled, retention) = (context.compiled.read().clone(), context.settings.retention.0);
            let mut state = Partition::open(&directory, context.budget.clone(), retention, compiled.plan.clone())?;
            if resumes_at.is_some_and(|offset| offset != state.progress.next_offset) {
                anyhow::bail!(Refusal(format!(
                    "the state of partition {partition} is not the one that its manifest describes"
                )));
            }
            let end = context
                .log
                .as_ref()
                .map(|log| log.locate(partition, &mut state.progress, resumes_at.is_none()))
                .transpose()?;
            let Progress { next_offset, records_read, .. } = state.progress;
            let state_bytes = state.storage().bytes_on_disk();
            let history = context.history.writer(partition, state.progress.erasures, &events)?;
            let task = Task::new(partition, epoch, State::new(state, history, &compiled));
            let checkpoint = Checkpointed { at: crate::now(), next_offset, records_read };
            task.update(|standing| (standing.checkpoint, standing.state_bytes) = (checkpoint, state_bytes));
            end.inspect(|&end| task.saw_end(end, asked_at));
            Ok(task)
        })
        .await
    }

    async fn checkpoint_until_released(&self, task: &Arc<Task>, mut checkpointer: Checkpointer) -> Result<()> {
        let (context, directory) = (&self.context, self.directory("checkpoint"));
        // A checkpoint at once fixes where a first start began, or a gap was accepted.
        if checkpointer
            .lease
            .progress()
            .is_none_or(|stored| stored.next_offset != task.standing().checkpoint.next_offset)
        {
            checkpointer.commit(context, task, &directory).await?;
        }
        let period = context.settings.checkpoint_interval.to_std();
        let stagger = period * (self.partition + 1) / context.store.partitions();
        let mut due = interval_at(tokio::time::Instant::now() + stagger, period);
        due.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            tokio::select! {
                biased;
                () = task.closed.cancelled() => return Err(task.take_failure()),
                () = self.released.cancelled() => break,
                _ = due.tick() => checkpointer.commit(context, task, &directory).await?,
            }
        }
        // It only spares the next owner a replay, so its failure is no failure to release.
        if let Err(error) = checkpointer.commit(context, task, &directory).await {
            tracing::warn!(partition = self.partition, "no last checkpoint: {error:#}");
        }
        context.publisher.flush().await;
        tracing::info!(partition = self.partition, "released");
        Ok(())
    }

    fn directory(&self, purpose: &str) -> PathBuf {
        self.context.settings.state_dir.join(format!("partitions/{}/{purpose}", self.partition))
    }
}

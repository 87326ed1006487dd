//! A partition's state, shared by its worker, its checkpointer, queries and the publisher.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::lag::LagTracker;
use super::report::{CheckpointReport, PartitionReport};
use crate::history::{self, History};
use crate::kafka::DeliveryTracker;
use crate::live::{BackfillPass, InputKind, InputProgress, Partition, PartitionConfig, Progress, Storage};
use crate::matching::Plan;
use crate::model::Millis;
use crate::node::metrics;
use crate::publish::ActiveFunnels;
use crate::store::{Epoch, EventFile, Manifest, Refusal};

/// What a worker holds while it reads a partition's records, and a checkpoint or a query holds for a moment.
pub struct TaskState {
    pub partition: Partition,
    pub history: history::Writer,
    /// What the publisher was last told of the funnels.
    pub(super) active_funnels: Option<Arc<ActiveFunnels>>,
    /// A funnel's counts have become whole from another time, so the publisher needs them all again.
    pub(super) republishes: bool,
}

/// Inputs for a partition to open, each at the offset to begin from.
#[derive(Debug, Default)]
pub struct NewInputs {
    pub inputs: Vec<InputProgress>,
    /// Records up to this time are skipped.
    pub gap_until: Option<Millis>,
}

pub struct Task {
    pub partition: u32,
    pub epoch: Epoch,
    pub opened_at: Instant,
    /// Cancelled when the state is gone, or is unusable.
    pub closed: CancellationToken,
    pub messages: DeliveryTracker,
    pub outcomes: DeliveryTracker,
    pub dead_letters: DeliveryTracker,
    /// A backfill begins with a checkpoint, and need not wait until one is due.
    pub checkpoint_wanted: Notify,
    backfill_offered: Notify,
    failure: Mutex<Option<anyhow::Error>>,
    state: Mutex<Option<TaskState>>,
    /// Taken after `state`, if both are.
    status: Mutex<TaskStatus>,
}

#[derive(Default)]
struct TaskStatus {
    report: PartitionReport,
    lag: LagTracker,
    unopened: Vec<NewInputs>,
    backfill: Option<(BackfillPass, Vec<EventFile>)>,
}

impl Task {
    /// Where under a partition's folder its state is restored to.
    pub fn state_directory(directory: &Path) -> PathBuf {
        directory.join("state")
    }

    /// Opens the state of `manifest`, with the inputs that `inputs` gives for its progress. It blocks.
    pub fn open(
        number: u32,
        manifest: &Manifest,
        directory: &Path,
        config: PartitionConfig,
        plan: Arc<Plan>,
        history: &History,
        inputs: impl FnOnce(&Progress) -> Result<NewInputs>,
    ) -> Result<Self> {
        let mut partition = Partition::open(number, &Self::state_directory(directory), config, plan)?;
        let progress = partition.progress();
        if manifest.progress.as_ref().is_some_and(|stored| stored.next_offset != progress.event_offsets()) {
            bail!(Refusal(format!("the state of partition {number} is not the one that its manifest describes")));
        }
        let writer = history.writer(number, progress.erasures_applied, &directory.join("events"))?;
        let NewInputs { inputs, gap_until } = inputs(progress)?;
        partition.open_inputs(inputs, gap_until);
        Ok(Self::new(manifest.epoch, partition, writer))
    }

    fn new(epoch: Epoch, partition: Partition, history: history::Writer) -> Self {
        let report = PartitionReport {
            partition: partition.number(),
            epoch,
            state_bytes: partition.storage().bytes_on_disk(),
            ..PartitionReport::default()
        };
        let task = Self {
            partition: partition.number(),
            epoch,
            opened_at: Instant::now(),
            closed: CancellationToken::new(),
            messages: DeliveryTracker::default(),
            outcomes: DeliveryTracker::default(),
            dead_letters: DeliveryTracker::default(),
            checkpoint_wanted: Notify::new(),
            backfill_offered: Notify::new(),
            failure: Mutex::default(),
            state: Mutex::default(),
            status: Mutex::new(TaskStatus { report, ..TaskStatus::default() }),
        };
        task.follow(&partition);
        task.note_checkpoint(partition.progress());
        *task.state.lock() = Some(TaskState { partition, history, active_funnels: None, republishes: false });
        task
    }

    /// `None` once the task is closed.
    pub fn state(&self) -> Option<MappedMutexGuard<'_, TaskState>> {
        let state = self.state.lock();
        MutexGuard::try_map(state, |state| state.as_mut().filter(|_| !self.closed.is_cancelled())).ok()
    }

    /// Gives the state up, so that the partition goes back to its last checkpoint.
    pub fn fail(&self, error: anyhow::Error) {
        self.failure.lock().get_or_insert(error);
        self.closed.cancel();
    }

    pub fn take_failure(&self) -> anyhow::Error {
        self.failure.lock().take().unwrap_or_else(|| anyhow::anyhow!("the partition was closed"))
    }

    /// Fails if a message or an outcome was lost. Only a replay makes those again: an outcome that was merely sent again
    /// could overtake its correction.
    pub fn check_deliveries(&self) -> Result<()> {
        anyhow::ensure!(!self.messages.has_failed(), "messages could not be written to the exchange topic");
        anyhow::ensure!(!self.outcomes.has_failed(), "outcomes could not be written to their topic");
        Ok(())
    }

    /// Returns once no thread has the state's folder open.
    pub fn close(&self) {
        self.closed.cancel();
        let state = self.state.lock().take();
        if let Some(state) = state {
            state.partition.close();
        }
    }

    pub fn report(&self) -> PartitionReport {
        let status = &mut *self.status.lock();
        let mut report = status.report.clone();
        status.lag.fill(&mut report, &self.messages);
        report
    }

    pub fn update_report(&self, change: impl FnOnce(&mut PartitionReport)) {
        change(&mut self.status.lock().report);
    }

    /// Brings the report up to date with the state. What the state has sent must be tracked by now.
    pub(super) fn follow(&self, partition: &Partition) {
        let progress = partition.progress();
        let TaskStatus { report, lag, .. } = &mut *self.status.lock();
        report.whole_revision = partition.whole_revision();
        report.offsets = progress.all_offsets();
        let awaiting = partition.awaiting_backfill().count();
        if awaiting > report.awaiting_backfill {
            self.checkpoint_wanted.notify_one();
        }
        report.awaiting_backfill = awaiting;
        report.outcomes_await_backfill = partition.awaiting_backfill().any(|planned| planned.funnel.has_outcomes());
        report.event_offsets = progress.event_offsets();
        report.records_read = progress.records_read;
        report.uses_exchange = progress.uses_exchange;
        report.clock = progress.clock();
        report.watermark = progress.watermark;
        report.oldest = progress.span.map(|(oldest, _)| oldest);
        report.gap_until = progress.gap_until;
        report.unstored_until = progress.unstored_until;
        report.cached_bytes = partition.cached_bytes() as u64;
        for input in progress.inputs.iter().filter(|input| input.kind != InputKind::Retired) {
            lag.follow(input, None);
        }
    }

    pub fn note_checkpoint(&self, progress: &Progress) {
        let read = progress.inputs.iter().filter(|input| input.kind != InputKind::Retired);
        let offsets = read.map(|input| (input.topic.clone(), input.partition, input.next_offset)).collect();
        let checkpoint = CheckpointReport { at: crate::now(), records_read: progress.records_read, offsets };
        self.update_report(|report| report.checkpoint = checkpoint);
    }

    /// Gets the flushes into storage, but for the last `allowed`. So reading waits for the disk, and flushes never pile up
    /// in memory. Gives the storage and the last flush, unless the task is closed.
    pub fn ingest_flushes(&self, allowed: u32) -> Result<Option<(Arc<Storage>, u32)>> {
        let Some(state) = self.state() else { return Ok(None) };
        let storage = state.partition.storage().clone();
        let last = state.partition.last_flush();
        drop(state);
        if last.saturating_sub(storage.ingested()) > allowed {
            storage.ingest(&storage.lock(), last - allowed).inspect_err(|_| metrics::DISK_FAILURES.inc())?;
        }
        Ok(Some((storage, last)))
    }

    /// Leaves a pass to be made, in place of any that has not begun. `files` have all that was read when it was planned.
    pub fn offer_backfill(&self, pass: BackfillPass, files: Vec<EventFile>) {
        self.status.lock().backfill = Some((pass, files));
        self.backfill_offered.notify_one();
    }

    pub async fn next_backfill(&self) -> (BackfillPass, Vec<EventFile>) {
        loop {
            match self.take_offered_backfill() {
                Some(offered) => return offered,
                None => self.backfill_offered.notified().await,
            }
        }
    }

    pub fn take_offered_backfill(&self) -> Option<(BackfillPass, Vec<EventFile>)> {
        let mut status = self.status.lock();
        // A checkpoint that began before the last pass ended has planned it once more.
        status.backfill.take().filter(|_| status.report.awaiting_backfill > 0)
    }

    /// Leaves inputs for the worker to open. They count as unread from now on.
    pub fn offer_inputs(&self, new: NewInputs) {
        let mut status = self.status.lock();
        for input in &new.inputs {
            status.lag.follow(input, Some(Instant::now()));
        }
        status.unopened.push(new);
    }

    pub fn take_offered_inputs(&self) -> Vec<NewInputs> {
        std::mem::take(&mut self.status.lock().unopened)
    }

    /// Notes that the partition has been given all the inputs that existed `at` that moment.
    pub fn confirm_inputs(&self, at: Instant) {
        self.status.lock().lag.confirm_inputs(at);
    }

    /// Notes that an input ended at `end` at the moment `at` or, without one, that it reaches at least that far.
    pub fn saw_end(&self, topic: &str, partition: u32, end: i64, at: Option<Instant>) {
        self.status.lock().lag.set_end(topic, partition, end, at);
    }

    /// Counts as behind until it has been seen to reach each input's end again.
    pub fn distrust(&self) {
        self.status.lock().lag.distrust();
    }
}

//! One checkpoint: the commit of a partition's state, its offsets and its stored events together.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};

use super::host::{Host, Wait};
use crate::live::{BackfillPass, Progress};
use crate::model::Millis;
use crate::node::blocking::blocking;
use crate::node::metrics;
use crate::node::task::Task;
use crate::store::{CheckpointSummary, Commit, CommitError, EventChanges, EventFile, Lease, Refusal, failpoint};

/// Commits a partition's checkpoints.
pub(super) struct Checkpointer {
    lease: Lease,
    /// Where a checkpoint's files are linked until they are uploaded.
    directory: PathBuf,
    /// Stored events of checkpoints that failed before the lease was told of them.
    events: EventChanges,
}

/// All that belongs to one moment of a partition.
struct Cut {
    progress: Progress,
    events: EventChanges,
    sent: SendMarks,
    had_read_all: bool,
    backfill: Option<BackfillPass>,
    /// Whether the state is in the folder.
    written: Result<()>,
}

/// What had been sent at the cut.
#[derive(Clone, Copy)]
struct SendMarks {
    messages: u64,
    outcomes: u64,
    dead_letters: u64,
}

impl Checkpointer {
    pub fn new(lease: Lease, directory: PathBuf) -> Self {
        Self { lease, directory, events: EventChanges::default() }
    }

    /// An error means that the state must be given up. A checkpoint that only failed is logged, and the next one
    /// covers what it would have.
    pub async fn commit(&mut self, host: &impl Host, task: &Arc<Task>) -> Result<()> {
        if let Err(obstacle) = self.try_commit(host, task).await? {
            tracing::warn!(partition = task.partition, "no checkpoint: {obstacle:#}");
        }
        let _ = tokio::fs::remove_dir_all(&self.directory).await;
        Ok(())
    }

    /// The inner error is one that the state survives.
    async fn try_commit(&mut self, host: &impl Host, task: &Arc<Task>) -> Result<Result<()>> {
        let stream_clock = host.stream_clock().await;
        let cut = {
            let task = task.clone();
            let listed = self.lease.manifest().events.clone();
            let directory = self.directory.clone();
            blocking(move || cut(&task, &listed, &directory)).await?
        };
        self.events.extend(cut.events);
        if let obstacle @ Err(_) = wait_for_sends(host, task, cut.sent).await?.and(cut.written) {
            return Ok(obstacle);
        }
        host.before_commit().await;
        failpoint("checkpoint-cut");

        let progress = summary(&cut.progress, stream_clock.filter(|_| cut.had_read_all));
        let events = std::mem::take(&mut self.events);
        match self.lease.commit(Commit { dir: self.directory.clone(), progress, events }).await {
            Ok(()) => {
                task.note_checkpoint(&cut.progress);
                if let Some(pass) = cut.backfill {
                    task.offer_backfill(pass, self.lease.manifest().events.clone());
                }
                host.after_commit(&cut.progress);
                Ok(Ok(()))
            }
            Err(fenced @ CommitError::Fenced) => Err(anyhow!(fenced)),
            Err(CommitError::Failed(error)) if Refusal::is_cause_of(&error) => Err(error),
            Err(CommitError::Failed(error)) => Ok(Err(error)),
        }
    }
}

/// Holds the partition only to take its changes; the disk is written after it has been let go.
fn cut(task: &Task, listed: &[EventFile], directory: &Path) -> Result<Cut> {
    let storage = task.state().ok_or_else(|| task.take_failure())?.partition.storage().clone();
    let lock = storage.lock();

    let mut state = task.state().ok_or_else(|| task.take_failure())?;
    let stalled_at = Instant::now();
    state.partition.flush();
    let last_flush = state.partition.last_flush();
    let progress = state.partition.progress().clone();
    let backfill = state.partition.plan_backfill();
    let report = task.report();
    let events = state.history.close(listed, progress.clock(), report.is_behind);
    let events = events.inspect_err(|_| metrics::DISK_FAILURES.inc())?;
    let sent = SendMarks {
        messages: task.messages.mark(),
        outcomes: task.outcomes.mark(),
        dead_letters: task.dead_letters.mark(),
    };
    drop(state);
    metrics::CHECKPOINT_STALL.observe(stalled_at.elapsed().as_secs_f64());

    let _ = std::fs::remove_dir_all(directory);
    let written = storage.ingest(&lock, last_flush).and_then(|()| storage.checkpoint(&lock, directory));
    let written = match written.inspect_err(|_| metrics::DISK_FAILURES.inc()) {
        // RocksDB gets over a full disk. After any other fault it may refuse all writes until it is opened again.
        Err(error) if storage.has_room() => return Err(error),
        written => written,
    };
    task.update_report(|report| report.state_bytes = storage.bytes_on_disk());
    Ok(Cut { progress, events, sent, backfill, had_read_all: report.lag() == 0 && !report.is_behind, written })
}

/// A replay from the checkpoint will not send again what was sent before it, so all that must have arrived.
/// The inner error is one that the state survives.
async fn wait_for_sends(host: &impl Host, task: &Arc<Task>, sent: SendMarks) -> Result<Result<()>> {
    let ended = async {
        task.messages.wait_for(sent.messages).await;
        task.outcomes.wait_for(sent.outcomes).await;
        task.dead_letters.wait_for(sent.dead_letters).await;
    };
    tokio::select! {
        biased;
        () = ended => {}
        () = host.wait(Wait::Deliveries) => return Ok(Err(anyhow!("records are still waiting to be written to Kafka"))),
    }
    task.check_deliveries()?;
    let undelivered = task.dead_letters.take_undelivered();
    ensure!(undelivered.is_complete(), "too many dead letters are waiting for their topic");
    let Some(transport) = host.outbox().dead_letters.clone().filter(|_| !undelivered.is_empty()) else {
        return Ok(Ok(()));
    };
    // A rejected record stops no counting, but no checkpoint passes it until its letter is written.
    let letters: Vec<_> = undelivered.records.into_iter().map(|letter| task.dead_letters.track(letter)).collect();
    blocking(move || {
        for letter in letters {
            transport.send(letter);
        }
        Ok(Err(anyhow!("dead letters are waiting for their topic")))
    })
    .await
}

fn summary(progress: &Progress, stream_clock: Option<Millis>) -> CheckpointSummary {
    CheckpointSummary {
        next_offset: progress.event_offsets(),
        records_read: progress.records_read,
        clock: progress.clock(),
        stream_clock,
        erasures_applied: progress.erasures_applied,
        erasures_unpurged: progress.erasures_applied - progress.erasures_purged,
    }
}

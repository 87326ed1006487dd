//! One checkpoint: the commit of a partition's state, its offset and its stored events together.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context as _, Result, anyhow};

use super::context::{Context, blocking};
use super::metrics;
use super::task::{Checkpointed, Task};
use crate::store::{self, Commit, CommitError, EventChanges, Lease, Refusal, failpoint};

/// Commits a partition's checkpoints.
pub struct Checkpointer {
    pub lease: Lease,
    /// Stored events of checkpoints that failed before the lease was told of them.
    events: EventChanges,
}

impl Checkpointer {
    pub fn new(lease: Lease) -> Self {
        Self { lease, events: EventChanges::default() }
    }

    /// An error means that the state must be given up. A checkpoint that only failed is logged, and the next one
    /// covers what it would have.
    pub async fn commit(&mut self, context: &Arc<Context>, task: &Arc<Task>, directory: &Path) -> Result<()> {
        let cut = {
            let (task, listed, directory) = (task.clone(), self.lease.manifest().events.clone(), directory.to_owned());
            blocking(move || cut(&task, &listed, &directory)).await?
        };
        self.events.extend(cut.events);
        let [outcomes, dead_letters] = cut.receipts;
        // Outcomes are made again by a replay, since one that was sent again could overtake its correction.
        anyhow::ensure!(outcomes.settled().await.letters.is_empty(), "outcomes could not be written to their topic");
        let undelivered = dead_letters.settled().await;
        anyhow::ensure!(undelivered.has_all(), "too many dead letters are waiting for their topic");
        if !undelivered.letters.is_empty() {
            // A rejected record stops no counting, but no checkpoint passes it until its letter is written.
            tracing::warn!(partition = task.partition, "no checkpoint: dead letters are waiting for their topic");
            let (context, task) = (context.clone(), task.clone());
            return blocking(move || {
                let receipts = task.state().context("the partition is closed")?.receipts[1].clone();
                undelivered.letters.into_iter().for_each(|letter| context.outbox.send(letter, &receipts));
                Ok(())
            })
            .await;
        }
        if let Err(error) = cut.written {
            tracing::warn!(partition = task.partition, "no checkpoint: {error:#}");
            return Ok(());
        }
        // A store that cannot take these fails the commit too.
        let _ = context.seen.save_names().await;
        failpoint("checkpoint-cut");

        let store::Progress { next_offset, records_read, .. } = cut.progress;
        let commit =
            Commit { dir: directory.to_owned(), progress: cut.progress, events: std::mem::take(&mut self.events) };
        let committed = self.lease.commit(commit).await;
        let _ = tokio::fs::remove_dir_all(directory).await;
        match committed {
            Ok(()) => {
                task.update(|standing| {
                    standing.checkpoint = Checkpointed { at: crate::now(), next_offset, records_read }
                });
                context.log.as_ref().map(|log| log.commits.lock().insert(task.partition, next_offset));
                Ok(())
            }
            Err(fenced @ CommitError::Fenced) => Err(anyhow!(fenced)),
            Err(CommitError::Failed(error)) if Refusal::is_cause_of(&error) => Err(error),
            Err(CommitError::Failed(error)) => {
                tracing::warn!(partition = task.partition, "no checkpoint: {error:#}");
                Ok(())
            }
        }
    }
}

/// All that belongs to one offset.
struct Cut {
    progress: store::Progress,
    events: EventChanges,
    receipts: [Arc<crate::kafka::Receipts>; 2],
    /// Whether the state is in the folder.
    written: Result<()>,
}

/// Holds the partition only to hand its changes over; the disk is written after it has been let go.
fn cut(task: &Task, listed: &[store::EventFile], directory: &Path) -> Result<Cut> {
    let storage = task.state().context("the partition is closed")?.partition.storage().clone();
    let gate = storage.gate();

    let mut state = task.state().context("the partition is closed")?;
    let stalled_at = Instant::now();
    state.partition.spill();
    let (spill, now) = (state.partition.last_spill(), &state.partition.progress);
    let progress = store::Progress {
        next_offset: now.next_offset,
        records_read: now.records_read,
        clock: now.clock,
        cursor: now.cursor.clone(),
        erasures_applied: now.erasures,
    };
    let events = state
        .history
        .close(listed, progress.clock, task.standing().is_behind)
        .inspect_err(|_| metrics::DISK_FAILURES.inc())?;
    let receipts = std::mem::take(&mut state.receipts);
    drop(state);
    metrics::CHECKPOINT_STALL.observe(stalled_at.elapsed().as_secs_f64());

    let _ = std::fs::remove_dir_all(directory);
    let written = storage.land(&gate, spill).and_then(|()| storage.checkpoint(&gate, directory));
    let written = match written.inspect_err(|_| metrics::DISK_FAILURES.inc()) {
        // RocksDB gets over a full disk. After any other fault it may refuse all writes until it is opened again.
        Err(error) if storage.has_room() => return Err(error),
        written => written,
    };
    task.update(|standing| standing.state_bytes = storage.bytes_on_disk());
    Ok(Cut { progress, events, receipts, written })
}

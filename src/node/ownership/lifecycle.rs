//! Keeping a partition until it is released. Whatever goes wrong, the way on is from its last checkpoint.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use backon::{BackoffBuilder, ExponentialBuilder};
use tokio_util::sync::CancellationToken;

use super::checkpoint::Checkpointer;
use super::host::{Host, Wait};
use crate::live::NewerFormat;
use crate::node::blocking::blocking;
use crate::node::metrics;
use crate::node::task::Task;
use crate::store::Refusal;

const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// A failure after this long is unrelated to the one before.
const STABLE_AFTER: Duration = Duration::from_secs(60);

/// Fails only with what trying again will not mend.
pub async fn keep_partition(host: &impl Host, partition: u32, released: &CancellationToken) -> Result<()> {
    let backoff = ExponentialBuilder::new().with_max_delay(LONGEST_PAUSE).without_max_times();
    let mut pauses = backoff.build();
    loop {
        let began = Instant::now();
        let Err(error) = own(host, partition, released).await else { return Ok(()) };
        if Refusal::is_cause_of(&error) || error.is::<NewerFormat>() {
            return Err(error);
        }
        metrics::RESTARTS.inc();
        if began.elapsed() > STABLE_AFTER {
            pauses = backoff.build();
        }
        let pause = pauses.next().unwrap_or(LONGEST_PAUSE);
        tracing::warn!(partition, "{error:#}; going back to the last checkpoint in {pause:?}");
        if released.run_until_cancelled(host.wait(Wait::Retry(pause))).await.is_none() {
            return Ok(());
        }
    }
}

/// One ownership: from the fence until the partition is released or fails.
async fn own(host: &impl Host, partition: u32, released: &CancellationToken) -> Result<()> {
    let directory = host.directory(partition);
    let state = Task::state_directory(&directory);
    let taken = host.store().take(partition, host.address(), &state);
    let Some(lease) = released.run_until_cancelled(taken).await.transpose()? else { return Ok(()) };
    let task = Arc::new(host.open(partition, &lease, &directory).await?);
    tracing::info!(partition, epoch = %lease.epoch(), offset = task.report().event_offsets, "counting");

    // A checkpoint at once fixes where a first start began, or a gap was accepted.
    let has_moved = lease.progress().is_none_or(|stored| stored.next_offset != task.report().event_offsets);
    host.attach(&task);
    let mut checkpointer = Checkpointer::new(lease, directory.join("checkpoint"));
    let outcome = async {
        if has_moved {
            checkpointer.commit(host, &task).await?;
        }
        checkpoint_until_released(host, &task, &mut checkpointer, released).await
    }
    .await;
    host.detach(&task, outcome.is_ok()).await;
    blocking(move || {
        task.close();
        Ok(())
    })
    .await?;
    outcome
}

async fn checkpoint_until_released(
    host: &impl Host,
    task: &Arc<Task>,
    checkpointer: &mut Checkpointer,
    released: &CancellationToken,
) -> Result<()> {
    loop {
        tokio::select! {
            biased;
            () = task.closed.cancelled() => return Err(task.take_failure()),
            () = released.cancelled() => break,
            () = host.wait(Wait::Checkpoint(task)) => checkpointer.commit(host, task).await?,
        }
    }
    // It only spares the next owner a replay, so its failure is no failure to release.
    if let Err(error) = checkpointer.commit(host, task).await {
        tracing::warn!(partition = task.partition, "no last checkpoint: {error:#}");
    }
    tracing::info!(partition = task.partition, "released");
    Ok(())
}

//! Running each task's backfills beside its reading.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::blocking::blocking;
use super::handle::Node;
use super::metrics;
use super::task::{Backfill, Task, WorkerTools};
use crate::live::WorkerScratch;
use crate::matching::Plan;

const RETRY_AFTER: Duration = Duration::from_secs(10);

/// Ends when the task is closed.
pub async fn run(node: Node, task: Arc<Task>) {
    let partition = task.partition;
    let each_backfill = async {
        loop {
            let (pass, files) = task.next_backfill().await;
            let began = Instant::now();
            let funnels = pass.funnels.len();
            tracing::info!(partition, funnels, "backfilling");
            match async { make_pass(&node, &task, Arc::new(Backfill::new(pass, partition, &files)?)).await }.await {
                Ok(()) => tracing::info!(partition, funnels, "backfilled in {:.1?}", began.elapsed()),
                Err(_) if task.closed.is_cancelled() => return,
                Err(error) => {
                    metrics::BACKFILL_FAILURES.inc();
                    tracing::warn!(partition, "cannot backfill: {error:#}; trying again in {RETRY_AFTER:?}");
                    tokio::time::sleep(RETRY_AFTER).await;
                }
            }
        }
    };
    task.closed.run_until_cancelled(each_backfill).await;
}

async fn make_pass(node: &Node, task: &Arc<Task>, backfill: Arc<Backfill>) -> Result<()> {
    let pipeline = &node.pipeline;
    let mut tools = WorkerTools { scratch: WorkerScratch::new(&pipeline.events, &Plan::default())?, observer: None };
    let mut rows_left: u64 = backfill.files.iter().map(|file| file.stats.rows).sum();
    task.update_report(|report| report.backfill_rows_left = rows_left);

    let turn = pipeline.backfill_turns.acquire().await?;
    for file in backfill.files.clone() {
        rows_left -= file.stats.rows;
        let (backfill, pipeline, reading) = (backfill.clone(), pipeline.clone(), task.clone());
        tools = blocking(move || {
            backfill.read_file(&file, &pipeline.history, &reading, &pipeline.outbox, &mut tools)?;
            Ok(tools)
        })
        .await?;
        // Messages must not pile up while the exchange cannot take them.
        task.messages.wait_for(task.messages.mark()).await;
        task.update_report(|report| report.backfill_rows_left = rows_left);
    }
    drop(turn);

    if task.report().uses_exchange && pipeline.store.partitions() > 1 {
        node.cluster.await_arrivals().await;
    }
    let (pipeline, task) = (pipeline.clone(), task.clone());
    blocking(move || {
        task.check_deliveries()?;
        backfill.finish(&task, &pipeline.outbox, &mut tools);
        Ok(())
    })
    .await
}

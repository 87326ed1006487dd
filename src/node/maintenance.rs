//! What a process keeps an eye on.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use hashbrown::HashSet;
use tokio::time::sleep;

use super::blocking::blocking;
use super::handle::Node;
use super::task::PartitionReport;
use crate::kafka::Producer;
use crate::matching::Plan;
use crate::model::Funnel;

const TICK: Duration = Duration::from_millis(500);
const WARN_OF_REJECTIONS_EVERY: Duration = Duration::from_secs(300);

/// Runs until the process must stop. `producers` are those of dead letters and outcomes.
pub async fn run(node: &Node, producers: &[Arc<Producer>]) -> Result<Infallible> {
    let watch_kafka = async {
        let Some(kafka) = &node.pipeline.kafka else { return std::future::pending().await };
        kafka.watch(&node.process).await
    };
    tokio::select! {
        failed = tick(node, producers) => failed,
        failed = compile(node) => failed,
        failed = watch_kafka => failed,
        never = node.cluster.follow_settled_clock() => match never {},
        refusal = node.pipeline.publisher.refused() => Err(refusal.into()),
    }
}

async fn tick(node: &Node, producers: &[Arc<Producer>]) -> Result<Infallible> {
    let mut warned_at: Option<Instant> = None;
    loop {
        producers.iter().try_for_each(|producer| producer.check())?;
        let tasks = node.process.tasks();
        for task in &tasks {
            if node.process.was_frozen() {
                task.distrust();
            }
            task.update_gauges();
        }
        node.process.note_awake();
        let reports: Vec<_> = tasks.iter().map(|task| task.report()).collect();
        if warned_at.is_none_or(|at| at.elapsed() > WARN_OF_REJECTIONS_EVERY)
            && let Some(warning) = PartitionReport::mostly_rejected(reports.iter())
        {
            tracing::warn!("{warning}");
            warned_at = Some(Instant::now());
        }
        sleep(TICK).await;
    }
}

/// Keeps the plan in step with the definitions.
async fn compile(node: &Node) -> Result<Infallible> {
    let mut changes = node.pipeline.catalog.watch();
    let mut warned_of = HashSet::new();
    loop {
        let definitions = changes.borrow_and_update().clone();
        for (funnel, _) in definitions.live() {
            if let Some(fault) = shortcoming(node, &funnel)
                && warned_of.insert((funnel.key.clone(), funnel.version))
            {
                tracing::warn!("funnel {}: {fault}", funnel.key);
            }
        }
        if definitions.revision() != node.pipeline.plan.borrow().revision {
            let plan = blocking(move || Ok(Plan::live(definitions.revision(), definitions.live()))).await?;
            node.pipeline.plan.send_replace(Arc::new(plan));
        }
        changes.changed().await?;
    }
}

fn shortcoming(node: &Node, funnel: &Funnel) -> Option<&'static str> {
    if funnel.has_outcomes() && node.pipeline.outbox.outcomes.is_none() {
        Some("it has outcomes, but kafka.outcomes_topic is not set, so none are sent")
    } else if funnel.window > node.process.settings.retention.0 {
        Some("its window is longer than the retention, so no live day ever closes and no attempt is reported dropped")
    } else {
        None
    }
}

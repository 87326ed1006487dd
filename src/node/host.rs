//! A running process as the host of its partitions.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::backfills;
use super::blocking::blocking;
use super::handle::Node;
use super::ownership::{Host, Wait};
use super::task::{NewInputs, Outbox, Task};
use super::workers::Workers;
use crate::live::{InputKind, InputProgress, Progress};
use crate::model::Millis;
use crate::store::{Lease, Store};

const DELIVERY_TIMEOUT: Duration = Duration::from_secs(8);
const SURVEY_TIMEOUT: Duration = Duration::from_secs(1);

pub struct ProcessHost {
    pub node: Node,
    pub workers: Workers,
}

impl Host for ProcessHost {
    fn store(&self) -> &Store {
        &self.node.pipeline.store
    }

    fn address(&self) -> &str {
        self.node.cluster.own_address()
    }

    fn directory(&self, partition: u32) -> PathBuf {
        self.node.process.settings.state_dir.join(format!("partitions/{partition}"))
    }

    fn outbox(&self) -> &Arc<Outbox> {
        &self.node.pipeline.outbox
    }

    async fn open(&self, partition: u32, lease: &Lease, directory: &Path) -> Result<Task> {
        let pipeline = self.node.pipeline.clone();
        // An earlier owner may have applied erasures that this process has not heard of. If this one read on without
        // them, it would cut the inputs at other offsets than the messages that were already sent.
        pipeline.history.erasure_log().refresh().await?;
        // Likewise, an older plan would end the activations of the newer funnels.
        pipeline.catalog.refresh().await?;
        let revision = pipeline.catalog.current().revision();
        pipeline.plan.subscribe().wait_for(|plan| plan.revision >= revision).await?;
        if let Some(kafka) = &pipeline.kafka {
            kafka.exchange.routing.refresh().await?;
        }
        let manifest = lease.manifest().clone();
        let directory = directory.to_owned();
        blocking(move || {
            let plan = pipeline.plan.borrow().clone();
            let config = pipeline.partitions.clone();
            let task =
                Task::open(
                    partition,
                    &manifest,
                    &directory,
                    config,
                    plan,
                    &pipeline.history,
                    |progress| match &pipeline.kafka {
                        Some(kafka) => kafka.first_inputs(partition, progress, manifest.progress.is_none()),
                        None => {
                            let known = progress.inputs.first().cloned().unwrap_or_default();
                            Ok(NewInputs {
                                inputs: vec![InputProgress { kind: InputKind::Events, ..known }],
                                gap_until: None,
                            })
                        }
                    },
                )?;
            if let Some(kafka) = &pipeline.kafka {
                kafka.probe_ends(&[&task])?;
            }
            Ok(task)
        })
        .await
    }

    fn attach(&self, task: &Arc<Task>) {
        self.node.process.add_task(task.clone());
        self.node.pipeline.publisher.attach(task.partition, task.epoch, task.clone());
        self.workers.assign(task.clone());
        tokio::spawn(backfills::run(self.node.clone(), task.clone()));
    }

    async fn detach(&self, task: &Task, is_released: bool) {
        let publisher = &self.node.pipeline.publisher;
        if is_released {
            publisher.flush().await;
        }
        publisher.detach(task.partition);
        self.node.process.remove_task(task.partition);
        task.remove_gauges();
    }

    async fn wait(&self, wait: Wait<'_>) {
        let pause = match wait {
            Wait::Retry(pause) => pause,
            Wait::Deliveries => DELIVERY_TIMEOUT,
            // Partitions take turns, so that their uploads do not come all at once.
            Wait::Checkpoint(task) => {
                let period = self.node.process.settings.checkpoint_interval.to_std();
                let first = task.opened_at + period * (task.partition + 1) / self.store().partitions();
                let pause = match Instant::now().checked_duration_since(first) {
                    Some(since) => period - Duration::from_nanos((since.as_nanos() % period.as_nanos()) as u64),
                    None => first.saturating_duration_since(Instant::now()),
                };
                let _ = tokio::time::timeout(pause, task.checkpoint_wanted.notified()).await;
                return;
            }
        };
        tokio::time::sleep(pause).await;
    }

    async fn stream_clock(&self) -> Option<Millis> {
        tokio::time::timeout(SURVEY_TIMEOUT, self.node.cluster.survey()).await.ok()?.as_of()
    }

    async fn before_commit(&self) {
        // A store that cannot take these fails the commit too.
        let _ = self.node.pipeline.field_catalog.save_names().await;
    }

    fn after_commit(&self, progress: &Progress) {
        if let Some(kafka) = &self.node.pipeline.kafka {
            kafka.queue_commits(progress);
        }
    }
}

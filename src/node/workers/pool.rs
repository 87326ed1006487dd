//! Giving tasks to worker threads.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anyhow::Result;
use crossbeam_channel::Sender;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::feed::EventSource;
use super::worker::Worker;
use crate::node::cluster::Cluster;
use crate::node::pipeline::Pipeline;
use crate::node::process::Process;
use crate::node::task::Task;

/// The threads end when this is dropped.
pub struct Workers(Mutex<Vec<WorkerHandle>>);

struct WorkerHandle {
    inbox: Sender<Arc<Task>>,
    given: Vec<Arc<Task>>,
}

impl Workers {
    pub fn start(
        process: &Arc<Process>,
        pipeline: &Arc<Pipeline>,
        cluster: &Arc<Cluster>,
        source: &EventSource,
    ) -> Result<Self> {
        let count = process.settings.worker_count().min(pipeline.store.partitions() as usize);
        let mut handles = Vec::new();
        for _ in 0..count {
            let (inbox, tasks) = crossbeam_channel::unbounded();
            let feed = source.feed(&pipeline.events, pipeline.partitions.budget.fetched_bytes() / count)?;
            let (process, pipeline, cluster) = (process.clone(), pipeline.clone(), cluster.clone());
            let runtime = Handle::current();
            std::thread::Builder::new().name("worker".to_owned()).spawn(move || {
                let work = || Worker::new(&pipeline, &cluster, runtime, feed)?.run(&tasks);
                process.check_outcome(catch_unwind(AssertUnwindSafe(work)));
            })?;
            handles.push(WorkerHandle { inbox, given: Vec::new() });
        }
        Ok(Self(Mutex::new(handles)))
    }

    /// Gives a task to the worker that has the fewest. It reads the partition until the task is closed.
    pub fn assign(&self, task: Arc<Task>) {
        let mut workers = self.0.lock();
        for worker in workers.iter_mut() {
            worker.given.retain(|task| !task.closed.is_cancelled());
        }
        if let Some(worker) = workers.iter_mut().min_by_key(|worker| worker.given.len()) {
            worker.given.push(task.clone());
            // A worker that is gone has already stopped the process.
            let _ = worker.inbox.send(task);
        }
    }
}

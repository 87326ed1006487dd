//! A pod as the host of one partition.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use funneld::live::{InputProgress, Progress};
use funneld::model::Millis;
use funneld::node::{Host, NewInputs, Outbox, Task, Wait, keep_partition};
use funneld::store::{Epoch, Lease, Store};
use tokio_util::sync::CancellationToken;

use crate::network::Network;
use crate::pod::{Pod, open_store};

struct PodHost {
    pod: Rc<Pod>,
    partition: u32,
    network: Network,
    store: Store,
    epoch: Cell<Epoch>,
    /// Another owner had the partition when the commit under way began.
    is_fenced: Cell<bool>,
}

/// Keeps the partition whenever it is the pod's.
pub async fn run_partition(pod: Rc<Pod>, network: Network, partition: u32) {
    let store = open_store(&network).await;
    let host = PodHost { pod, partition, network, store, epoch: Cell::default(), is_fenced: Cell::default() };
    loop {
        host.network.turn("idle").await;
        if host.pod.is_assigned(partition) {
            let released = CancellationToken::new();
            host.pod.released.borrow_mut().insert(partition, released.clone());
            keep_partition(&host, partition, &released).await.unwrap();
        }
    }
}

impl Host for PodHost {
    fn store(&self) -> &Store {
        &self.store
    }

    fn address(&self) -> &str {
        ""
    }

    fn directory(&self, partition: u32) -> PathBuf {
        self.pod.disk.join(partition.to_string())
    }

    fn outbox(&self) -> &Arc<Outbox> {
        &self.pod.outbox
    }

    async fn open(&self, partition: u32, lease: &Lease, directory: &Path) -> Result<Task> {
        let pod = &self.pod;
        let highest = &mut pod.shared.leased.borrow_mut()[partition as usize];
        assert_ne!(*highest, lease.epoch(), "two leases have one epoch");
        *highest = lease.epoch().max(*highest);
        self.epoch.set(lease.epoch());

        pod.refresh_plan();
        pod.refresh_erasures();
        let inputs = |progress: &Progress| {
            let resume = |input: InputProgress| match progress.find_input(&input.topic, input.partition) {
                Some(known) => InputProgress { kind: input.kind, ..progress.inputs[known].clone() },
                None => input,
            };
            let inputs = pod.shared.kafka.borrow().inputs_of(partition).into_iter().map(resume).collect();
            Ok(NewInputs { inputs, gap_until: None })
        };
        let plan = pod.plan.borrow().clone();
        Ok(Task::open(partition, lease.manifest(), directory, pod.config.clone(), plan, &pod.history, inputs).unwrap())
    }

    fn attach(&self, task: &Arc<Task>) {
        self.pod.tasks.borrow_mut().insert(task.partition, task.clone());
    }

    async fn detach(&self, task: &Task, _: bool) {
        self.pod.tasks.borrow_mut().remove(&task.partition);
    }

    async fn wait(&self, wait: Wait<'_>) {
        let (name, percent) = match wait {
            Wait::Retry(_) => ("retry", 100),
            Wait::Checkpoint(_) => ("checkpoint", 25),
            Wait::Deliveries => ("deliveries", 15),
        };
        loop {
            self.network.turn(name).await;
            if self.pod.shared.gets_to_it(percent) {
                return;
            }
        }
    }

    async fn stream_clock(&self) -> Option<Millis> {
        None
    }

    async fn before_commit(&self) {
        self.is_fenced.set(self.pod.shared.leased.borrow()[self.partition as usize] > self.epoch.get());
    }

    fn after_commit(&self, _: &Progress) {
        assert!(!self.is_fenced.get(), "an owner committed after the next had taken over");
    }
}

//! The partitions that this process has been given.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use hashbrown::HashMap;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::host::ProcessHost;
use super::ownership::{Host, keep_partition};

/// A stop waits for this twice at most, which is within the 30 s that Kubernetes allows by default.
const STOP_TIMEOUT: Duration = Duration::from_secs(13);

#[derive(Clone)]
struct HeldPartition {
    released: CancellationToken,
    /// Cancelled once the partition's folder is free.
    ended: CancellationToken,
}

pub struct Assignments {
    host: Arc<ProcessHost>,
    runtime: Handle,
    /// A released one stays, since its successor must wait until it has left the folder.
    by_partition: Mutex<HashMap<u32, HeldPartition>>,
}

impl Assignments {
    pub fn new(host: ProcessHost) -> Self {
        Self { host: Arc::new(host), runtime: Handle::current(), by_partition: Mutex::default() }
    }

    /// A partition that was added to the topic later is read by one of the store's, so its assignment means nothing.
    pub fn take(&self, partitions: &[u32]) {
        let ours = partitions.iter().copied().filter(|&partition| partition < self.host.store().partitions());
        self.host.node.process.change_given(|given| given.extend(ours.clone()));
        for partition in ours {
            self.take_one(partition);
        }
    }

    fn take_one(&self, partition: u32) {
        let host = self.host.clone();
        let assignment =
            HeldPartition { released: host.node.process.stopping.child_token(), ended: CancellationToken::new() };
        let previous = self.by_partition.lock().insert(partition, assignment.clone());
        self.runtime.spawn(async move {
            let _ends = assignment.ended.drop_guard();
            if let Some(previous) = previous {
                previous.released.cancel();
                previous.ended.cancelled().await;
            }
            host.node.process.depend_on(keep_partition(&*host, partition, &assignment.released)).await;
        });
    }

    /// Blocks until the partitions are released, or for `timeout`.
    pub fn release(&self, partitions: &[u32], timeout: Duration) {
        self.host.node.process.change_given(|given| given.retain(|partition| !partitions.contains(partition)));
        let leaving: Vec<_> = partitions.iter().filter_map(|it| self.by_partition.lock().get(it).cloned()).collect();
        for assignment in &leaving {
            assignment.released.cancel();
        }
        let ended = join_all(leaving.iter().map(|assignment| assignment.ended.cancelled()));
        let _ = self.runtime.block_on(async { tokio::time::timeout(timeout, ended).await });
    }

    pub fn release_all(&self) {
        self.release(&(0..self.host.store().partitions()).collect::<Vec<_>>(), STOP_TIMEOUT);
    }
}

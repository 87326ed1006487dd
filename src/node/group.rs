//! Follows the consumer group: what it assigns is taken, and what it revokes is released.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hashbrown::HashMap;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::context::Context;
use super::log::Log;
use super::ownership::Ownership;
use super::worker::Workers;
use crate::kafka::{self, Assignment, Member};

/// How long the group is kept waiting for last checkpoints. After that the next owner replays a little more.
const RELEASE_PATIENCE: Duration = Duration::from_secs(10);

/// The partitions that this process has been given.
pub struct Holdings {
    context: Arc<Context>,
    workers: Arc<Workers>,
    runtime: Handle,
    /// A released one stays, since its successor must wait until it has left the folder.
    owned: Mutex<HashMap<u32, (CancellationToken, JoinHandle<()>)>>,
}

impl Holdings {
    pub fn new(context: Arc<Context>, workers: Workers) -> Self {
        Self { context, workers: Arc::new(workers), runtime: Handle::current(), owned: Mutex::default() }
    }

    pub fn take(&self, partitions: &[u32]) {
        // One that was added to the topic is left for the check that stops the process.
        let known = partitions.iter().copied().filter(|&partition| partition < self.context.store.partitions());
        self.context.regroup(|given| given.extend(known.clone()));
        known.for_each(|partition| self.take_one(partition));
    }

    fn take_one(&self, partition: u32) {
        let mut owned = self.owned.lock();
        let (previous, released) = (owned.remove(&partition), self.context.stopping.child_token());
        let ownership = Ownership {
            context: self.context.clone(),
            workers: self.workers.clone(),
            partition,
            released: released.clone(),
        };
        let running = self.runtime.spawn(async move {
            if let Some((released, running)) = previous {
                released.cancel();
                let _ = running.await;
            }
            ownership.run().await;
        });
        owned.insert(partition, (released, running));
    }

    /// Blocks until the partitions are released, or for `patience`.
    pub fn release(&self, partitions: &[u32], patience: Duration) {
        self.context.regroup(|given| given.retain(|partition| !partitions.contains(partition)));
        let (owned, began) = (self.owned.lock(), std::time::Instant::now());
        let leaving = || partitions.iter().filter_map(|partition| owned.get(partition));
        leaving().for_each(|(released, _)| released.cancel());
        while began.elapsed() < patience && !leaving().all(|(_, running)| running.is_finished()) {
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// A stop calls this twice at most, which is within the 30 s that Kubernetes allows by default.
    pub fn release_all(&self) {
        self.release(&(0..self.context.store.partitions()).collect::<Vec<_>>(), Duration::from_secs(13));
    }
}

/// Runs the process's member of the group until the process stops. It blocks, and nothing else waits for it.
pub fn follow(log: &Log, holdings: &Arc<Holdings>) -> Result<()> {
    let (context, settings) = (&holdings.context, &log.settings);
    // What has been assigned and not yet taken. One poll may bring an assignment and its revocation.
    let gained: Arc<Mutex<Option<Vec<u32>>>> = Arc::default();
    let (noted, revoking) = (gained.clone(), holdings.clone());
    let member = Member::new(settings, move |assignment| match assignment {
        Assignment::Gained(partitions) => noted.lock().get_or_insert_default().extend(partitions),
        Assignment::Revoked(partitions) => {
            noted.lock().iter_mut().for_each(|gained| gained.retain(|partition| !partitions.contains(partition)));
            revoking.release(&partitions, RELEASE_PATIENCE);
        }
    })?;
    let marker = context.store.generation().to_string();
    let commit = || {
        for (partition, next_offset) in std::mem::take(&mut *log.commits.lock()) {
            let _ = member.commit(partition, next_offset, &marker);
        }
    };
    // Before joining, so that a stray process does not disturb the group; and again, as two may start at once.
    check_markers(context, settings, &member)?;
    member.join()?;
    while !context.stopping.is_cancelled() {
        member.poll(Duration::from_millis(if context.tasks.read().is_empty() { 10 } else { 200 }))?;
        if let Some(partitions) = { gained.lock().take() } {
            check_markers(context, settings, &member)?;
            holdings.take(&partitions);
        }
        commit();
    }
    holdings.release_all();
    commit();
    Ok(())
}

/// The group's offsets carry the generation of the store that they were committed from.
fn check_markers(context: &Context, settings: &kafka::Settings, member: &Member) -> Result<()> {
    let place = format!("consumer group {}", settings.group);
    while !context.stopping.is_cancelled() {
        match member.markers(context.store.partitions()) {
            Ok(markers) => {
                let mut generations = markers.iter().filter_map(|marker| marker.parse().ok());
                return Ok(generations.try_for_each(|found| context.store.check_marker(found, &place))?);
            }
            Err(error) => tracing::warn!("cannot read the offsets of {place}: {error:#}; trying again"),
        }
        std::thread::sleep(Duration::from_millis(200));
    }
    Ok(())
}

//! Follows the consumer group: what it assigns is taken, and what it revokes is released.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use backon::{BlockingRetryable, ConstantBuilder};
use parking_lot::Mutex;

use super::assignments::Assignments;
use super::process::Process;
use super::topics::KafkaTopics;
use crate::kafka::{Assignment, Member};
use crate::store::Store;

/// How long the group is kept waiting for last checkpoints. After that the next owner replays a little more.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(10);

/// Runs the process's member of the group until the process stops. It blocks, and nothing else waits for it.
pub fn follow(process: &Process, store: &Store, kafka: &KafkaTopics, assignments: &Arc<Assignments>) -> Result<()> {
    // What has been assigned and not yet taken. One poll may bring an assignment and its revocation.
    let gained: Arc<Mutex<Option<Vec<u32>>>> = Arc::default();
    let on_assignment = {
        let gained = gained.clone();
        let assignments = assignments.clone();
        move |assignment| match assignment {
            Assignment::Gained(partitions) => gained.lock().get_or_insert_default().extend(partitions),
            Assignment::Revoked(partitions) => {
                if let Some(gained) = &mut *gained.lock() {
                    gained.retain(|partition| !partitions.contains(partition));
                }
                assignments.release(&partitions, RELEASE_TIMEOUT);
            }
        }
    };
    let member = Member::new(&kafka.settings, on_assignment)?;
    let marker = store.generation().to_string();
    let commit = || {
        for ((topic, partition), next_offset) in kafka.take_commits() {
            let _ = member.commit(&topic, partition, next_offset, &marker);
        }
    };
    let check_markers = || check_markers(process, store, &kafka.settings.group, &member);
    // Before joining, so that a stray process does not disturb the group; and again, as two may start at once.
    check_markers()?;
    member.join()?;
    while !process.stopping.is_cancelled() {
        member.poll(Duration::from_millis(if process.tasks().is_empty() { 10 } else { 200 }))?;
        if let Some(partitions) = { gained.lock().take() } {
            check_markers()?;
            assignments.take(&partitions);
        }
        commit();
    }
    assignments.release_all();
    commit();
    Ok(())
}

/// The group's offsets carry the generation of the store that they were committed from.
fn check_markers(process: &Process, store: &Store, group: &str, member: &Member) -> Result<()> {
    let place = format!("consumer group {group}");
    let markers = (|| member.markers(store.partitions()))
        .retry(ConstantBuilder::new().with_delay(Duration::from_millis(200)).without_max_times())
        .when(|_| !process.stopping.is_cancelled())
        .notify(|error, _| tracing::warn!("cannot read the offsets of {place}: {error:#}; trying again"))
        .call();
    for generation in markers.iter().flatten().filter_map(|marker| marker.parse().ok()) {
        store.check_marker(generation, &place)?;
    }
    Ok(())
}

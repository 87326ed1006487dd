//! The process's member of the consumer group. It places partitions and fetches nothing; it is no fence.
//!
//! A member with an instance id can shut itself out. Say the coordinator is down from 0 s to 40 s. A commit made at 20 s
//! waits in librdkafka. At 30 s the session times out, and librdkafka forgets its member id. At 40 s the commit is sent
//! without one, and Kafka takes it for another process's: FENCED_INSTANCE_ID, after which that client is dead. A waiting
//! commit cannot be taken back, so the member notes when this can happen, and then joins again with a new client.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use parking_lot::Mutex;
use rdkafka::bindings as sys;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::Settings;
use super::client::{Errors, TIMEOUT, create};
use super::unassigned::has_unassigned_partitions;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Assignment {
    Gained(Vec<u32>),
    /// The group waits for the handler to return before it gives these to another process.
    Revoked(Vec<u32>),
}

type OnAssignment = Arc<dyn Fn(Assignment) + Send + Sync>;

/// One client's place in the group.
#[derive(Default)]
struct Membership {
    assigned: BTreeSet<u32>,
    /// The first assignment has come.
    has_joined: bool,
    /// The session has ended, and the next assignment has not come yet.
    is_lost: bool,
    unanswered_commits: usize,
    /// Some of those commits were made in a session that has ended.
    has_stale_commits: bool,
}

struct Handler {
    errors: Errors,
    on_assignment: OnAssignment,
    membership: Mutex<Membership>,
}

impl ClientContext for Handler {
    fn error(&self, _: KafkaError, reason: &str) {
        self.errors.report(reason);
    }
}

impl ConsumerContext for Handler {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let partitions = list.elements().iter().map(|element| element.partition() as u32).collect();
        // The group remembers what it gave; an empty list answers it without starting a fetch.
        let answered = if kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            self.gain(partitions);
            consumer.incremental_assign(&TopicPartitionList::new())
        } else {
            self.note_if_lost(consumer);
            self.revoke(partitions);
            consumer.incremental_unassign(&TopicPartitionList::new())
        };
        if let Err(error) = answered {
            self.errors.report(&error.to_string());
        }
    }

    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        let code = result.err().and_then(|error| error.rdkafka_error_code());
        // The commit that ended the client stays counted, for `Member::poll` to see.
        if !matches!(code, Some(RDKafkaErrorCode::FencedInstanceId | RDKafkaErrorCode::Fatal)) {
            let mut membership = self.membership.lock();
            membership.unanswered_commits -= 1;
            membership.has_stale_commits &= membership.unanswered_commits > 0;
        }
    }
}

impl Handler {
    fn gain(&self, partitions: Vec<u32>) {
        let mut membership = self.membership.lock();
        membership.assigned.extend(&partitions);
        membership.has_joined = true;
        membership.is_lost = false;
        drop(membership);
        (self.on_assignment)(Assignment::Gained(partitions));
    }

    /// Names only those that are still assigned, so that a client that was replaced takes none from its successor.
    fn revoke(&self, mut partitions: Vec<u32>) {
        partitions.retain(|partition| self.membership.lock().assigned.remove(partition));
        (self.on_assignment)(Assignment::Revoked(partitions));
    }

    fn note_if_lost(&self, consumer: &BaseConsumer<Self>) {
        if consumer.assignment_lost() {
            let mut membership = self.membership.lock();
            membership.is_lost = true;
            membership.has_stale_commits = membership.unanswered_commits > 0;
        }
    }
}

pub struct Member {
    settings: Settings,
    consumer: Mutex<Arc<BaseConsumer<Handler>>>,
}

impl Member {
    /// `on_assignment` is called from [`Self::poll`], and when the member is dropped.
    pub fn new(settings: &Settings, on_assignment: impl Fn(Assignment) + Send + Sync + 'static) -> Result<Self> {
        Ok(Self { settings: settings.clone(), consumer: Mutex::new(connect(settings, Arc::new(on_assignment))?) })
    }

    /// The texts that the group's offsets were committed with.
    pub fn markers(&self, partitions: u32) -> Result<Vec<String>> {
        let mut list = TopicPartitionList::new();
        list.add_partition_range(self.settings.topic(), 0, partitions as i32 - 1);
        let committed = self.consumer().committed_offsets(list, TIMEOUT)?;
        let elements = committed.elements();
        elements.iter().try_for_each(|element| element.error())?;
        let with_offset = elements.iter().filter(|element| matches!(element.offset(), Offset::Offset(_)));
        Ok(with_offset.map(|element| element.metadata().to_owned()).collect())
    }

    pub fn join(&self) -> Result<()> {
        Ok(self.consumer().subscribe(&[self.settings.topic()])?)
    }

    /// Fails if this member can never be in the group again, as when another process has taken its instance id.
    pub fn poll(&self, timeout: Duration) -> Result<()> {
        let consumer = self.consumer();
        let handler = consumer.context();
        let had_joined = handler.membership.lock().has_joined;
        if let Some(Err(error)) = consumer.poll(timeout) {
            handler.errors.report(&error.to_string());
        }
        if let Some((code, reason)) = consumer.client().fatal_error() {
            handler.note_if_lost(&consumer);
            if code != RDKafkaErrorCode::FencedInstanceId || !handler.membership.lock().has_stale_commits {
                bail!("Kafka has shut this process out of the consumer group: {reason}");
            }
            return self.replace_client(handler);
        }
        let has_just_joined = !had_joined && handler.membership.lock().has_joined;
        if has_just_joined && self.settings.instance_id.is_some() {
            return self.rebalance_if_needed(&consumer);
        }
        Ok(())
    }

    fn replace_client(&self, fenced: &Handler) -> Result<()> {
        tracing::warn!("Kafka refused a commit from a session that had ended; joining the consumer group again");
        let assigned = fenced.membership.lock().assigned.iter().copied().collect();
        fenced.revoke(assigned);
        *self.consumer.lock() = connect(&self.settings, fenced.on_assignment.clone())?;
        self.join()
    }

    /// Leaving and joining again is the only way to ask librdkafka for a rebalance. One too many does no harm.
    fn rebalance_if_needed(&self, consumer: &BaseConsumer<Handler>) -> Result<()> {
        match has_unassigned_partitions(consumer, &self.settings.group) {
            Ok(false) => return Ok(()),
            Ok(true) => tracing::info!("the consumer group has partitions with no owner; asking for a rebalance"),
            Err(error) => tracing::info!("cannot describe the consumer group: {error:#}; asking for a rebalance"),
        }
        consumer.unsubscribe();
        self.join()
    }

    /// For outside tools that watch lag. Recovery never reads the offset, so it is dropped while there is no session.
    pub fn commit(&self, topic: &str, partition: u32, next_offset: i64, marker: &str) -> Result<()> {
        let consumer = self.consumer();
        let mut membership = consumer.context().membership.lock();
        if membership.is_lost {
            return Ok(());
        }
        let mut list = TopicPartitionList::new();
        let mut element = list.add_partition(topic, partition as i32);
        element.set_offset(Offset::Offset(next_offset))?;
        element.set_metadata(marker);
        // Only the raw bindings commit without waiting and yet report the answer, to `commit_callback`.
        // SAFETY: the client is live, the list is copied, and the queue's handle is freed after its last use.
        let code = unsafe {
            let client = consumer.client().native_ptr();
            let queue = sys::rd_kafka_queue_get_consumer(client);
            let code = sys::rd_kafka_commit_queue(client, list.ptr(), queue, None, std::ptr::null_mut());
            sys::rd_kafka_queue_destroy(queue);
            code
        };
        if code != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
            bail!(KafkaError::ConsumerCommit(code.into()));
        }
        membership.unanswered_commits += 1;
        Ok(())
    }

    fn consumer(&self) -> Arc<BaseConsumer<Handler>> {
        self.consumer.lock().clone()
    }
}

fn connect(settings: &Settings, on_assignment: OnAssignment) -> Result<Arc<BaseConsumer<Handler>>> {
    // A process that comes back under its own name is worth waiting for.
    let session = if settings.instance_id.is_some() { "30000" } else { "10000" };
    let defaults = [("session.timeout.ms", session), ("heartbeat.interval.ms", "1000")];
    let mut fixed = vec![("group.id", settings.group.as_str())];
    fixed.extend(settings.instance_id.as_deref().map(|id| ("group.instance.id", id)));
    let handler = Handler { errors: Errors::default(), on_assignment, membership: Mutex::default() };
    create(settings, &defaults, &fixed, handler)
}

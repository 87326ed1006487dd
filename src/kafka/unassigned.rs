//! Finds partitions that the consumer group has given to nobody.
//!
//! A partition moves in two rebalances: the first takes it from its owner, who then starts the second. If the owner dies in
//! between and comes back under its instance id, Kafka hands it what the first rebalance left it, and starts no other.
//! The partition would then stay unread for good.

use anyhow::{Context, Result};
use bytes::Buf;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};

use super::client::TIMEOUT;

/// Whether the group has settled on an assignment that lacks a partition of what `consumer` subscribes to.
pub(super) fn has_unassigned_partitions<C: ConsumerContext>(consumer: &BaseConsumer<C>, group: &str) -> Result<bool> {
    let groups = consumer.fetch_group_list(Some(group), TIMEOUT)?;
    let group = groups.groups().first().context("Kafka does not list the group")?;
    if group.state() != "Stable" {
        return Ok(false);
    }
    let mut assigned = 0;
    for assignment in group.members().iter().filter_map(|member| member.assignment()) {
        assigned += count_partitions(assignment)?;
    }
    let mut existing = 0;
    for subscribed in consumer.subscription()?.elements() {
        let metadata = consumer.fetch_metadata(Some(subscribed.topic()), TIMEOUT)?;
        existing += metadata.topics().iter().map(|topic| topic.partitions().len()).sum::<usize>();
    }
    Ok(assigned < existing)
}

/// An assignment is a version and a list of topics, each with its name and a list of partitions.
fn count_partitions(mut assignment: &[u8]) -> Result<usize> {
    let mut count = 0;
    let _version = assignment.try_get_i16()?;
    for _ in 0..assignment.try_get_u32()? {
        let name_length = assignment.try_get_u16()?.into();
        assignment = assignment.get(name_length..).context("the assignment is cut short")?;
        for _ in 0..assignment.try_get_u32()? {
            let _partition = assignment.try_get_i32()?;
            count += 1;
        }
    }
    Ok(count)
}

//! The stored forms of a partition's progress and activations, read by their version.

use super::active::{Activation, Past};
use super::encoding::{self, Decode, Encode, FIRST_TAG};
use super::progress::{InputKind, InputProgress, Progress, RecordOffset};
use crate::model::Millis;

const PROGRESS_V2: u8 = 2;
const ACTIVATIONS_V2: u8 = 2;

#[derive(Decode)]
struct ProgressV1 {
    next_offset: i64,
    records_read: u64,
    last_record: Option<(i64, i32)>,
    cursor: Vec<u8>,
    erasures: u64,
    gap_until: Option<Millis>,
    unstored_until: Option<Millis>,
    _splits_users: bool,
    clock: Option<Millis>,
    span: Option<(Millis, Millis)>,
    watermark: Option<Millis>,
    next_activation: u32,
    compacted_to: Option<Millis>,
    passed: Option<Millis>,
}

#[derive(Encode, Decode)]
struct ProgressV2 {
    inputs: Vec<InputV2>,
    cursor: Vec<u8>,
    records_read: u64,
    uses_exchange: bool,
    erasures_applied: u64,
    erasures_purged: u64,
    gap_until: Option<Millis>,
    unstored_until: Option<Millis>,
    span: Option<(Millis, Millis)>,
    watermark: Option<Millis>,
    format_1_until: Option<Millis>,
    next_activation: u32,
    compacted_to: Option<Millis>,
    purged_at: Option<Millis>,
    passed: Option<Millis>,
    local_records: i64,
}

#[derive(Encode, Decode)]
struct InputV2 {
    is_exchange: bool,
    topic: String,
    topic_id: String,
    partition: u32,
    next_offset: i64,
    last_record: Option<(i64, Option<i32>)>,
    clock: Option<Millis>,
}

#[derive(Decode)]
struct ActivationV1 {
    funnel: [u8; 16],
    id: u32,
    since: Millis,
}

#[derive(Encode, Decode)]
struct ActivationV2 {
    funnel: [u8; 16],
    id: u32,
    since: Millis,
    live_from: Millis,
    /// `None` while it awaits its backfill.
    whole_after: Option<Millis>,
}

/// `None` for a new state. Format 1 had one input and did not name it: that is `partition` of `first_topic`.
/// All inputs of events come back retired, until they are opened again.
pub fn read_progress(value: &[u8], first_topic: &str, partition: u32) -> Option<Progress> {
    let stored = match *value.first()? {
        FIRST_TAG => upgrade(encoding::headers(value).next()?, first_topic, partition),
        _ => encoding::headers(value).next()?,
    };
    let input = |input: InputV2| InputProgress {
        kind: if input.is_exchange { InputKind::Exchange } else { InputKind::Retired },
        topic: input.topic,
        topic_id: input.topic_id,
        partition: input.partition,
        next_offset: input.next_offset,
        last_record: input.last_record.map(|(offset, leader_epoch)| RecordOffset { offset, leader_epoch }),
        clock: input.clock,
    };
    Some(Progress {
        inputs: stored.inputs.into_iter().map(input).collect(),
        cursor: stored.cursor,
        records_read: stored.records_read,
        uses_exchange: stored.uses_exchange,
        erasures_applied: stored.erasures_applied,
        erasures_purged: stored.erasures_purged,
        gap_until: stored.gap_until,
        unstored_until: stored.unstored_until,
        span: stored.span,
        watermark: stored.watermark,
        format_1_until: stored.format_1_until,
        next_activation: stored.next_activation,
        compacted_to: stored.compacted_to,
        purged_at: stored.purged_at,
        passed: stored.passed,
        local_records: stored.local_records,
    })
}

fn upgrade(old: ProgressV1, topic: &str, partition: u32) -> ProgressV2 {
    let input = InputV2 {
        is_exchange: false,
        topic: topic.to_owned(),
        topic_id: String::new(),
        partition,
        next_offset: old.next_offset,
        last_record: old.last_record.map(|(offset, leader_epoch)| (offset, Some(leader_epoch))),
        clock: old.clock,
    };
    ProgressV2 {
        inputs: vec![input],
        cursor: old.cursor,
        records_read: old.records_read,
        uses_exchange: false,
        // Format 1 purged an erasure before its next checkpoint.
        erasures_applied: old.erasures,
        erasures_purged: old.erasures,
        gap_until: old.gap_until,
        unstored_until: old.unstored_until,
        span: old.span,
        watermark: old.watermark,
        format_1_until: old.span.map(|(_, newest)| newest),
        next_activation: old.next_activation,
        compacted_to: old.compacted_to,
        purged_at: None,
        passed: old.passed,
        local_records: 0,
    }
}

pub fn write_progress(progress: &Progress, out: &mut Vec<u8>) {
    let input = |input: &InputProgress| InputV2 {
        is_exchange: input.kind == InputKind::Exchange,
        topic: input.topic.clone(),
        topic_id: input.topic_id.clone(),
        partition: input.partition,
        next_offset: input.next_offset,
        last_record: input.last_record.map(|last| (last.offset, last.leader_epoch)),
        clock: input.clock,
    };
    let stored = ProgressV2 {
        inputs: progress.inputs.iter().map(input).collect(),
        cursor: progress.cursor.clone(),
        records_read: progress.records_read,
        uses_exchange: progress.uses_exchange,
        erasures_applied: progress.erasures_applied,
        erasures_purged: progress.erasures_purged,
        gap_until: progress.gap_until,
        unstored_until: progress.unstored_until,
        span: progress.span,
        watermark: progress.watermark,
        format_1_until: progress.format_1_until,
        next_activation: progress.next_activation,
        compacted_to: progress.compacted_to,
        purged_at: progress.purged_at,
        passed: progress.passed,
        local_records: progress.local_records,
    };
    encoding::put_frame(out, PROGRESS_V2, stored, &[]);
}

pub fn read_activations(value: &[u8]) -> Vec<Activation> {
    let stored: Vec<ActivationV2> = if value.first() == Some(&FIRST_TAG) {
        let upgrade = |ActivationV1 { funnel, id, since }| ActivationV2 {
            funnel,
            id,
            since,
            live_from: since,
            whole_after: Some(since),
        };
        encoding::headers::<Vec<ActivationV1>>(value).flatten().map(upgrade).collect()
    } else {
        encoding::headers::<Vec<ActivationV2>>(value).flatten().collect()
    };
    let read = |ActivationV2 { funnel, id, since, live_from, whole_after }| Activation {
        funnel,
        id,
        since,
        live_from,
        past: whole_after.map_or(Past::AwaitsBackfill, Past::WholeAfter),
    };
    stored.into_iter().map(read).collect()
}

pub fn write_activations(activations: impl Iterator<Item = Activation>, out: &mut Vec<u8>) {
    let stored = activations.map(|Activation { funnel, id, since, live_from, past }| {
        let whole_after = match past {
            Past::AwaitsBackfill => None,
            Past::WholeAfter(time) => Some(time),
        };
        ActivationV2 { funnel, id, since, live_from, whole_after }
    });
    encoding::put_frame(out, ACTIVATIONS_V2, stored.collect::<Vec<_>>(), &[]);
}

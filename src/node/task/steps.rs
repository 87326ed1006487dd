//! Stepping a partition under its lock, and carrying its effects out.

use std::sync::Arc;

use anyhow::anyhow;
use parking_lot::MappedMutexGuard;

use super::handle::{Task, TaskState};
use super::outbox::Outbox;
use crate::catalog::Observer;
use crate::history::{self, RecordPosition};
use crate::kafka::{Delivery, DeliveryTracker, OutgoingRecord, Transport};
use crate::live::{Effects, Input, OutcomeEvent, Partition, WorkerScratch};
use crate::model::{Event, Rejection};
use crate::node::metrics;

/// Well under what a broker takes by default, so that an oversized record still makes a dead letter.
const DEAD_LETTER_BYTES: usize = 900_000;
/// About how many events the share of rejected ones is taken over.
const LATELY: u64 = 10_000;

/// What one thread steps its partitions with.
pub struct WorkerTools {
    pub scratch: WorkerScratch,
    /// Learns the names that events have.
    pub observer: Option<Observer>,
}

/// A run of inputs to one partition, which is locked until [`Self::finish`].
pub struct Steps<'a> {
    task: &'a Task,
    outbox: &'a Outbox,
    state: MappedMutexGuard<'a, TaskState>,
    records_before: u64,
    output: StepOutput<'a>,
    _on_panic: FailOnPanic<'a>,
}

/// What the steps so far have left to do once the lock is released.
#[derive(Default)]
struct StepOutput<'a> {
    /// They are tracked already, so that a checkpoint which comes first waits for them.
    deliveries: Vec<(&'a dyn Transport, Delivery)>,
    accepted: u64,
    rejected: u64,
    last_rejection: Option<Rejection>,
    refused: u64,
}

impl<'a> Steps<'a> {
    /// `None` if the task is closed.
    pub fn begin(task: &'a Task, outbox: &'a Outbox) -> Option<Self> {
        let state = task.state()?;
        let records_before = state.partition.progress().records_read;
        Some(Self { task, outbox, state, records_before, output: StepOutput::default(), _on_panic: FailOnPanic(task) })
    }

    pub fn partition(&self) -> &Partition {
        &self.state.partition
    }

    /// If the step fails, so does the task, and this returns false. Nothing but [`Self::finish`] may follow.
    #[inline]
    pub fn step(&mut self, input: Input<'_>, tools: &mut WorkerTools) -> bool {
        let TaskState { partition, history, active_funnels, republishes } = &mut *self.state;
        match &input {
            Input::Plan(plan) if Arc::ptr_eq(plan, partition.plan()) => {}
            Input::Plan(_) => *active_funnels = None,
            Input::Open { gap_until: Some(_), .. } | Input::Backfilled(_) => {
                *active_funnels = None;
                *republishes = true;
            }
            _ => {}
        }
        let Self { task, outbox, .. } = *self;
        let mut effects =
            TaskEffects { task, outbox, history, observer: &mut tools.observer, output: &mut self.output };
        let Err(error) = partition.step(input, &mut tools.scratch, &mut effects) else { return true };
        tools.scratch.clear();
        task.fail(error);
        false
    }

    /// Counts what is left, lets the partition go, and sends. Sending may wait for room.
    pub fn finish(mut self, tools: &mut WorkerTools) {
        if self.task.closed.is_cancelled() {
            return tools.scratch.clear();
        }
        if !self.step(Input::EndOfBatch, tools) {
            return;
        }
        let Self { task, outbox, state, records_before, output, .. } = self;
        let progress = state.partition.progress();
        metrics::RECORDS.inc_by(progress.records_read - records_before);
        // Their records are long gone, so the partition's last one stands for them.
        if let (1.., Some(input)) = (output.refused, progress.inputs.first()) {
            let position = RecordPosition {
                topic: &input.topic,
                partition: input.partition as i32,
                offset: input.next_offset - 1,
            };
            outbox.rejections.note(task.partition, Rejection::UserLimit, output.refused, position, &[]);
        }
        task.follow(&state.partition);
        task.update_report(|report| {
            let scale = (report.accepted_lately + report.rejected_lately) / LATELY + 1;
            report.accepted_lately = report.accepted_lately / scale + output.accepted;
            report.rejected_lately = report.rejected_lately / scale + output.rejected;
            report.last_rejection = output.last_rejection.or(report.last_rejection);
        });
        MappedMutexGuard::unlock_fair(state);
        for (transport, delivery) in output.deliveries {
            transport.send(delivery);
        }
    }
}

/// A state that was left half-way must not be checkpointed.
struct FailOnPanic<'a>(&'a Task);

impl Drop for FailOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.fail(anyhow!("its worker panicked"));
        }
    }
}

struct TaskEffects<'a, 'b> {
    task: &'a Task,
    outbox: &'a Outbox,
    history: &'b mut history::Writer,
    observer: &'b mut Option<Observer>,
    output: &'b mut StepOutput<'a>,
}

impl<'a> TaskEffects<'a, '_> {
    fn queue(&mut self, transport: &'a dyn Transport, tracker: &DeliveryTracker, record: OutgoingRecord) {
        self.output.deliveries.push((transport, tracker.track(Arc::new(record))));
    }
}

impl Effects for TaskEffects<'_, '_> {
    #[inline]
    fn store(&mut self, event: &Event<'_>, position: RecordPosition<'_>, is_erased: bool) {
        self.output.accepted += 1;
        self.history.append(event, position);
        if let Some(observer) = self.observer.as_mut().filter(|_| !is_erased) {
            observer.observe(event);
        }
    }

    fn erased_through(&mut self, erasure: u64) {
        self.history.erased_through(erasure);
    }

    #[cold]
    fn reject(&mut self, reason: Rejection, position: RecordPosition<'_>, record: &[u8]) {
        self.output.rejected += 1;
        self.output.last_rejection = Some(reason);
        self.outbox.rejections.note(self.task.partition, reason, 1, position, record);
        let Some(transport) = &self.outbox.dead_letters else { return };
        let RecordPosition { topic, partition, offset } = position;
        let headers = vec![
            ("reason", reason.name().to_owned()),
            ("partition", partition.to_string()),
            ("offset", offset.to_string()),
            ("size", record.len().to_string()),
            ("topic", topic.to_owned()),
        ];
        let value = record[..record.len().min(DEAD_LETTER_BYTES)].to_vec();
        let letter = OutgoingRecord { partition: None, key: format!("{partition}:{offset}"), value, headers };
        self.queue(&**transport, &self.task.dead_letters, letter);
    }

    fn send(&mut self, partition: u32, value: Vec<u8>) {
        let transport = self.outbox.exchange.as_ref().expect("a store of several partitions has an exchange");
        metrics::EXCHANGE_RECORDS.inc();
        metrics::EXCHANGE_BYTES.inc_by(value.len() as u64);
        let record = OutgoingRecord { partition: Some(partition), value, ..OutgoingRecord::default() };
        self.queue(&**transport, &self.task.messages, record);
    }

    fn report(&mut self, outcome: OutcomeEvent) {
        let Some(transport) = &self.outbox.outcomes else { return };
        metrics::OUTCOMES.inc();
        let value = serde_json::to_vec(&outcome).expect("an outcome is plain data");
        let record = OutgoingRecord { key: outcome.outcome_id, value, ..OutgoingRecord::default() };
        self.queue(&**transport, &self.task.outcomes, record);
    }

    fn note_uncounted(&mut self, late: u64, refused: u64) {
        metrics::LATE_EVENTS.inc_by(late);
        self.output.refused += refused;
    }
}

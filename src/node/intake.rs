//! From records to state: the path that every event takes.

use std::sync::Arc;

use anyhow::Result;
use hashbrown::HashMap;
use parking_lot::MappedMutexGuard;

use super::context::Context;
use super::log::cut_back;
use super::metrics;
use super::task::{State, Task};
use crate::catalog::Observer;
use crate::decode::{Decoder, Record};
use crate::history::{Erasures, RecordPosition};
use crate::live::Arrivals;
use crate::model::{Millis, Rejection};

/// A partition is let go after this many records in a row, so that queries and checkpoints get their turn.
pub const MAX_RUN: u32 = 32_768;

/// What one worker thread reads records with.
pub struct Tools {
    pub decoder: Decoder,
    pub observer: Observer,
    pub arrivals: Arrivals,
    pub erasures: Arc<Erasures>,
}

impl Tools {
    /// The offset at which the partition is to apply its next erasure.
    fn next_erasure_at(&self, task: &Task, state: &State) -> i64 {
        let next = self.erasures.after(state.partition.progress.erasures).first();
        next.map_or(i64::MAX, |erasure| erasure.end_of("", task.partition).unwrap_or(0))
    }

    /// Applies the erasures whose ends the partition has reached. No events may be waiting in `arrivals`.
    pub fn erase(&mut self, task: &Task, state: &mut State, read_to: i64) -> Result<()> {
        while self.next_erasure_at(task, state) <= read_to {
            let erasure = &self.erasures.after(state.partition.progress.erasures)[0];
            for &user in &erasure.users {
                state.partition.erase(&mut self.arrivals, user, Millis::MAX)?;
            }
            state.partition.progress.erasures = erasure.number;
            state.history.erased_through(erasure.number);
        }
        Ok(())
    }
}

/// Consecutive records of one partition, which are applied together.
struct Run<'a> {
    task: &'a Task,
    state: MappedMutexGuard<'a, State>,
    records: u32,
    now: Millis,
    next_erasure_at: i64,
}

/// Takes the records of one poll.
pub struct Intake<'a> {
    context: &'a Context,
    tasks: &'a HashMap<u32, Arc<Task>>,
    tools: &'a mut Tools,
    run: Option<Run<'a>>,
    /// Partitions whose next record cannot be read for now, and why. Their later records are ignored.
    held_up: Vec<(u32, String)>,
}

impl<'a> Intake<'a> {
    pub fn new(context: &'a Context, tasks: &'a HashMap<u32, Arc<Task>>, tools: &'a mut Tools) -> Self {
        Self { context, tasks, tools, run: None, held_up: Vec::new() }
    }

    pub fn task(&self, partition: u32) -> Option<&'a Task> {
        self.tasks.get(&partition).map(|task| &**task)
    }

    #[inline]
    pub fn record(&mut self, partition: u32, offset: i64, leader_epoch: Option<i32>, record: Record<'_>) {
        if self.run.as_ref().is_none_or(|run| run.task.partition != partition || run.records == MAX_RUN) {
            self.switch_to(partition);
        }
        let Some(run) = &mut self.run else { return };
        if offset >= run.next_erasure_at {
            let applied = run.state.partition.apply(&mut self.tools.arrivals);
            if let Err(error) = applied.and_then(|()| self.tools.erase(run.task, &mut run.state, offset)) {
                run.task.fail(error);
                return self.end_run();
            }
            run.next_erasure_at = self.tools.next_erasure_at(run.task, &run.state);
        }
        let State { partition: state, history, receipts, .. } = &mut *run.state;
        if offset < state.progress.next_offset {
            if state.progress.last_record.is_some_and(|(last, epoch)| last == offset && Some(epoch) != leader_epoch) {
                run.task.fail(cut_back(partition, offset + 1, "has other records there").into());
                self.end_run();
            }
            return;
        }
        let Tools { decoder, observer, arrivals, erasures } = &mut *self.tools;
        let applied = state.progress.erasures;
        let position =
            RecordPosition { topic: &self.context.store.stream().topic, partition: partition as i32, offset };
        let decoded = decoder.decode(record, run.now, |event| match event {
            Ok(event) => {
                history.append(event, position);
                if erasures.number() == 0 || !erasures.covers(event.user_key(), applied, position, event.time) {
                    observer.observe(event);
                    state.push(arrivals, event);
                }
            }
            Err(reason) => self.context.outbox.reject(reason, partition, offset, record.value, &receipts[1]),
        });
        if let Err(unavailable) = decoded {
            return self.hold_up(partition, unavailable.to_string());
        }
        state.progress.last_record = leader_epoch.map(|epoch| (offset, epoch));
        state.progress.next_offset = offset + 1;
        state.progress.records_read += 1;
        run.records += 1;
    }

    /// The log has nothing more before `offset`: transaction markers and aborted records leave gaps.
    pub fn reached(&mut self, partition: u32, offset: i64) {
        if let Some(run) = self.run_of(partition) {
            let progress = &mut run.state.partition.progress;
            progress.next_offset = progress.next_offset.max(offset);
        }
    }

    /// Sets what the source needs to resume after the records given so far, which were fewer than [`MAX_RUN`].
    pub fn set_cursor(&mut self, partition: u32, cursor: Vec<u8>) {
        if let Some(run) = self.run_of(partition) {
            run.state.partition.progress.cursor = cursor;
        }
    }

    /// Ignores the partition's later records, until it is fetched anew.
    pub fn hold_up(&mut self, partition: u32, reason: String) {
        if self.run_of(partition).is_some() {
            self.end_run();
            self.held_up.push((partition, reason));
        }
    }

    pub fn held_up(&self) -> &[(u32, String)] {
        &self.held_up
    }

    pub fn finish(mut self) -> Vec<(u32, String)> {
        self.end_run();
        self.held_up
    }

    fn run_of(&mut self, partition: u32) -> Option<&mut Run<'a>> {
        if self.run.as_ref().is_none_or(|run| run.task.partition != partition) {
            self.switch_to(partition);
        }
        self.run.as_mut()
    }

    #[cold]
    fn switch_to(&mut self, partition: u32) {
        self.end_run();
        let task = self.task(partition).filter(|_| self.held_up.iter().all(|(held, _)| *held != partition));
        self.run = task.and_then(|task| {
            let state = task.state()?;
            let next_erasure_at = self.tools.next_erasure_at(task, &state);
            Some(Run { task, state, records: 0, now: crate::now(), next_erasure_at })
        });
    }

    fn end_run(&mut self) {
        let Some(Run { task, mut state, records, .. }) = self.run.take() else { return };
        metrics::RECORDS.inc_by(records.into());
        if !self.context.stores_events && records > 0 {
            let progress = &mut state.partition.progress;
            progress.unstored_until = progress.span.map(|(_, newest)| newest);
        }
        let applied = state.partition.apply(&mut self.tools.arrivals);
        settle(self.context, task, &mut state, applied);
        MappedMutexGuard::unlock_fair(state);
    }
}

/// Passes on what a change to the state has left behind.
pub fn settle(context: &Context, task: &Task, state: &mut State, change: Result<()>) {
    if let Err(error) = change {
        return task.fail(error);
    }
    let partition = &mut state.partition;
    metrics::LATE_EVENTS.inc_by(std::mem::take(&mut partition.late));
    if let refused @ 1.. = partition.take_refused() {
        context.outbox.count_rejected(
            Rejection::UserLimit,
            refused,
            task.partition,
            partition.progress.next_offset - 1,
        );
    }
    context.outbox.send_outcomes(partition.take_outcomes(), &state.receipts[0]);
    if partition.make_room() {
        let (storage, spill) = (partition.storage().clone(), partition.last_spill());
        // A spill that fails to land still waits. The worker tries again, and reports it.
        std::thread::spawn(move || storage.land(&storage.gate(), spill));
    }
    task.report(partition);
}

//! From a feed to the partitions: the path that every record takes.

use std::sync::Arc;

use hashbrown::HashMap;
use tokio::sync::watch;

use crate::decode::Record;
use crate::history::Erasures;
use crate::live::{Hold, Input, RecordOffset};
use crate::model::Millis;
use crate::node::task::{Outbox, Steps, Task, WorkerTools};

/// A partition is let go after this many events in a row, so that queries and checkpoints get their turn.
pub const MAX_RUN: u32 = 32_768;
/// A record of the exchange holds about one event in so many bytes.
const EXCHANGE_BYTES_PER_EVENT: usize = 32;

/// One input of one of the store's partitions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct InputId {
    pub partition: u32,
    /// Its position in the partition's progress.
    pub input: usize,
    pub is_exchange: bool,
}

/// Consecutive records of one partition, which are counted together.
struct Run<'a> {
    partition: u32,
    steps: Steps<'a>,
    events: u32,
    now: Millis,
}

/// Takes the records of one poll.
pub struct RecordProcessor<'a> {
    tasks: &'a HashMap<u32, Arc<Task>>,
    outbox: &'a Outbox,
    erasures: &'a watch::Receiver<Arc<Erasures>>,
    tools: &'a mut WorkerTools,
    run: Option<Run<'a>>,
}

impl<'a> RecordProcessor<'a> {
    pub fn new(
        tasks: &'a HashMap<u32, Arc<Task>>,
        outbox: &'a Outbox,
        erasures: &'a watch::Receiver<Arc<Erasures>>,
        tools: &'a mut WorkerTools,
    ) -> Self {
        Self { tasks, outbox, erasures, tools, run: None }
    }

    pub fn task(&self, id: InputId) -> Option<&'a Task> {
        self.tasks.get(&id.partition).map(|task| &**task)
    }

    #[inline]
    pub fn record(&mut self, id: InputId, at: RecordOffset, record: Record<'_>) {
        if self.run.as_ref().is_none_or(|run| run.partition != id.partition || run.events >= MAX_RUN) {
            self.switch_to(id);
        }
        let Some(run) = &mut self.run else { return };
        run.events += if id.is_exchange { (record.value.len() / EXCHANGE_BYTES_PER_EVENT) as u32 } else { 1 };
        if !run.steps.step(Input::Record { input: id.input, at, record, now: run.now }, self.tools) {
            self.end_run();
        }
    }

    /// Any other input. It joins the run of the records before it.
    pub fn step(&mut self, id: InputId, input: Input<'_>) {
        if self.run.as_ref().is_none_or(|run| run.partition != id.partition) {
            self.switch_to(id);
        }
        if self.run.as_mut().is_some_and(|run| !run.steps.step(input, self.tools)) {
            self.end_run();
        }
    }

    /// Why the input that was last given records is held, if it is.
    pub fn hold(&self, id: InputId) -> Option<&Hold> {
        self.run.as_ref()?.steps.partition().hold(id.input)
    }

    pub fn end_run(&mut self) {
        if let Some(run) = self.run.take() {
            run.steps.finish(self.tools);
        }
    }

    #[cold]
    fn switch_to(&mut self, id: InputId) {
        self.end_run();
        let Some(steps) = self.task(id).and_then(|task| Steps::begin(task, self.outbox)) else { return };
        // Once the process knows of an erasure, no later record may be taken for one from before it.
        let erasures = self.erasures.borrow().clone();
        let is_news = erasures.number() > steps.partition().erasures_known();
        self.run = Some(Run { partition: id.partition, steps, events: 0, now: crate::now() });
        if is_news {
            self.step(id, Input::Erasures(erasures));
        }
    }
}

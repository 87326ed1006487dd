//! A thread that reads some of the process's partitions.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::{Receiver, TryRecvError};
use hashbrown::HashMap;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::feed::Feed;
use super::processor::{InputId, RecordProcessor};
use crate::history::Erasures;
use crate::live::{Hold, Input, InputKind, Tick, WorkerScratch};
use crate::matching::Plan;
use crate::node::cluster::Cluster;
use crate::node::pipeline::Pipeline;
use crate::node::task::{NewInputs, Steps, Task, WorkerTools};

/// How often a worker looks for new inputs, erasures and passed windows.
const TICK_EVERY: Duration = Duration::from_millis(250);
/// How long an input that something outside holds up is left alone.
const RETRY_AFTER: Duration = Duration::from_secs(1);

enum FetchState {
    Fetching,
    /// Since when, and why, if that is for the operator to know.
    Stopped(Instant, Option<String>),
    /// Fetching again since then. The reason stands until it is seen to have passed.
    Retrying(Instant, String),
}

pub struct Worker<'a> {
    pipeline: &'a Pipeline,
    cluster: &'a Cluster,
    runtime: Handle,
    feed: Box<dyn Feed>,
    plan: Arc<Plan>,
    erasures: watch::Receiver<Arc<Erasures>>,
    tools: WorkerTools,
    tasks: HashMap<u32, Arc<Task>>,
    inputs: HashMap<InputId, FetchState>,
    /// By partition, the last flush that was given to a background thread.
    handed_off: HashMap<u32, u32>,
}

impl<'a> Worker<'a> {
    pub fn new(pipeline: &'a Pipeline, cluster: &'a Cluster, runtime: Handle, feed: Box<dyn Feed>) -> Result<Self> {
        let plan = pipeline.plan.borrow().clone();
        let scratch = WorkerScratch::new(&pipeline.events, &plan)?;
        Ok(Self {
            pipeline,
            cluster,
            runtime,
            feed,
            plan,
            erasures: pipeline.history.erasures(),
            tools: WorkerTools { scratch, observer: Some(pipeline.field_catalog.observer()) },
            tasks: HashMap::new(),
            inputs: HashMap::new(),
            handed_off: HashMap::new(),
        })
    }

    pub fn run(mut self, inbox: &Receiver<Arc<Task>>) -> Result<()> {
        let mut ticked_at = Instant::now();
        loop {
            let given = if self.tasks.is_empty() { inbox.recv().map_err(TryRecvError::from) } else { inbox.try_recv() };
            let is_due = match given {
                Ok(task) => {
                    self.drop_task(task.partition);
                    self.tasks.insert(task.partition, task);
                    true
                }
                Err(TryRecvError::Disconnected) => return Ok(()),
                Err(TryRecvError::Empty) => {
                    let mut processor =
                        RecordProcessor::new(&self.tasks, &self.pipeline.outbox, &self.erasures, &mut self.tools);
                    self.feed.poll(&mut processor);
                    processor.end_run();
                    ticked_at.elapsed() > TICK_EVERY || self.pipeline.plan.borrow().revision != self.plan.revision
                }
            };
            if is_due {
                self.tick();
                ticked_at = Instant::now();
            }
            for task in self.tasks.values().cloned().collect::<Vec<_>>() {
                self.steer(&task);
            }
        }
    }

    fn drop_task(&mut self, partition: u32) {
        self.tasks.remove(&partition);
        self.handed_off.remove(&partition);
        for (id, _) in self.inputs.extract_if(|id, _| id.partition == partition) {
            self.feed.stop(id);
        }
    }

    /// Gives each partition all that is not a record. They get one plan, since they share a decoder.
    fn tick(&mut self) {
        self.plan = self.pipeline.plan.borrow().clone();
        for task in self.tasks.values().cloned().collect::<Vec<_>>() {
            if let Err(error) = task.check_deliveries() {
                task.fail(error);
            }
            let Some(mut steps) = Steps::begin(&task, &self.pipeline.outbox) else {
                self.drop_task(task.partition);
                continue;
            };
            let offered = task.take_offered_inputs().into_iter();
            let opened = offered.map(|NewInputs { inputs, gap_until }| Input::Open { inputs, gap_until });
            let settled = self.cluster.settled_clock(task.opened_at);
            let others = [
                Input::Plan(self.plan.clone()),
                Input::Erasures(self.erasures.borrow().clone()),
                Input::Tick(Tick { now: crate::now(), settled }),
            ];
            for input in opened.chain(others) {
                if !steps.step(input, &mut self.tools) {
                    break;
                }
            }
            steps.finish(&mut self.tools);
        }
    }

    /// Fetches those of a task's inputs that it can take now, and no others.
    fn steer(&mut self, task: &Task) {
        let is_stopped = |(id, state): (&InputId, &FetchState)| {
            id.partition == task.partition && matches!(state, FetchState::Stopped(..))
        };
        let obstacle = self.obstacle(task, self.inputs.iter().any(is_stopped));
        let Some(mut steps) = Steps::begin(task, &self.pipeline.outbox) else { return };
        let mut paused = None;
        for input in 0..steps.partition().progress().inputs.len() {
            let partition = steps.partition();
            let kind = partition.progress().inputs[input].kind;
            if kind == InputKind::Retired {
                continue;
            }
            let id = InputId { partition: task.partition, input, is_exchange: kind == InputKind::Exchange };
            let hold = partition.hold(input);
            let reason = match hold {
                Some(Hold::Unavailable(reason)) => Some(reason),
                _ => obstacle.as_ref().and_then(Option::as_ref),
            };
            let may_fetch = obstacle.is_none() && hold.is_none_or(|hold| !partition.still_awaits(hold));
            match self.inputs.get(&id) {
                Some(FetchState::Fetching | FetchState::Retrying(..)) if hold.is_some() || obstacle.is_some() => {
                    self.feed.stop(id);
                    self.inputs.insert(id, FetchState::Stopped(Instant::now(), reason.cloned()));
                }
                Some(FetchState::Retrying(since, _)) if since.elapsed() > RETRY_AFTER => {
                    self.inputs.insert(id, FetchState::Fetching);
                }
                Some(FetchState::Fetching | FetchState::Retrying(..)) => {}
                Some(FetchState::Stopped(since, Some(_))) if since.elapsed() < RETRY_AFTER => {}
                _ if !may_fetch => {
                    self.inputs.insert(id, FetchState::Stopped(Instant::now(), reason.cloned()));
                }
                state => {
                    let next = match state {
                        Some(FetchState::Stopped(_, Some(reason))) => {
                            FetchState::Retrying(Instant::now(), reason.clone())
                        }
                        _ => FetchState::Fetching,
                    };
                    self.inputs.insert(id, next);
                    let progress = partition.progress();
                    if let Err(error) = self.feed.start(id, &progress.inputs[input], &progress.cursor) {
                        task.fail(error);
                    }
                    if task.closed.is_cancelled() || !steps.step(Input::Refetch { input }, &mut self.tools) {
                        break;
                    }
                }
            }
            if let FetchState::Stopped(_, Some(reason)) | FetchState::Retrying(_, reason) = &self.inputs[&id] {
                paused = Some(reason.clone());
            }
        }
        steps.finish(&mut self.tools);
        task.update_report(|report| {
            if let Some(reason) = paused.as_ref().filter(|_| report.paused != paused) {
                tracing::warn!(partition = task.partition, "paused: {reason}");
            }
            report.paused = paused;
        });
    }

    /// What keeps a task from reading any input, with the reason if there is one to tell.
    fn obstacle(&mut self, task: &Task, is_stopped: bool) -> Option<Option<String>> {
        if let Some(kafka) = self.pipeline.kafka.as_ref().filter(|_| task.messages.under_way() > 0)
            && !kafka.exchange.is_open()
        {
            return Some(kafka.exchange.obstacle());
        }
        let ingested = self.ingest(task, if is_stopped { 0 } else { 1 });
        ingested.err().map(|error| Some(format!("{error:#}")))
    }

    /// Gets a task's flushes into its storage. Up to `allowed` are left to a background thread.
    fn ingest(&mut self, task: &Task, allowed: u32) -> Result<()> {
        let Some((storage, last)) = task.ingest_flushes(allowed)? else { return Ok(()) };
        if self.handed_off.insert(task.partition, last) != Some(last) {
            // A flush that fails there still waits, and is tried again here.
            self.runtime.spawn_blocking(move || {
                let ingested = storage.ingest(&storage.lock(), last);
                ingested.and_then(|()| storage.compact_if_due())
            });
        }
        Ok(())
    }
}

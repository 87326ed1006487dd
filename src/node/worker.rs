//! A thread that reads some of the process's partitions.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender, TryRecvError};
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::context::{Compiled, Context};
use super::feed::Feed;
use super::intake::{Intake, Tools, settle};
use super::metrics;
use super::task::{State, Task};
use crate::decode::Decoder;
use crate::live::Arrivals;

/// How often a worker looks for new definitions, erasures and passed windows, and retries paused partitions.
const CHORES_EVERY: Duration = Duration::from_millis(250);

/// The worker threads. They end when this is dropped.
pub struct Workers(Mutex<Vec<Inbox>>);

struct Inbox {
    sender: Sender<Arc<Task>>,
    given: Vec<Arc<Task>>,
}

impl Workers {
    pub fn start(context: &Arc<Context>, feeds: Vec<Box<dyn Feed>>) -> Result<Self> {
        let start = |feed| {
            let (sender, inbox) = crossbeam_channel::unbounded();
            let context = context.clone();
            std::thread::Builder::new().name("worker".to_owned()).spawn(move || {
                let outcome = Worker::new(&context, feed).and_then(|worker| worker.run(&inbox));
                outcome.unwrap_or_else(|error| context.fail(error));
            })?;
            Ok(Inbox { sender, given: Vec::new() })
        };
        Ok(Self(Mutex::new(feeds.into_iter().map(start).collect::<Result<_>>()?)))
    }

    /// Gives a task to the worker that has the fewest. It reads the partition until the task is closed.
    pub fn assign(&self, task: Arc<Task>) {
        let mut inboxes = self.0.lock();
        inboxes.iter_mut().for_each(|inbox| inbox.given.retain(|task| !task.closed.is_cancelled()));
        if let Some(Inbox { sender, given }) = inboxes.iter_mut().min_by_key(|inbox| inbox.given.len()) {
            given.push(task.clone());
            // A worker that is gone has already stopped the process.
            let _ = sender.send(task);
        }
    }
}

struct Worker<'a> {
    context: &'a Context,
    feed: Box<dyn Feed>,
    compiled: Arc<Compiled>,
    tools: Tools,
    tasks: HashMap<u32, Arc<Task>>,
    /// Partitions that are not being fetched, and since when.
    paused: HashMap<u32, Instant>,
}

impl<'a> Worker<'a> {
    fn new(context: &'a Context, feed: Box<dyn Feed>) -> Result<Self> {
        let compiled = context.compiled.read().clone();
        let tools = Tools {
            decoder: Decoder::new(&context.events, &compiled.plan.fields)?,
            observer: context.seen.observer(),
            arrivals: Arrivals::default(),
            erasures: context.history.erasures().borrow().clone(),
        };
        Ok(Self { context, feed, compiled, tools, tasks: HashMap::new(), paused: HashMap::new() })
    }

    fn run(mut self, inbox: &Receiver<Arc<Task>>) -> Result<()> {
        let mut chores_at = Instant::now();
        loop {
            let given = if self.tasks.is_empty() { inbox.recv().map_err(TryRecvError::from) } else { inbox.try_recv() };
            match given {
                Ok(task) => self.adopt(task)?,
                Err(TryRecvError::Disconnected) => return Ok(()),
                Err(TryRecvError::Empty) => {
                    let is_stale = self.context.compiled.read().revision != self.compiled.revision;
                    if is_stale || chores_at.elapsed() > CHORES_EVERY {
                        self.do_chores()?;
                        chores_at = Instant::now();
                    }
                    self.poll();
                }
            }
        }
    }

    fn adopt(&mut self, task: Arc<Task>) -> Result<()> {
        self.paused.remove(&task.partition);
        self.tasks.insert(task.partition, task.clone());
        self.do_chores()?;
        self.resume(&task);
        Ok(())
    }

    fn poll(&mut self) {
        let mut intake = Intake::new(self.context, &self.tasks, &mut self.tools);
        self.feed.poll(&mut intake);
        let mut held_up = intake.finish();
        // Reading waits for the disk, so that spills never pile up in memory.
        for task in self.tasks.values().filter(|task| !self.paused.contains_key(&task.partition)) {
            held_up.extend(land_backlog(task, 1).err().map(|error| (task.partition, format!("{error:#}"))));
        }
        for (partition, reason) in held_up {
            self.feed.stop(partition);
            self.paused.insert(partition, Instant::now());
            self.tasks[&partition].update(|standing| {
                if standing.paused.as_ref() != Some(&reason) {
                    tracing::warn!(partition, "paused: {reason}");
                }
                standing.paused = Some(reason);
            });
        }
    }

    fn resume(&mut self, task: &Task) {
        let Some(progress) = task.state().map(|state| state.partition.progress.clone()) else { return };
        self.feed.start(task.partition, &progress).unwrap_or_else(|error| task.fail(error));
    }

    fn do_chores(&mut self) -> Result<()> {
        for (partition, _) in self.tasks.extract_if(|_, task| task.closed.is_cancelled()) {
            self.feed.stop(partition);
            self.paused.remove(&partition);
        }
        let compiled = self.context.compiled.read().clone();
        if compiled.plan.fields != self.compiled.plan.fields {
            self.tools.decoder = Decoder::new(&self.context.events, &compiled.plan.fields)?;
            self.tools.observer = self.context.seen.observer();
        }
        self.compiled = compiled;
        self.tools.erasures = self.context.history.erasures().borrow().clone();

        for task in self.tasks.values().cloned().collect::<Vec<_>>() {
            if let Some(mut state) = task.state() {
                state.set_plan(&self.compiled);
                let read_to = state.partition.progress.next_offset;
                let change =
                    self.tools.erase(&task, &mut state, read_to).and_then(|()| self.pass_windows(&task, &mut state));
                settle(self.context, &task, &mut state, change);
            }
            match self.paused.get(&task.partition) {
                None => task.update(|standing| standing.paused = None),
                Some(since) if since.elapsed() > Duration::from_secs(1) && land_backlog(&task, 0).is_ok() => {
                    self.paused.remove(&task.partition);
                    self.resume(&task);
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// A partition that is read to its end goes by the stream's clock, so that a quiet one does not hold outcomes back.
    fn pass_windows(&self, task: &Task, state: &mut State) -> Result<()> {
        let standing = task.standing();
        let stream = (standing.lag() == 0 && !standing.is_behind).then(|| self.context.clock.load(Ordering::Relaxed));
        standing.clock.max(stream).map_or(Ok(()), |clock| state.partition.pass(clock))
    }
}

/// Lands spills on this thread while more than `allowed` wait.
fn land_backlog(task: &Task, allowed: u32) -> Result<()> {
    let storage = |state: &State| (state.partition.storage().clone(), state.partition.last_spill());
    let Some((storage, last)) = task.state().as_deref().map(storage) else { return Ok(()) };
    if last - storage.landed() <= allowed {
        return Ok(());
    }
    storage.land(&storage.gate(), last - allowed).inspect_err(|_| metrics::DISK_FAILURES.inc())
}

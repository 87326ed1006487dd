//! This process: the partitions that it has, and whether it is running.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures::FutureExt;
use parking_lot::{Mutex, RwLock};
use tokio_util::sync::CancellationToken;

use super::settings::Settings;
use super::task::Task;

/// A process that has not run for this long was frozen, and others may have moved on without it.
const FROZEN: Duration = Duration::from_secs(4);

pub struct Process {
    pub settings: Settings,
    pub stopping: CancellationToken,
    /// The partitions that it has been given, open or not. Taken before `tasks`, if both are.
    given: Mutex<BTreeSet<u32>>,
    /// Those that are open.
    tasks: RwLock<BTreeMap<u32, Arc<Task>>>,
    /// All that were given have been open at some moment.
    has_opened: AtomicBool,
    /// When it last knew itself to be running.
    awake_at: Mutex<Instant>,
    /// Why it is stopping, if it was not asked to.
    failure: Mutex<Option<anyhow::Error>>,
}

impl Process {
    pub fn new(settings: Settings, stopping: CancellationToken) -> Self {
        Self {
            settings,
            stopping,
            given: Mutex::default(),
            tasks: RwLock::default(),
            has_opened: AtomicBool::new(false),
            awake_at: Mutex::new(Instant::now()),
            failure: Mutex::default(),
        }
    }

    pub fn tasks(&self) -> Vec<Arc<Task>> {
        self.tasks.read().values().cloned().collect()
    }

    pub fn add_task(&self, task: Arc<Task>) {
        self.tasks.write().insert(task.partition, task);
        self.change_given(|_| {});
    }

    pub fn remove_task(&self, partition: u32) {
        self.tasks.write().remove(&partition);
    }

    pub fn change_given(&self, change: impl FnOnce(&mut BTreeSet<u32>)) {
        let mut given = self.given.lock();
        change(&mut given);
        let open = self.tasks.read();
        self.has_opened.fetch_or(given.iter().all(|partition| open.contains_key(partition)), Ordering::Relaxed);
    }

    /// From when the partitions that it was first given are open, so that a rolling update waits for their restore.
    /// Later moves do not count: any process answers any query.
    pub fn is_ready(&self) -> bool {
        self.has_opened.load(Ordering::Relaxed) && !self.stopping.is_cancelled()
    }

    pub fn was_frozen(&self) -> bool {
        self.awake_at.lock().elapsed() > FROZEN
    }

    pub fn note_awake(&self) {
        *self.awake_at.lock() = Instant::now();
    }

    /// Stops the process. The first reason given is the one reported.
    pub fn fail(&self, error: anyhow::Error) {
        self.failure.lock().get_or_insert(error);
        self.stopping.cancel();
    }

    pub fn take_failure(&self) -> Option<anyhow::Error> {
        self.failure.lock().take()
    }

    /// Runs something that the process cannot do without, and stops the process if that fails or panics.
    pub async fn depend_on(&self, work: impl Future<Output = Result<()>>) {
        self.check_outcome(AssertUnwindSafe(work).catch_unwind().await);
    }

    /// The same for work that has ended.
    pub fn check_outcome(&self, outcome: std::thread::Result<Result<()>>) {
        if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("a thread that counting depends on has panicked"))) {
            self.fail(error);
        }
    }
}

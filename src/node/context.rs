//! What the parts of a process share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::Instant;

use anyhow::{Context as _, Result};
use parking_lot::{Mutex, RwLock};
use tokio_util::sync::CancellationToken;

use super::{Settings, log::Log, outbox::Outbox, peers::Peers, task::Task};
use crate::catalog::{Catalog, Definitions, Seen};
use crate::kafka::Start;
use crate::live::Budget;
use crate::matching::Plan;
use crate::publish::Publisher;
use crate::store::Store;
use crate::{batch, decode};

/// The live funnels of one revision of the definitions.
#[derive(Debug)]
pub struct Compiled {
    pub revision: u64,
    pub plan: Arc<Plan>,
}

impl Compiled {
    pub fn new(definitions: &Definitions) -> Self {
        let plan = Plan::new(definitions.all().filter(|funnel| funnel.is_live()).cloned());
        Self { revision: definitions.revision(), plan: Arc::new(plan) }
    }
}

pub struct Context {
    pub settings: Settings,
    pub events: decode::Settings,
    pub stores_events: bool,
    /// The topic, where events come from one.
    pub log: Option<Arc<Log>>,
    pub store: Store,
    pub catalog: Catalog,
    pub seen: Seen,
    pub batch: batch::Service,
    pub history: crate::history::History,
    pub eraser: crate::erasure::Eraser,
    pub publisher: Publisher,
    pub outbox: Outbox,
    pub peers: Peers,
    pub budget: Arc<Budget>,
    pub compiled: RwLock<Arc<Compiled>>,
    /// The partitions that this process counts.
    pub tasks: RwLock<BTreeMap<u32, Arc<Task>>>,
    /// Those that it has been given, open or not.
    pub given: Mutex<BTreeSet<u32>>,
    /// All that were given have been open at some moment.
    pub has_opened: AtomicBool,
    /// The stream's clock, as last surveyed.
    pub clock: AtomicI64,
    /// When the process last knew itself to be running. A long gap means that it was frozen.
    pub awake_at: Mutex<Instant>,
    pub stopping: CancellationToken,
    /// Why the process is stopping, if it was not asked to.
    pub failure: Mutex<Option<anyhow::Error>>,
}

impl Context {
    pub fn tasks(&self) -> Vec<Arc<Task>> {
        self.tasks.read().values().cloned().collect()
    }

    /// Notes a change to the partitions that the process was given, or to those that are open.
    pub fn regroup(&self, change: impl FnOnce(&mut BTreeSet<u32>)) {
        let (mut given, open) = (self.given.lock(), self.tasks.read());
        change(&mut given);
        self.has_opened.fetch_or(given.iter().all(|partition| open.contains_key(partition)), Ordering::Relaxed);
    }

    /// Stops the process. The first reason given is the one reported.
    pub fn fail(&self, error: anyhow::Error) {
        self.failure.lock().get_or_insert(error);
        self.stopping.cancel();
    }

    /// The offset that the next record of each partition will have.
    pub async fn log_ends(&self) -> Result<Vec<i64>> {
        let partitions: Vec<u32> = (0..self.store.partitions()).collect();
        match self.log.clone() {
            Some(log) => blocking(move || log.topic.offsets(&partitions, Start::Latest)).await,
            None => Ok(vec![self.tasks().first().context("the files are not being read yet")?.standing().next_offset]),
        }
    }
}

/// Runs work that blocks, off the runtime's own threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

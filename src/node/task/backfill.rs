//! Reading a task's stored events into it, for the funnels that lack their past.

use anyhow::{Context, Result, ensure};
use hashbrown::{HashMap, HashSet};

use super::handle::Task;
use super::outbox::Outbox;
use super::steps::{Steps, WorkerTools};
use crate::history::{History, StoredFile};
use crate::live::{BackfillPass, Input};
use crate::store::EventFile;

const CLOSED: &str = "the partition was closed";

/// A pass, and the files that a checkpoint has committed since it was planned.
#[derive(Debug)]
pub struct Backfill {
    pub pass: BackfillPass,
    /// Those that may have an event for it, the newest first.
    pub files: Vec<StoredFile>,
    /// By tenant, the event types that matter; `None` if all do.
    types: HashMap<String, Option<HashSet<String>>>,
}

impl Backfill {
    pub fn new(pass: BackfillPass, partition: u32, listed: &[EventFile]) -> Result<Self> {
        let mut types = HashMap::new();
        for funnel in &pass.funnels {
            match types.entry(funnel.key.tenant.clone()).or_insert_with(|| Some(HashSet::new())) {
                Some(named) if !funnel.reads_every_type() => named.extend(funnel.event_types().cloned()),
                all => *all = None,
            }
        }
        let mut files = StoredFile::all(listed, Some(partition))?;
        files.retain(|StoredFile { stats, .. }| {
            let has_tenant = types.keys().any(|tenant| stats.may_have_tenant(tenant));
            has_tenant && stats.newest >= pass.horizon
        });
        files.sort_by_key(|file| std::cmp::Reverse(file.stats.newest));
        Ok(Self { pass, files, types })
    }

    /// Gives the task one file's events. It blocks, and lets the partition go after each batch of rows.
    pub fn read_file(
        &self,
        file: &StoredFile,
        history: &History,
        task: &Task,
        outbox: &Outbox,
        tools: &mut WorkerTools,
    ) -> Result<()> {
        let is_wanted = |tenant: &str, event_type: &str| {
            self.types.get(tenant).is_some_and(|types| types.as_ref().is_none_or(|named| named.contains(event_type)))
        };
        history.reader().read_events(file, is_wanted, |columns, rows| {
            let mut steps = Steps::begin(task, outbox).context(CLOSED)?;
            // The worker may not have given it the erasures yet.
            let erasures = history.erasures().borrow().clone();
            if erasures.number() > steps.partition().erasures_known() {
                ensure!(steps.step(Input::Erasures(erasures), tools), CLOSED);
            }
            // The scratch space learns the partition's fields from this.
            ensure!(steps.step(Input::Plan(steps.partition().plan().clone()), tools), CLOSED);
            for &row in rows {
                let input = Input::Stored { pass: &self.pass, event: &columns.event(row), stamp: file.stats.stamp };
                ensure!(steps.step(input, tools), CLOSED);
            }
            steps.finish(tools);
            task.ingest_flushes(1).map(drop)
        })
    }

    /// Tells the task that all the events have reached their homes.
    pub fn finish(&self, task: &Task, outbox: &Outbox, tools: &mut WorkerTools) {
        if let Some(mut steps) = Steps::begin(task, outbox) {
            steps.step(Input::Backfilled(&self.pass), tools);
            steps.finish(tools);
        }
        // What was planned meanwhile would repeat this pass. Funnels that were saved since get one of their own.
        task.take_offered_backfill();
        if task.report().awaiting_backfill > 0 {
            task.checkpoint_wanted.notify_one();
        }
    }
}

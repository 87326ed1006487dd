//! One partition, for as long as this process owns it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::context::Compiled;
use crate::history;
use crate::kafka::Receipts;
use crate::live::Partition;
use crate::model::Millis;
use crate::publish::{self, Activation, Cell, Count, Position, Roster, Update};
use crate::store::Epoch;

const BEHIND: Duration = Duration::from_secs(60);
/// A lag that is read in a moment.
const KEEPING_UP: i64 = 10_000;

/// What a worker holds while it reads a partition's records, and a checkpoint or a query holds for a moment.
pub struct State {
    pub partition: Partition,
    pub history: history::Writer,
    /// For the outcomes and the dead letters sent since the last checkpoint.
    pub receipts: [Arc<Receipts>; 2],
    roster: Arc<Roster>,
}

impl State {
    pub fn new(partition: Partition, history: history::Writer, compiled: &Compiled) -> Self {
        Self { roster: roster(&partition, compiled), partition, history, receipts: Default::default() }
    }

    pub fn set_plan(&mut self, compiled: &Compiled) {
        if !Arc::ptr_eq(self.partition.plan(), &compiled.plan) {
            self.partition.set_plan(compiled.plan.clone());
            self.roster = roster(&self.partition, compiled);
        }
    }
}

/// Where a partition stands. It is kept apart from the state, so that reading it never waits.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Standing {
    pub partition: u32,
    pub epoch: Epoch,
    pub next_offset: i64,
    /// The log's end, as last heard.
    pub end: i64,
    pub records_read: u64,
    pub clock: Option<Millis>,
    pub watermark: Option<Millis>,
    /// The oldest time of any event.
    pub oldest: Option<Millis>,
    pub gap_until: Option<Millis>,
    pub unstored_until: Option<Millis>,
    pub splits_users: bool,
    /// Over a minute behind its log, or not yet where the log ended when it was taken over.
    pub is_behind: bool,
    pub is_published: bool,
    /// Why reading is held up.
    pub paused: Option<String>,
    pub cached_bytes: u64,
    pub state_bytes: u64,
    pub checkpoint: Checkpointed,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Checkpointed {
    /// When this owner last committed, or else took over.
    pub at: Millis,
    pub next_offset: i64,
    pub records_read: u64,
}

impl Standing {
    pub fn lag(&self) -> i64 {
        (self.end - self.next_offset).max(0)
    }
}

#[derive(Debug, Default)]
struct Tracker {
    standing: Standing,
    /// An end that the log had at some moment, and that reading has yet to reach.
    target: Option<(i64, Instant)>,
    /// All that the log held at this moment has been read.
    read_up_to: Option<Instant>,
}

pub struct Task {
    pub partition: u32,
    /// Cancelled when the state is gone, or is unusable.
    pub closed: CancellationToken,
    failure: Mutex<Option<anyhow::Error>>,
    state: Mutex<Option<State>>,
    tracker: Mutex<Tracker>,
}

impl Task {
    pub fn new(partition: u32, epoch: Epoch, state: State) -> Self {
        let tracker = Tracker { standing: Standing { partition, epoch, ..Standing::default() }, ..Tracker::default() };
        let (closed, failure) = Default::default();
        let task = Self { partition, closed, failure, state: Mutex::default(), tracker: Mutex::new(tracker) };
        task.report(&state.partition);
        *task.state.lock() = Some(state);
        task
    }

    pub fn state(&self) -> Option<MappedMutexGuard<'_, State>> {
        let state = self.state.lock();
        MutexGuard::try_map(state, |state| state.as_mut().filter(|_| !self.closed.is_cancelled())).ok()
    }

    /// Gives the state up, so that the partition goes back to its last checkpoint.
    pub fn fail(&self, error: anyhow::Error) {
        self.failure.lock().get_or_insert(error);
        self.closed.cancel();
    }

    pub fn take_failure(&self) -> anyhow::Error {
        self.failure.lock().take().unwrap_or_else(|| anyhow::anyhow!("the partition was closed"))
    }

    pub fn close(&self) -> Option<State> {
        self.closed.cancel();
        self.state.lock().take()
    }

    pub fn standing(&self) -> Standing {
        let tracker = self.tracker.lock();
        Standing { is_behind: tracker.read_up_to.is_none_or(|at| at.elapsed() > BEHIND), ..tracker.standing.clone() }
    }

    pub fn update(&self, change: impl FnOnce(&mut Standing)) {
        let mut tracker = self.tracker.lock();
        change(&mut tracker.standing);
        let next_offset = tracker.standing.next_offset;
        if let Some((_, at)) = tracker.target.take_if(|(end, _)| *end <= next_offset) {
            tracker.read_up_to = tracker.read_up_to.max(Some(at));
        }
    }

    /// Brings the standing up to date with the state.
    pub fn report(&self, partition: &Partition) {
        let progress = &partition.progress;
        self.update(|standing| {
            (standing.next_offset, standing.records_read) = (progress.next_offset, progress.records_read);
            (standing.clock, standing.watermark) = (progress.clock, progress.watermark());
            (standing.oldest, standing.splits_users) = (progress.span.map(|span| span.0), progress.splits_users);
            (standing.gap_until, standing.unstored_until) = (progress.gap_until, progress.unstored_until);
            standing.cached_bytes = partition.cached_bytes() as u64;
        });
    }

    /// Notes that the log's committed records ended at `end` at the moment `at`.
    pub fn saw_end(&self, end: i64, at: Instant) {
        self.tracker.lock().target.get_or_insert((end, at));
        self.update(|standing| standing.end = standing.end.max(end));
    }

    /// Counts as behind until it has been seen to reach the log's end again.
    pub fn distrust(&self) {
        let mut tracker = self.tracker.lock();
        (tracker.target, tracker.read_up_to) = (None, None);
    }
}

impl publish::Source for Task {
    fn position(&self) -> Position {
        let standing = self.standing();
        Position { next_offset: standing.next_offset, at_end: standing.lag() < KEEPING_UP && !standing.is_behind }
    }

    fn counts(&self, whole: bool) -> Option<Update> {
        let mut state = self.state()?;
        let totals = state.partition.totals(whole).map_err(|error| self.fail(error)).ok()?;
        let count = |(entries, users): (i64, i64)| Count { entries: entries as u64, users: users as u64 };
        let cell =
            |(funnel, day, steps): (_, _, Vec<_>)| Cell { funnel, day, steps: steps.into_iter().map(count).collect() };
        let progress = &state.partition.progress;
        Some(Update {
            next_offset: progress.next_offset,
            watermark: progress.watermark(),
            roster: state.roster.clone(),
            cells: totals.into_iter().map(cell).collect(),
        })
    }
}

fn roster(partition: &Partition, compiled: &Compiled) -> Arc<Roster> {
    let funnels = compiled.plan.funnels.iter().zip(partition.activations());
    let funnels = funnels.map(|(planned, (id, live_since))| Activation {
        funnel: planned.funnel.clone(),
        id: id.into(),
        live_since,
    });
    Arc::new(Roster { revision: compiled.revision, funnels: funnels.collect() })
}

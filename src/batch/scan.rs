//! One reading of the events, for one question.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow};
use parking_lot::Mutex;

use super::interners::Interners;
use super::limits::{AnswerBudget, Limits, ScanProgress};
use super::request::Request;
use super::scan_plan::ScanPlan;
use super::slices::{Slices, Spool};
use crate::history::Erasures;
use crate::model::{Funnel, Invalid, Millis, Vocabulary};

/// Somewhere that events are kept.
pub trait ScanSource {
    /// Pushes the events into [`Scan::collector`]s, from any number of threads.
    ///
    /// It may leave out those that are not of the scan's tenant, event types and times, except for the tenant's events
    /// that link ids. It then shows the scan the clock itself.
    fn read(&self, scan: &Scan) -> Result<()>;
}

/// Reads the fingerprints of some rows of one file, given by their ascending numbers.
pub(super) type IdReader = Box<dyn Fn(&[u64]) -> Result<Vec<u64>> + Send + Sync>;

pub struct Scan {
    pub(super) plan: ScanPlan,
    pub(super) limits: Limits,
    pub(super) budget: AnswerBudget,
    /// The wall clock.
    pub(super) now: Millis,
    pub(super) spool: Arc<Spool>,
    pub(super) rows: Slices,
    pub(super) claims: Slices,
    /// Without these, no owner has an owner.
    pub(super) has_claims_on_users: AtomicBool,
    /// The source has promised that there are no links.
    pub(super) is_unlinked: AtomicBool,
    /// The ids of users, if the answer lists them.
    pub(super) names: Option<Slices>,
    pub(super) interners: Mutex<Interners>,
    pub(super) vocabulary: Mutex<Vocabulary>,
    pub(super) id_readers: Mutex<Vec<IdReader>>,
    /// For a source that holds erased events and has no offsets.
    pub(super) erasures: OnceLock<Arc<Erasures>>,
    clock: AtomicI64,
}

impl Scan {
    pub(super) fn new(funnel: &Funnel, request: &Request, limits: &Limits, now: Millis) -> Result<Self, Invalid> {
        let spool = Spool::new(limits.memory, limits.spill_dir.clone());
        Ok(Self {
            plan: ScanPlan::new(funnel, request, None, now)?,
            limits: limits.clone(),
            budget: AnswerBudget::new(limits),
            now,
            rows: Slices::new(&spool),
            claims: Slices::new(&spool),
            has_claims_on_users: AtomicBool::new(false),
            is_unlinked: AtomicBool::new(false),
            names: matches!(request, Request::Who(_)).then(|| Slices::new(&spool)),
            spool,
            interners: Mutex::default(),
            vocabulary: Mutex::default(),
            id_readers: Mutex::default(),
            erasures: OnceLock::new(),
            clock: AtomicI64::new(Millis::MIN),
        })
    }

    pub fn tenant(&self) -> &str {
        &self.plan.planned().funnel.key.tenant
    }

    /// The fields that events must bring as their values, in this order.
    pub fn fields(&self) -> &[String] {
        &self.plan.funnel_plan.fields
    }

    /// The event types that matter; `None` if all do.
    pub fn event_types(&self) -> Option<&[String]> {
        self.plan.event_types.as_deref()
    }

    /// The times that matter. `Millis::MIN` and `MAX` stand for no bound.
    pub fn times(&self) -> Range<Millis> {
        self.plan.times.clone()
    }

    pub fn threads(&self) -> usize {
        self.limits.threads
    }

    /// Whether the events that link ids matter. They do not where accounts or the like are counted.
    pub fn needs_links(&self) -> bool {
        !self.plan.counts_units()
    }

    /// Says that the source holds an event with this [`crate::model::Event::clock`].
    pub fn show_clock(&self, clock: Millis) {
        self.clock.fetch_max(clock, Relaxed);
    }

    /// Says that the tenant's events have these names, whether or not such events are pushed.
    pub fn show_vocabulary(&self, vocabulary: &Vocabulary) {
        self.vocabulary.lock().merge(vocabulary);
    }

    /// Says what share of the source has been read. Fails once the job is cancelled.
    pub fn report_progress(&self, share: f64) -> Result<()> {
        self.limits.progress.advance_to(share * ScanProgress::READING);
        self.limits.progress.check()
    }

    pub(super) fn as_of(&self) -> Option<Millis> {
        Some(self.clock.load(Relaxed)).filter(|clock| *clock != Millis::MIN)
    }

    /// Runs `work` on each of the scan's threads, which share out the numbers below `tasks`.
    pub(super) fn in_parallel<T: Send>(
        &self,
        tasks: usize,
        work: impl Fn(&mut dyn Iterator<Item = usize>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        self.on_threads(self.threads(), tasks, work)
    }

    pub(super) fn on_threads<T: Send>(
        &self,
        threads: usize,
        tasks: usize,
        work: impl Fn(&mut dyn Iterator<Item = usize>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let next = AtomicUsize::new(0);
        let progress = &self.limits.progress;
        let run = || {
            let take = || Some(next.fetch_add(1, Relaxed)).filter(|task| *task < tasks && !progress.is_cancelled());
            let outcome = catch_unwind(AssertUnwindSafe(|| work(&mut std::iter::from_fn(take))));
            let outcome =
                outcome.unwrap_or_else(|_| Err(anyhow!("a thread of the scan panicked; the log has the cause")));
            if outcome.is_err() {
                // The other threads take no further task.
                next.store(tasks, Relaxed);
            }
            outcome
        };
        let results = std::thread::scope(|scope| {
            let others: Vec<_> = (1..threads.min(tasks)).map(|_| scope.spawn(run)).collect();
            let own = run();
            let others = others.into_iter().map(|thread| thread.join().expect("panics are caught"));
            [own].into_iter().chain(others).collect()
        });
        progress.check().and(results)
    }
}

//! This process's jobs, by id: those under way, and the results that were asked for last.

use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::Mutex;
use quick_cache::{Weighter, unsync::Cache};

use super::error::Error;
use super::slot::{JobRun, JobSlot};
use super::spec::JobSpec;
use crate::history::Erasures;

const MAX_RESULTS: u64 = 1000;
/// Of the questions under way together, as JSON. They take up to ten times that in memory.
const MAX_REQUEST_BYTES: usize = 24 << 20;

pub struct JobCache {
    /// Each with the size of its question.
    under_way: Mutex<HashMap<String, (Arc<JobSlot>, usize)>>,
    max_under_way: usize,
    /// Each with its weight.
    idle: Mutex<Cache<String, (Arc<JobSlot>, u64), GivenWeight>>,
    memory: usize,
}

#[derive(Clone)]
struct GivenWeight;

impl Weighter<String, (Arc<JobSlot>, u64)> for GivenWeight {
    fn weight(&self, _: &String, (_, weight): &(Arc<JobSlot>, u64)) -> u64 {
        *weight
    }
}

impl JobCache {
    pub fn new(max_under_way: usize, memory: usize) -> Self {
        let idle = Mutex::new(Cache::with_weighter(MAX_RESULTS, GivenWeight));
        Self { under_way: Mutex::default(), max_under_way, idle, memory }
    }

    pub fn get(&self, id: &str) -> Option<Arc<JobSlot>> {
        let running = self.under_way.lock().get(id).map(|(slot, _)| Arc::clone(slot));
        running.or_else(|| self.idle.lock().get(id).map(|(slot, _)| Arc::clone(slot)))
    }

    pub fn slot(&self, spec: &JobSpec) -> Arc<JobSlot> {
        self.get(&spec.id).unwrap_or_else(|| Arc::new(JobSlot::new(spec)))
    }

    /// Gives the job's slot a new run, unless it has one. Returns the slot, and the run if it is new.
    pub fn begin(&self, spec: &JobSpec) -> Result<(Arc<JobSlot>, Option<JobRun>), Error> {
        let slot = self.slot(spec);
        let mut under_way = self.under_way.lock();
        if let Some((running, _)) = under_way.get(&spec.id) {
            return Ok((Arc::clone(running), None));
        }
        let request_bytes: usize = under_way.values().map(|(_, bytes)| bytes).sum();
        if under_way.len() >= self.max_under_way || request_bytes >= MAX_REQUEST_BYTES {
            let waiting =
                under_way.values().filter(|(slot, _)| slot.state.borrow().run.as_ref().is_some_and(|it| it.queued));
            return Err(Error::Busy(waiting.count()));
        }
        let run = JobRun { nonce: fastrand::u64(..), progress: Arc::default(), queued: true };
        slot.state.send_modify(|state| state.run = Some(run.clone()));
        under_way.insert(spec.id.clone(), (Arc::clone(&slot), spec.request_bytes));
        Ok((slot, Some(run)))
    }

    /// Ends the slot's run with `end`. No other can begin in between.
    pub fn end(&self, slot: &Arc<JobSlot>, end: impl FnOnce()) {
        let mut under_way = self.under_way.lock();
        end();
        self.keep(slot);
        under_way.remove(&slot.id);
    }

    /// Keeps a slot whose result has changed, at the cost of those that are asked for least.
    pub fn keep(&self, slot: &Arc<JobSlot>) {
        let bytes = slot.state.borrow().result.as_ref().map_or(0, |result| result.answer.bytes());
        // In thousandths of the memory. The cache would not admit a result that nearly fills it.
        let weight = (bytes as u64 * MAX_RESULTS).div_ceil(self.memory as u64).clamp(1, MAX_RESULTS * 9 / 10);
        self.idle.lock().insert(slot.id.clone(), (Arc::clone(slot), weight));
    }

    /// Forgets the results that may name an erased user.
    pub fn forget_erased(&self, erasures: &Erasures) {
        self.idle.lock().retain(|_, (slot, _)| erasures.newest_of(&slot.tenant) <= slot.erasure);
    }
}

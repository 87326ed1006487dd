//! This process's jobs, by id: those under way, and the results that were asked for last.

use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::Mutex;

use super::error::Error;
use super::slot::{JobRun, JobSlot};
use super::spec::JobSpec;
use crate::history::Erasures;

const MAX_RESULTS: usize = 1000;
/// Of the questions under way together, as JSON. They take up to ten times that in memory.
const MAX_REQUEST_BYTES: usize = 24 << 20;

pub struct JobCache {
    /// Each with the size of its question.
    under_way: Mutex<HashMap<String, (Arc<JobSlot>, usize)>>,
    max_under_way: usize,
    /// Each with the size of its result, and the most recently asked for last.
    idle: Mutex<Vec<(Arc<JobSlot>, usize)>>,
    memory: usize,
}

impl JobCache {
    pub fn new(max_under_way: usize, memory: usize) -> Self {
        Self { under_way: Mutex::default(), max_under_way, idle: Mutex::default(), memory }
    }

    pub fn get(&self, id: &str) -> Option<Arc<JobSlot>> {
        let running = self.under_way.lock().get(id).map(|(slot, _)| Arc::clone(slot));
        running.or_else(|| {
            let mut idle = self.idle.lock();
            let at = idle.iter().position(|(slot, _)| slot.id == id)?;
            idle[at..].rotate_left(1);
            idle.last().map(|(slot, _)| Arc::clone(slot))
        })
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

    /// Keeps a slot whose result has changed, at the cost of those that were asked for longest ago.
    pub fn keep(&self, slot: &Arc<JobSlot>) {
        let bytes = slot.state.borrow().result.as_ref().map_or(0, |result| result.answer.bytes());
        let mut idle = self.idle.lock();
        idle.retain(|(other, _)| other.id != slot.id);
        let mut total = bytes + idle.iter().map(|(_, bytes)| bytes).sum::<usize>();
        while !idle.is_empty() && (idle.len() >= MAX_RESULTS || total > self.memory) {
            total -= idle.remove(0).1;
        }
        idle.push((Arc::clone(slot), bytes));
    }

    /// Forgets the results that may name an erased user.
    pub fn forget_erased(&self, erasures: &Erasures) {
        self.idle.lock().retain(|(slot, _)| erasures.newest_of(&slot.tenant) <= slot.erasure);
    }
}

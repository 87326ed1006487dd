//! What RocksDB does to values as it merges and compacts them. There are no expiry timers.

use std::ffi::CStr;
use std::sync::Arc;

use hashbrown::HashSet;
use parking_lot::RwLock;
use rocksdb::MergeOperands;
use rocksdb::compaction_filter::{CompactionFilter, Decision};
use rocksdb::compaction_filter_factory::{CompactionFilterContext, CompactionFilterFactory};

use super::key::{CELL, Key, TIMER, TOTALS, USER};
use crate::live::{cells, user};
use crate::model::{DAY, Millis};

/// What the state no longer needs, as of one spill. It takes effect when that spill lands and not before, so a
/// checkpoint never lacks something that its own offset still needs.
#[derive(Debug)]
pub struct Expiry {
    pub horizon: Millis,
    /// Timers before this have fired.
    pub passed: Millis,
    /// The activations in use. Those from `next_activation` on are newer than this.
    pub activations: Arc<HashSet<u32>>,
    pub next_activation: u32,
}

impl Expiry {
    /// A shorter form of a value, if it has one.
    pub(super) fn shorten(&self, kind: u8, value: &[u8]) -> Option<Vec<u8>> {
        match kind {
            USER => user::tidy(value, self.horizon),
            CELL => cells::condense(value),
            _ => None,
        }
    }

    fn is_expired(&self, key: Key) -> bool {
        let (activation, day) = key.place();
        match key.0 {
            // In every zone, a day starts before its UTC namesake ends.
            CELL | TOTALS if (Millis::from(day.0) + 1) * DAY <= self.horizon => true,
            CELL | TOTALS => activation < self.next_activation && !self.activations.contains(&activation),
            TIMER => key.deadline() < self.passed,
            _ => false,
        }
    }
}

/// The expiry of the last spill that landed.
#[derive(Debug, Clone)]
pub(super) struct Current(pub Arc<RwLock<Arc<Expiry>>>);

impl Current {
    pub fn new() -> Self {
        let nothing =
            Expiry { horizon: Millis::MIN, passed: Millis::MIN, activations: Arc::default(), next_activation: 0 };
        Self(Arc::new(RwLock::new(Arc::new(nothing))))
    }

    pub fn merge(&self, key: &[u8], base: Option<&[u8]>, operands: &MergeOperands) -> Vec<u8> {
        let joined = base.into_iter().chain(operands).collect::<Vec<_>>().concat();
        let expiry = self.0.read().clone();
        expiry.shorten(key[0], &joined).unwrap_or(joined)
    }
}

impl CompactionFilterFactory for Current {
    type Filter = Filter;

    fn create(&mut self, _: CompactionFilterContext) -> Filter {
        Filter { expiry: self.0.read().clone(), changed: Vec::new() }
    }

    fn name(&self) -> &CStr {
        c"funneld"
    }
}

pub(super) struct Filter {
    expiry: Arc<Expiry>,
    changed: Vec<u8>,
}

impl CompactionFilter for Filter {
    fn filter(&mut self, _level: u32, key: &[u8], value: &[u8]) -> Decision {
        if value.is_empty() || self.expiry.is_expired(Key::from_bytes(key)) {
            return Decision::Remove;
        }
        let Some(shorter) = self.expiry.shorten(key[0], value) else { return Decision::Keep };
        if shorter.is_empty() {
            return Decision::Remove;
        }
        self.changed = shorter;
        // SAFETY: the binding asks for 'static, but RocksDB copies the value before it calls this filter again.
        Decision::Change(unsafe { std::slice::from_raw_parts(self.changed.as_ptr(), self.changed.len()) })
    }

    fn name(&self) -> &CStr {
        c"funneld"
    }
}

//! What RocksDB does to values as it merges and compacts them. There are no expiry timers.

use std::ffi::CStr;
use std::sync::Arc;

use hashbrown::HashSet;
use parking_lot::RwLock;
use rocksdb::MergeOperands;
use rocksdb::compaction_filter::{CompactionFilter, Decision};
use rocksdb::compaction_filter_factory::{CompactionFilterContext, CompactionFilterFactory};

use super::key::{CELL, Key, LOG, TIMER, TOTALS};
use crate::model::{DAY, Millis};

/// How values are shortened. Each gives `None` for one that is good as it is.
#[derive(Debug, Clone, Copy)]
pub struct ValueCompactors {
    /// Takes the horizon.
    pub log: fn(&[u8], Millis) -> Option<Vec<u8>>,
    /// Takes whether this is a purge.
    pub cell: fn(&[u8], bool) -> Option<Vec<u8>>,
}

/// What the state no longer needs, as of one flush. It takes effect when that flush is ingested and not before, so a
/// checkpoint never lacks something that its own offsets still need.
#[derive(Debug, Clone)]
pub struct Expiry {
    pub horizon: Millis,
    /// Timers before this have fired.
    pub passed: Millis,
    /// The activations in use. Those from `next_activation` on are newer than this.
    pub activations: Arc<HashSet<u32>>,
    pub next_activation: u32,
}

/// The rules in force.
#[derive(Debug, Clone)]
pub(super) struct CompactionRules {
    compactors: ValueCompactors,
    pub expiry: Expiry,
    /// Leave no trace of what was erased, whatever that costs.
    pub purge: bool,
}

impl CompactionRules {
    pub fn new(compactors: ValueCompactors) -> Self {
        let nothing =
            Expiry { horizon: Millis::MIN, passed: Millis::MIN, activations: Arc::default(), next_activation: 0 };
        Self { compactors, expiry: nothing, purge: false }
    }

    /// A shorter form of a value, if it has one.
    pub fn shorten(&self, kind: u8, value: &[u8]) -> Option<Vec<u8>> {
        match kind {
            LOG => (self.compactors.log)(value, self.expiry.horizon),
            CELL => (self.compactors.cell)(value, self.purge),
            _ => None,
        }
    }

    fn is_expired(&self, key: Key) -> bool {
        let Expiry { horizon, passed, activations, next_activation } = &self.expiry;
        let (activation, day) = key.cell_id();
        match key.0 {
            // In every zone, a day starts before its UTC namesake ends.
            CELL | TOTALS if (Millis::from(day.0) + 1) * DAY <= *horizon => true,
            CELL | TOTALS => activation < *next_activation && !activations.contains(&activation),
            TIMER => key.deadline() < *passed,
            _ => false,
        }
    }
}

/// The rules, as RocksDB's threads see them.
#[derive(Debug, Clone)]
pub(super) struct SharedRules(pub Arc<RwLock<CompactionRules>>);

impl SharedRules {
    pub fn merge(&self, key: &[u8], base: Option<&[u8]>, operands: &MergeOperands) -> Vec<u8> {
        let joined = base.into_iter().chain(operands).collect::<Vec<_>>().concat();
        self.0.read().shorten(key[0], &joined).unwrap_or(joined)
    }
}

impl CompactionFilterFactory for SharedRules {
    type Filter = ExpiryFilter;

    fn create(&mut self, _: CompactionFilterContext) -> ExpiryFilter {
        ExpiryFilter { rules: self.0.read().clone(), changed: Vec::new() }
    }

    fn name(&self) -> &CStr {
        c"funneld"
    }
}

pub(super) struct ExpiryFilter {
    rules: CompactionRules,
    changed: Vec<u8>,
}

impl CompactionFilter for ExpiryFilter {
    fn filter(&mut self, _level: u32, key: &[u8], value: &[u8]) -> Decision {
        if value.is_empty() || self.rules.is_expired(Key::from_bytes(key)) {
            return Decision::Remove;
        }
        let Some(shorter) = self.rules.shorten(key[0], value) else { return Decision::Keep };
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

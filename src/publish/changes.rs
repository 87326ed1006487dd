//! Turns partitions' updates into one change for each funnel. Pure.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Serialize;

use super::{
    ActiveFunnel, ActiveFunnels, CountUpdate, StepCount,
    keys::{KeyNames, yyyymmdd},
};
use crate::model::{Funnel, FunnelKey, Millis};

/// Roughly how many cells' work it is to write all of a funnel's public keys.
const SHOW_ALL_COST: usize = 20;

/// What `lua/totals.lua` is to do to one funnel. Days are YYYYMMDD.
#[derive(Debug, Default, Serialize)]
pub struct FunnelChange {
    /// What the funnel's keys start with.
    pub name: String,
    version: String,
    revision: u64,
    /// 0 deletes the funnel.
    steps: usize,
    /// Earlier days are no longer live.
    floor: i32,
    /// Write every public key, changed or not.
    show_all: bool,
    /// The partitions that the change comes from. Those not in `replace` build on what they published before.
    partitions: Vec<String>,
    /// The partitions that give all their days, each with its first whole one.
    replace: BTreeMap<u32, i32>,
    /// By day and partition, the entries and users of each step: `[10,8,4,4]` for two steps.
    days: BTreeMap<i32, BTreeMap<u32, String>>,
}

impl FunnelChange {
    pub fn deletion(name: String, revision: u64) -> Self {
        Self { name, revision, show_all: true, ..Self::default() }
    }

    /// The work that it gives Redis, in cells.
    pub fn cost(&self) -> usize {
        let cells: usize = self.days.values().map(BTreeMap::len).sum();
        1 + cells + if self.show_all || !self.replace.is_empty() { SHOW_ALL_COST } else { 0 }
    }

    fn include(&mut self, partition: u32) {
        let partition = partition.to_string();
        if self.partitions.last() != Some(&partition) {
            self.partitions.push(partition);
        }
    }
}

pub struct ChangeSet<'a> {
    names: &'a KeyNames,
    watermark: Option<Millis>,
    changes: Vec<FunnelChange>,
    /// Where each funnel's change is, by revision too: partitions need not have the same.
    positions: HashMap<(&'a FunnelKey, u64), usize, hashbrown::DefaultHashBuilder>,
}

impl<'a> ChangeSet<'a> {
    /// `watermark` is the highest of any partition.
    pub fn new(names: &'a KeyNames, watermark: Option<Millis>) -> Self {
        Self { names, watermark, changes: Vec::new(), positions: HashMap::default() }
    }

    /// Adds an update that builds on one with the funnels `before`, or on nothing.
    pub fn add(&mut self, partition: u32, update: &'a CountUpdate, before: Option<&Arc<ActiveFunnels>>) {
        let active = &update.active;
        if !before.is_some_and(|before| Arc::ptr_eq(before, active)) {
            self.add_funnels(partition, active, before.map(Arc::as_ref));
        }
        for cell in &update.cells {
            let change = self.change_of(&active.funnels[cell.funnel as usize].funnel, active.revision);
            change.include(partition);
            change.days.entry(yyyymmdd(cell.day)).or_default().insert(partition, json_list(&cell.steps));
        }
    }

    fn add_funnels(&mut self, partition: u32, active: &'a ActiveFunnels, before: Option<&ActiveFunnels>) {
        let known: HashMap<&FunnelKey, &ActiveFunnel> =
            before.iter().flat_map(|before| &before.funnels).map(|known| (&known.funnel.key, known)).collect();
        // A revision that this partition never saw may have had another version, which cleared its counts.
        let has_skipped_a_revision = before.is_some_and(|before| active.revision > before.revision + 1);
        for ActiveFunnel { funnel, id, live_since } in &active.funnels {
            let same = |known: &&ActiveFunnel| {
                (known.id, known.funnel.version, known.live_since) == (*id, funnel.version, *live_since)
            };
            if !known.get(&funnel.key).is_some_and(same) {
                let change = self.change_of(funnel, active.revision);
                change.include(partition);
                change.replace.insert(partition, first_day_after(funnel, *live_since));
            } else if has_skipped_a_revision {
                self.change_of(funnel, active.revision).include(partition);
            }
        }
    }

    /// Removes the days that have expired since the watermark was `before`.
    /// Gives the watermark at which the next one will.
    pub fn remove_expired_days(&mut self, active: &'a ActiveFunnels, before: Option<Millis>) -> Millis {
        let mut next = Millis::MAX;
        for ActiveFunnel { funnel, .. } in &active.funnels {
            let oldest_day = funnel.calendar.span_at(self.watermark.unwrap_or(Millis::MIN));
            if before.is_none_or(|before| before < oldest_day.start) {
                // Even an empty change carries the funnel's new floor.
                self.change_of(funnel, active.revision);
            }
            next = next.min(oldest_day.end);
        }
        next
    }

    /// Checks that a partition's counts of a funnel are there, and writes its public keys anew.
    pub fn audit(&mut self, partition: u32, funnel: &'a Funnel, revision: u64) {
        let change = self.change_of(funnel, revision);
        change.include(partition);
        change.show_all = true;
    }

    pub fn finish(self) -> Vec<FunnelChange> {
        self.changes
    }

    fn change_of(&mut self, funnel: &'a Funnel, revision: u64) -> &mut FunnelChange {
        let position = *self.positions.entry((&funnel.key, revision)).or_insert_with(|| {
            self.changes.push(FunnelChange {
                name: self.names.funnel(&funnel.key),
                version: funnel.version.to_string(),
                revision,
                steps: funnel.definition.steps.len(),
                floor: first_day_after(funnel, self.watermark),
                ..FunnelChange::default()
            });
            self.changes.len() - 1
        });
        &mut self.changes[position]
    }
}

fn first_day_after(funnel: &Funnel, time: Option<Millis>) -> i32 {
    time.map_or(0, |time| yyyymmdd(funnel.calendar.first_day_after(time)))
}

fn json_list(steps: &[StepCount]) -> String {
    let counts: Vec<u64> = steps.iter().flat_map(|count| [count.entries, count.users]).collect();
    serde_json::to_string(&counts).expect("numbers serialize")
}

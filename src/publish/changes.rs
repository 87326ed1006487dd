//! Turns partitions' updates into one change for each funnel. Pure.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Serialize;

use super::{
    Activation, Count, Roster, Update,
    keys::{Keys, yyyymmdd},
};
use crate::model::{Funnel, FunnelKey, Millis};

/// Roughly how many cells' work it is to write all of a funnel's public keys.
const SHOW_ALL_WEIGHT: usize = 20;

/// What `lua/totals.lua` is to do to one funnel. Days are YYYYMMDD.
#[derive(Debug, Default, Serialize)]
pub struct Change {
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
    /// The partitions that speak. Those not in `replace` build on what they published before.
    partitions: Vec<String>,
    /// The partitions that give all their days, each with its first whole one.
    replace: BTreeMap<u32, i32>,
    days: BTreeMap<i32, BTreeMap<u32, String>>,
}

impl Change {
    pub fn deletion(name: String, revision: u64) -> Self {
        Self { name, revision, show_all: true, ..Self::default() }
    }

    /// The work that it gives Redis, in cells.
    pub fn weight(&self) -> usize {
        let cells: usize = self.days.values().map(BTreeMap::len).sum();
        1 + cells + if self.show_all || !self.replace.is_empty() { SHOW_ALL_WEIGHT } else { 0 }
    }

    fn speaks(&mut self, partition: u32) {
        let partition = partition.to_string();
        if self.partitions.last() != Some(&partition) {
            self.partitions.push(partition);
        }
    }
}

pub struct Changes<'a> {
    keys: &'a Keys,
    watermark: Option<Millis>,
    changes: Vec<Change>,
    /// Where each funnel's change is, by revision too: partitions need not have the same.
    places: HashMap<(&'a FunnelKey, u64), usize, hashbrown::DefaultHashBuilder>,
}

impl<'a> Changes<'a> {
    /// `watermark` is the highest of any partition.
    pub fn new(keys: &'a Keys, watermark: Option<Millis>) -> Self {
        Self { keys, watermark, changes: Vec::new(), places: HashMap::default() }
    }

    /// Adds an update that builds on one with the roster `before`, or on nothing.
    pub fn add(&mut self, partition: u32, update: &'a Update, before: Option<&Arc<Roster>>) {
        let roster = &update.roster;
        if !before.is_some_and(|before| Arc::ptr_eq(before, roster)) {
            self.add_roster(partition, roster, before.map(Arc::as_ref));
        }
        for cell in &update.cells {
            let change = self.of(&roster.funnels[cell.funnel as usize].funnel, roster.revision);
            change.speaks(partition);
            change.days.entry(yyyymmdd(cell.day)).or_default().insert(partition, text(&cell.steps));
        }
    }

    fn add_roster(&mut self, partition: u32, roster: &'a Roster, before: Option<&Roster>) {
        let known: HashMap<&FunnelKey, &Activation> =
            before.iter().flat_map(|before| &before.funnels).map(|known| (&known.funnel.key, known)).collect();
        // A revision that this partition never saw may have had another version, which cleared its counts.
        let skipped = before.is_some_and(|before| roster.revision > before.revision + 1);
        for Activation { funnel, id, live_since } in &roster.funnels {
            let same = |known: &&Activation| {
                (known.id, known.funnel.version, known.live_since) == (*id, funnel.version, *live_since)
            };
            if !known.get(&funnel.key).is_some_and(same) {
                let change = self.of(funnel, roster.revision);
                change.speaks(partition);
                change.replace.insert(partition, first_day_after(funnel, *live_since));
            } else if skipped {
                self.of(funnel, roster.revision).speaks(partition);
            }
        }
    }

    /// Removes the days that have expired since the watermark was `before`.
    /// Gives the watermark at which the next one will.
    pub fn expire(&mut self, roster: &'a Roster, before: Option<Millis>) -> Millis {
        let mut next = Millis::MAX;
        for Activation { funnel, .. } in &roster.funnels {
            let today = funnel.calendar.span_at(self.watermark.unwrap_or(Millis::MIN));
            if before.is_none_or(|before| before < today.start) {
                self.of(funnel, roster.revision);
            }
            next = next.min(today.end);
        }
        next
    }

    /// Checks that a partition's counts of a funnel are there, and writes its public keys anew.
    pub fn audit(&mut self, partition: u32, funnel: &'a Funnel, revision: u64) {
        let change = self.of(funnel, revision);
        change.speaks(partition);
        change.show_all = true;
    }

    pub fn finish(self) -> Vec<Change> {
        self.changes
    }

    fn of(&mut self, funnel: &'a Funnel, revision: u64) -> &mut Change {
        let place = *self.places.entry((&funnel.key, revision)).or_insert_with(|| {
            self.changes.push(Change {
                name: self.keys.funnel(&funnel.key),
                version: funnel.version.to_string(),
                revision,
                steps: funnel.definition.steps.len(),
                floor: first_day_after(funnel, self.watermark),
                ..Change::default()
            });
            self.changes.len() - 1
        });
        &mut self.changes[place]
    }
}

fn first_day_after(funnel: &Funnel, time: Option<Millis>) -> i32 {
    time.map_or(0, |time| yyyymmdd(funnel.calendar.first_day_after(time)))
}

fn text(steps: &[Count]) -> String {
    let counts: Vec<u64> = steps.iter().flat_map(|count| [count.entries, count.users]).collect();
    serde_json::to_string(&counts).expect("numbers serialize")
}

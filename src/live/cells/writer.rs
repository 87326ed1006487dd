//! The cells of every funnel in one partition, from a change until it is flushed.

use anyhow::Result;
use hashbrown::HashSet;

use super::journal::{self, AttemptChange};
use crate::live::active::ActivePlan;
use crate::live::distinct::DistinctUserDelta;
use crate::live::encoding::{self, Decode, Encode};
use crate::live::storage::{Key, Storage, Writes};
use crate::matching::Attempt;
use crate::model::Day;

/// A funnel's index in the plan, and an entry day.
type RollupCellId = (u32, Day);

/// One step of one day. This is a stored type.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Encode, Decode)]
pub struct StepTotals {
    pub entries: i64,
    pub users: i64,
}

/// Empty for an empty value.
pub fn read_totals(stored: &[u8]) -> Vec<StepTotals> {
    encoding::headers(stored).next().unwrap_or_default()
}

#[derive(Debug)]
pub struct OpenCell {
    pub day: Day,
    /// Absolute.
    pub totals: Box<[StepTotals]>,
    /// The changes since the last flush.
    journal: Vec<u8>,
    /// The flush that holds, or will hold, the last change.
    flush: u32,
    /// It is among the cells that the publisher has yet to be told of.
    is_listed: bool,
}

#[derive(Debug)]
pub struct RollupWriter {
    /// By funnel, in order of first use, so the one wanted is usually the last. Any other cell is whole in storage.
    cells: Vec<Vec<OpenCell>>,
    /// The number of the next flush.
    flush: u32,
    journal_bytes: usize,
    /// Cells whose totals still lack what is stored.
    unresolved: Vec<RollupCellId>,
    /// Cells changed since the publisher last asked; `None` until it first does.
    changed: Option<HashSet<RollupCellId>>,
}

impl RollupWriter {
    pub fn new(flush: u32) -> Self {
        Self { cells: Vec::new(), flush, journal_bytes: 0, unresolved: Vec::new(), changed: None }
    }

    /// Follows a change of plan. `before` has the activation of each funnel of the plan before.
    pub fn rebind(&mut self, before: &[u32], active: &ActivePlan) {
        let funnels = active.funnels_by_activation();
        let moved_to = |funnel: usize| funnels.get(&before[funnel]).copied();
        let old = std::mem::replace(&mut self.cells, active.activations().map(|_| Vec::new()).collect());
        for (funnel, cells) in old.into_iter().enumerate() {
            if let Some(funnel) = moved_to(funnel) {
                self.cells[funnel as usize] = cells;
            }
        }
        if let Some(changed) = &mut self.changed {
            *changed = changed.iter().filter_map(|&(funnel, day)| Some((moved_to(funnel as usize)?, day))).collect();
        }
    }

    /// `terms` are those of the attempt's entry.
    #[inline(always)]
    pub fn record(
        &mut self,
        active: &ActivePlan,
        funnel: u32,
        terms: &[u8],
        attempt: &Attempt<'_>,
        change: AttemptChange,
    ) {
        let span = active.day_of(funnel, attempt.entered_at());
        let at = self.touch(active, funnel, span.day);
        let cell = &mut self.cells[funnel as usize][at];
        for totals in &mut cell.totals[..attempt.times.len()] {
            totals.entries += if change == AttemptChange::TakenBack { -1 } else { 1 };
            totals.users += i64::from(change == AttemptChange::First);
        }
        let segments = active.planned(funnel).segments.iter();
        let labels = segments.map(|&attribute| active.dictionary.attribute(terms, attribute));
        let before = cell.journal.capacity();
        journal::write_attempt(&mut cell.journal, attempt, span.hour_of(attempt.entered_at()), change, labels);
        self.journal_bytes += cell.journal.capacity() - before;
    }

    #[inline]
    pub fn move_user(
        &mut self,
        active: &ActivePlan,
        funnel: u32,
        segment: usize,
        label: &[u8],
        delta: DistinctUserDelta,
    ) {
        let at = self.touch(active, funnel, delta.day);
        let cell = &mut self.cells[funnel as usize][at];
        if segment == 0 {
            for step in delta.steps.clone() {
                cell.totals[usize::from(step)].users += delta.sign;
            }
        }
        let before = cell.journal.capacity();
        journal::write_user(&mut cell.journal, segment, label, &delta);
        self.journal_bytes += cell.journal.capacity() - before;
    }

    /// Adds the stored totals to the cells that were opened since the last call. Recording itself never reads storage.
    pub fn resolve(&mut self, active: &ActivePlan, storage: &Storage) -> Result<()> {
        for (funnel, day) in self.unresolved.drain(..) {
            let stored = storage.get(Key::totals(active.activation(funnel).id, day))?;
            let cells = &mut self.cells[funnel as usize];
            let cell = cells.iter_mut().rfind(|cell| cell.day == day).expect("opened since the last flush");
            for (sum, stored) in cell.totals.iter_mut().zip(read_totals(&stored)) {
                sum.entries += stored.entries;
                sum.users += stored.users;
            }
        }
        Ok(())
    }

    pub fn open_cells(&self, funnel: u32) -> &[OpenCell] {
        &self.cells[funnel as usize]
    }

    /// Appends the changes to a cell that no flush holds yet, as a frame of its stored value.
    pub fn write_unflushed(active: &ActivePlan, funnel: u32, cell: &OpenCell, out: &mut Vec<u8>) {
        let planned = active.planned(funnel);
        journal::write_changes(out, planned.rules.steps, planned.segments.len(), &cell.journal);
    }

    pub fn journal_bytes(&self) -> usize {
        self.journal_bytes
    }

    pub fn take_changed(&mut self) -> HashSet<RollupCellId> {
        let changed = self.changed.replace(HashSet::new()).unwrap_or_default();
        for &(funnel, _) in &changed {
            for cell in &mut self.cells[funnel as usize] {
                cell.is_listed = false;
            }
        }
        changed
    }

    /// Moves the changes into `writes`, and forgets the cells that have had none since flush `ingested`.
    pub fn flush(&mut self, active: &ActivePlan, writes: &mut Writes, ingested: u32) {
        for (funnel, cells) in (0..).zip(&mut self.cells) {
            cells.retain(|cell| cell.flush > ingested);
            cells.shrink_to_fit();
            let activation = active.activation(funnel).id;
            for cell in cells.iter_mut().filter(|cell| cell.flush == self.flush) {
                writes.append(Key::cell(activation, cell.day), |out| Self::write_unflushed(active, funnel, cell, out));
                writes.put(Key::totals(activation, cell.day), |out| encoding::put_header(out, &cell.totals[..]));
                cell.journal = Vec::new();
            }
        }
        self.flush += 1;
        self.journal_bytes = 0;
    }

    /// The position of a cell that is about to change.
    #[inline(always)]
    fn touch(&mut self, active: &ActivePlan, funnel: u32, day: Day) -> usize {
        let cells = &mut self.cells[funnel as usize];
        let at = cells.iter().rposition(|cell| cell.day == day).unwrap_or_else(|| {
            let totals: Box<[_]> = vec![StepTotals::default(); active.planned(funnel).rules.steps].into();
            self.journal_bytes += 2 * (size_of::<OpenCell>() + size_of_val(&*totals));
            self.unresolved.push((funnel, day));
            // Most funnels have a day or two in memory, and there may be a million funnels and partitions.
            cells.reserve_exact(1);
            cells.push(OpenCell { day, totals, journal: Vec::new(), flush: 0, is_listed: false });
            cells.len() - 1
        });
        cells[at].flush = self.flush;
        if let Some(changed) = self.changed.as_mut().filter(|_| !cells[at].is_listed) {
            changed.insert((funnel, day));
            cells[at].is_listed = true;
        }
        at
    }
}

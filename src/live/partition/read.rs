//! Reading a partition's rollups: for a query, and for Redis.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use smallvec::SmallVec;

use super::state::Partition;
use crate::live::cells::{CellCounters, DayRollup, RollupWriter, StepTotals, read_totals};
use crate::live::distinct::is_first_in_range;
use crate::live::facts::{Fact, tenant_hash};
use crate::live::query::{Inexactness, RollupAnswer, RollupQuery};
use crate::live::storage::Key;
use crate::matching::Planned;
use crate::model::{CohortBy, DAY, Day, DaySpan, Label, LabelPart, Millis};
use crate::rollup::{Counts, Group, Tally};

/// A funnel's index in the plan, an entry day, and the totals of each step.
pub type DayTotals = (u32, Day, Vec<StepTotals>);

impl Partition {
    /// For each of the plan's funnels, the id of its activation and the time after which its counts are whole.
    pub fn activations(&self) -> impl Iterator<Item = (u32, Option<Millis>)> {
        self.active
            .activations()
            .map(|activation| (activation.id, activation.whole_after().max(self.progress.gap_until)))
    }

    /// The totals of live days that changed since the last call, or with `all` those of every live day.
    pub fn totals(&mut self, all: bool) -> Result<Vec<DayTotals>> {
        let changed = self.rollups.take_changed();
        let mut totals = BTreeMap::new();
        if all {
            let funnels = self.active.funnels_by_activation();
            for (key, stored) in self.storage.range(&(Key::totals(0, Day(i32::MIN))..Key::totals(u32::MAX, Day(0))))? {
                let (activation, day) = key.cell_id();
                totals.extend(funnels.get(&activation).map(|&funnel| ((funnel, day), read_totals(&stored))));
            }
            for &funnel in funnels.values() {
                let open = self.rollups.open_cells(funnel).iter();
                totals.extend(open.map(|cell| ((funnel, cell.day), cell.totals.to_vec())));
            }
        } else {
            for (funnel, day) in changed {
                let steps = match self.rollups.open_cells(funnel).iter().rfind(|cell| cell.day == day) {
                    Some(cell) => cell.totals.to_vec(),
                    None => read_totals(&self.storage.get(Key::totals(self.active.activation(funnel).id, day))?),
                };
                totals.insert((funnel, day), steps);
            }
        }
        let live = totals.into_iter().filter(|((funnel, day), _)| *day >= self.active.first_day(*funnel));
        Ok(live.map(|((funnel, day), steps)| (funnel, day, steps)).collect())
    }

    /// `None` if this partition does not count that version of the funnel.
    pub fn answer(&self, query: &RollupQuery) -> Result<Option<RollupAnswer>> {
        let is_asked =
            |planned: &Planned| planned.funnel.version == query.version && planned.funnel.key == query.funnel;
        let Some(funnel) = self.plan().funnels.iter().position(is_asked).map(|at| at as u32) else { return Ok(None) };
        let planned = self.active.planned(funnel);
        let activation = self.active.activation(funnel);
        let calendar = &planned.funnel.calendar;

        let first_day = query.first_day.unwrap_or(Day(i32::MIN)).max(self.active.first_day(funnel));
        let end_day = calendar.first_day_after(query.selection.end.saturating_sub(1)).max(first_day);
        let key = |day| Key::cell(activation.id, day);
        let mut cells = self.storage.range(&(key(first_day)..key(end_day)))?;
        for cell in self.rollups.open_cells(funnel).iter().filter(|cell| (first_day..end_day).contains(&cell.day)) {
            RollupWriter::write_unflushed(&self.active, funnel, cell, cells.entry(key(cell.day)).or_default());
        }

        let answer = RollupAnswer {
            tally: Tally::new(planned.rules.steps),
            since: activation.whole_after(),
            watermark: self.progress.watermark,
            inexact: self.inexactness(planned, query),
        };
        let mut reader = CellReader { query, steps: planned.rules.steps, first_day, answer };
        for (key, stored) in cells {
            reader.read_day(&calendar.span(key.cell_id().1), &stored);
        }
        Ok(Some(reader.answer))
    }

    /// What the partition's facts say of a query.
    fn inexactness(&self, planned: &Planned, query: &RollupQuery) -> BTreeSet<Inexactness> {
        let selection = &query.selection;
        let has = |fact| self.facts.has(fact);
        let predicates = || planned.roles.iter().map(|(predicate, _)| self.plan().predicates[*predicate as usize].hash);
        let newest = self.progress.newest().unwrap_or(0);
        let first = selection.start.max(self.active.watermark()).max(newest - 1000 * DAY);
        let last = selection.end.saturating_add(selection.window).min(newest);
        let mut days = first.div_euclid(DAY)..=last.div_euclid(DAY);
        let tenant = tenant_hash(&query.funnel.tenant);
        let reaches_format_1 = Some(first) <= self.progress.format_1_until;
        let counts_users = planned.unit.is_none();
        let found = [
            (Inexactness::Refused, days.any(|day| predicates().any(|hash| has(Fact::Refused(hash, day))))),
            (
                Inexactness::LongChain,
                (first.div_euclid(DAY)..=newest.div_euclid(DAY)).any(|day| has(Fact::LongChain(day))),
            ),
            (Inexactness::UnmergedVisitors, predicates().any(|hash| has(Fact::Anonymous(hash)))),
            (Inexactness::UnmergedAliases, counts_users && has(Fact::Aliased(tenant))),
            (
                Inexactness::UnmergedLinks,
                has(Fact::Linked(tenant)) || reaches_format_1 && has(Fact::LinkedSinceUpgrade(tenant)),
            ),
        ];
        found.into_iter().filter(|(_, holds)| *holds).map(|(inexactness, _)| inexactness).collect()
    }
}

/// Adds cells to an answer.
struct CellReader<'a> {
    query: &'a RollupQuery,
    steps: usize,
    first_day: Day,
    answer: RollupAnswer,
}

impl CellReader<'_> {
    fn read_day(&mut self, span: &DaySpan, stored: &[u8]) {
        let mut rollup = DayRollup::default();
        rollup.read(stored, |segment| self.query.selectors.iter().any(|selector| selector.segment == segment));
        for selector in &self.query.selectors {
            let segment = &rollup.segments[selector.segment];
            if segment.overflowed {
                self.answer.inexact.insert(Inexactness::Overflowed);
            }
            // Where labels were dropped, counters may hold only what was taken back.
            for (label, counters) in segment.labels.iter().filter(|(_, counters)| counters.entries() > 0) {
                let parts: SmallVec<[_; 4]> = Label::unpack(label).collect();
                if parts.contains(&LabelPart::List) {
                    self.answer.inexact.insert(Inexactness::HasLists);
                }
                if selector.lets_through(&parts) {
                    self.read_counters(span, counters, selector.label(&parts));
                }
            }
        }
    }

    fn read_counters(&mut self, span: &DaySpan, counters: &CellCounters, segment: Option<Label>) {
        let Self { query, steps, first_day, .. } = *self;
        let selection = &query.selection;
        let group = |cohort| Group { segment: segment.clone(), cohort };
        let mut hours: Vec<_> = counters.attempts.by_row(steps).map(|(row, ..)| (row / 2) as u8).collect();
        hours.dedup();
        if hours.iter().any(|&hour| !selection.contains(span.hour_start(hour))) {
            self.answer.inexact.insert(Inexactness::CutsADay);
        }
        let add_attempts = |counts: &mut Counts, only_hour: Option<u8>| {
            for (row, depth, count) in counters.attempts.by_row(steps) {
                let hour = (row / 2) as u8;
                let has_ended = row % 2 == 1;
                if selection.contains(span.hour_start(hour)) && only_hour.is_none_or(|only| only == hour) {
                    counts.add_entries(depth, count, !has_ended && selection.is_open(span.hour_end(hour)));
                }
            }
        };
        let add_day = |counts: &mut Counts, first_day: Day| {
            for (gap, step, count) in counters.users.by_row(steps) {
                counts.steps[step].users += count * i64::from(is_first_in_range(span.day, gap, first_day));
            }
            for (_, step, sum) in counters.sums.by_row(steps) {
                counts.steps[step].time.sum += i128::from(sum);
            }
            for (bucket, step, count) in counters.buckets.by_row(steps) {
                counts.steps[step].time.histogram.add(bucket as u16, count);
            }
            add_attempts(counts, None);
        };
        let tally = &mut self.answer.tally;
        add_day(tally.counts(group(None)), first_day);
        match selection.cohort_by {
            None => {}
            Some(CohortBy::EntryDate) => add_day(tally.counts(group(selection.cohort(span, 0))), span.day),
            Some(CohortBy::EntryWeek) => {
                add_day(tally.counts(group(selection.cohort(span, 0))), span.day.monday().max(first_day));
            }
            Some(CohortBy::EntryMonth) => {
                add_day(tally.counts(group(selection.cohort(span, 0))), span.day.first_of_month().max(first_day));
            }
            Some(CohortBy::EntryHour) => {
                for hour in hours {
                    add_attempts(tally.counts(group(selection.cohort(span, hour))), Some(hour));
                }
            }
        }
    }
}

//! Reading a partition's rollups: for a query, and for Redis.

use std::collections::BTreeMap;

use anyhow::Result;
use smallvec::SmallVec;

use super::cells::{DayRollup, Sheet, StepTotals};
use super::facts::Fact;
use super::storage::Key;
use super::{Caveats, Partial, Partition, Question, wire};
use crate::model::{CohortBy, DAY, Day, DaySpan, Label, LabelPart, Millis};
use crate::rollup::{Counts, Group, Tally};

/// One day's totals of the funnel at an index in the plan.
pub type DayTotals = (u32, Day, Vec<StepTotals>);

impl Partition {
    /// For each of the plan's funnels, the id of its activation and the time after which its counts are whole.
    pub fn activations(&self) -> impl Iterator<Item = (u32, Option<Millis>)> {
        let whole_after = |since| Some(since).filter(|&since| since != Millis::MIN).max(self.progress.gap_until);
        self.ledger.activations().map(move |stored| (stored.id, whole_after(stored.since)))
    }

    /// The totals of live days that changed since the last call, or of all of them.
    pub fn totals(&mut self, whole: bool) -> Result<Vec<DayTotals>> {
        let changed = self.ledger.take_changed();
        let decode = |stored: &[u8]| wire::from_value::<Vec<StepTotals>>(stored).next().unwrap_or_default();
        let mut totals = BTreeMap::new();
        if whole {
            let funnels: hashbrown::HashMap<u32, u32> = self.ledger.activations().map(|a| a.id).zip(0..).collect();
            for (key, stored) in self.storage.range(&(Key::totals(0, Day(i32::MIN))..Key::totals(u32::MAX, Day(0))))? {
                let (activation, day) = key.place();
                totals.extend(funnels.get(&activation).map(|&funnel| ((funnel, day), decode(&stored))));
            }
            for &funnel in funnels.values() {
                totals.extend(self.ledger.cells(funnel).iter().map(|cell| ((funnel, cell.day), cell.totals.to_vec())));
            }
        }
        for (funnel, day) in changed.into_iter().filter(|_| !whole) {
            let steps = match self.ledger.cells(funnel).iter().rfind(|cell| cell.day == day) {
                Some(cell) => cell.totals.to_vec(),
                None => {
                    decode(&self.storage.get(Key::totals(self.ledger.activation(funnel).id, day))?.unwrap_or_default())
                }
            };
            totals.insert((funnel, day), steps);
        }
        let live = totals.into_iter().filter(|((funnel, day), _)| *day >= self.ledger.first_day(*funnel));
        Ok(live.map(|((funnel, day), steps)| (funnel, day, steps)).collect())
    }

    /// `None` if this partition does not count that version of the funnel.
    pub fn answer(&self, question: &Question) -> Result<Option<Partial>> {
        let plan = self.plan();
        let found =
            plan.funnels.iter().position(|p| p.funnel.version == question.version && p.funnel.key == question.funnel);
        let Some(index) = found else { return Ok(None) };
        let (planned, activation) = (&plan.funnels[index], self.ledger.activation(index as u32));
        let (calendar, selection) = (&planned.funnel.calendar, &question.selection);

        let first_day = question.first_day.unwrap_or(Day(i32::MIN)).max(self.ledger.first_day(index as u32));
        let end_day = calendar.first_day_after(selection.end.saturating_sub(1)).max(first_day);
        let mut cells =
            self.storage.range(&(Key::cell(activation.id, first_day)..Key::cell(activation.id, end_day)))?;
        for cell in self.ledger.cells(index as u32).iter().filter(|cell| (first_day..end_day).contains(&cell.day)) {
            cells
                .entry(Key::cell(activation.id, cell.day))
                .or_default()
                .extend(self.ledger.unspilled(index as u32, cell));
        }

        let facts = &self.ledger.facts;
        let predicates = || planned.roles.iter().map(|(predicate, _)| plan.predicates[*predicate as usize].hash);
        let newest = self.progress.span.map_or(0, |(_, newest)| newest);
        let reached = selection.start.max(self.ledger.watermark()).max(newest - 1000 * DAY)
            ..=selection.end.saturating_add(selection.window).min(newest);
        let mut reached = reached.start().div_euclid(DAY)..=reached.end().div_euclid(DAY);
        let caveats = Caveats {
            since: Some(activation.since).filter(|&since| since != Millis::MIN),
            watermark: self.progress.watermark(),
            anonymous: predicates().any(|hash| facts.has(Fact::Anonymous(hash))),
            linked: facts.has(Fact::link(&question.funnel.tenant, false)),
            aliased: facts.has(Fact::link(&question.funnel.tenant, true)),
            refused: reached.any(|day| predicates().any(|hash| facts.has(Fact::Refused(hash, day)))),
            ..Caveats::default()
        };
        let steps = planned.rules.steps;
        let mut reader = Reader { question, steps, first_day, partial: Partial { tally: Tally::new(steps), caveats } };
        cells.into_iter().for_each(|(key, stored)| reader.read_day(&calendar.span(key.place().1), &stored));
        Ok(Some(reader.partial))
    }
}

struct Reader<'a> {
    question: &'a Question,
    steps: usize,
    first_day: Day,
    partial: Partial,
}

impl Reader<'_> {
    fn read_day(&mut self, span: &DaySpan, stored: &[u8]) {
        let mut rollup = DayRollup::default();
        rollup.read(stored, |segment| self.question.slices.iter().any(|slice| slice.segment == segment));
        for slice in &self.question.slices {
            let segment = &rollup.segments[slice.segment];
            self.partial.caveats.overflowed |= segment.overflowed;
            // Where labels were dropped, a sheet may hold only what was taken back.
            for (label, sheet) in segment.sheets.iter().filter(|(_, sheet)| sheet.entries() > 0) {
                let parts: SmallVec<[_; 4]> = Label::unpack(label).collect();
                self.partial.caveats.has_lists |= parts.contains(&LabelPart::List);
                if slice.lets_through(&parts) {
                    self.read_sheet(span, sheet, slice.label(&parts));
                }
            }
        }
    }

    fn read_sheet(&mut self, span: &DaySpan, sheet: &Sheet, segment: Option<Label>) {
        let group = |cohort| Group { segment: segment.clone(), cohort };
        let selection = &self.question.selection;
        let (steps, tally) = (self.steps, &mut self.partial.tally);
        let add_attempts = |counts: &mut Counts, only_hour: Option<u8>| {
            let mut left_out = false;
            for (row, depth, count) in sheet.attempts.by_row(steps) {
                let (hour, has_ended) = ((row / 2) as u8, row % 2 == 1);
                if !selection.contains(span.hour_start(hour)) || only_hour.is_some_and(|only| only != hour) {
                    left_out = true;
                    continue;
                }
                counts.steps[..=depth].iter_mut().for_each(|step| step.entries += count);
                if !has_ended && depth + 1 < steps && selection.is_open(span.hour_end(hour)) {
                    counts.steps[depth].in_progress += count;
                }
            }
            left_out
        };
        // A user counts on the first day, from `first_day` on, on which they reach a step.
        let add_day = |counts: &mut Counts, first_day: Day| {
            for (gap, step, count) in sheet.users.by_row(steps) {
                counts.steps[step].users += count * i64::from(gap == 0 || span.day.plus(-(gap as i32)) < first_day);
            }
            sheet.sums.by_row(steps).for_each(|(_, step, sum)| counts.steps[step].time.sum += i128::from(sum));
            for (bucket, step, count) in sheet.buckets.by_row(steps) {
                counts.steps[step].time.histogram.add(bucket as u16, count);
            }
            add_attempts(counts, None)
        };
        self.partial.caveats.cuts_a_day |= add_day(tally.counts(group(None)), self.first_day);
        match selection.cohort_by {
            None => {}
            Some(CohortBy::EntryDate) => _ = add_day(tally.counts(group(selection.cohort(span, 0))), span.day),
            Some(CohortBy::EntryWeek) => {
                add_day(tally.counts(group(selection.cohort(span, 0))), span.day.monday().max(self.first_day));
            }
            Some(CohortBy::EntryHour) => {
                let mut hours: Vec<_> = sheet.attempts.by_row(steps).map(|(row, ..)| (row / 2) as u8).collect();
                hours.dedup();
                for hour in hours {
                    add_attempts(tally.counts(group(selection.cohort(span, hour))), Some(hour));
                }
            }
        }
    }
}

//! Which entries a query counts, and in which cohort.

use serde::{Deserialize, Serialize};

use crate::model::{CohortBy, DaySpan, Funnel, Invalid, Millis, Query};

/// A query's time range, resolved against a funnel and the stream's clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    /// `start <= entry < end`, in whole hours. `Millis::MIN` and `MAX` stand for no bound.
    pub start: Millis,
    pub end: Millis,
    /// The stream's clock, if it has seen an event.
    pub as_of: Option<Millis>,
    pub window: Millis,
    pub cohort_by: Option<CohortBy>,
}

impl Selection {
    /// `now` is the wall clock, which only shorthands read.
    pub fn new(funnel: &Funnel, query: &Query, as_of: Option<Millis>, now: Millis) -> Result<Self, Invalid> {
        let calendar = &funnel.calendar;
        let (start, end) = query.time_range.as_ref().map_or(Ok((None, None)), |range| range.bounds(calendar, now))?;
        let cut_off = query.cut_off(calendar)?;
        let as_of = as_of.map(|clock| clock.min(cut_off));
        let hour_at = |time| {
            let span = calendar.span_at(time);
            let hour = span.hour_of(time.clamp(span.start, span.end));
            span.hour_start(hour)..span.hour_end(hour)
        };
        let start = start.map_or(Millis::MIN, |start| hour_at(start).start);
        let mut end = end.map_or(Millis::MAX, |end| hour_at(end - 1).end);
        if let Some(as_of) = as_of.filter(|_| query.complete_only) {
            end = end.min(calendar.span_at(as_of - funnel.window).start).max(start);
        }
        Ok(Self { start, end, as_of, window: funnel.window, cohort_by: query.cohort_by })
    }

    #[inline]
    pub fn contains(&self, entry: Millis) -> bool {
        (self.start..self.end).contains(&entry)
    }

    /// Whether an entry made before `end` may still have time left.
    #[inline]
    pub fn is_open(&self, end: Millis) -> bool {
        self.as_of.is_none_or(|as_of| end + self.window > as_of)
    }

    /// The cohort of an entry hour: the hour's start, or the number of the cohort's first day.
    #[inline]
    pub fn cohort(&self, span: &DaySpan, hour: u8) -> Option<i64> {
        self.cohort_by.map(|by| match by {
            CohortBy::EntryHour => span.hour_start(hour),
            CohortBy::EntryDate => span.day.0.into(),
            CohortBy::EntryWeek => span.day.monday().0.into(),
            CohortBy::EntryMonth => span.day.first_of_month().0.into(),
        })
    }
}

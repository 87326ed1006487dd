//! One funnel's recent cells in one partition.

use crate::live::wire::{Decode, Encode};
use crate::model::{Calendar, DAY, Day, DaySpan, Millis};

/// Entries and users at one step of one day.
pub type StepTotals = (i64, i64);

/// An unbroken run of one version of a funnel. An edit that is later reverted makes a new one, so that cells with a
/// hole in them are never revived.
#[derive(Debug, Clone, Copy, Encode, Decode)]
pub struct StoredActivation {
    /// A hash of the tenant, the funnel's id, its version and whether it has outcomes.
    pub funnel: [u8; 16],
    pub id: u32,
    /// The partition's newest event time when the funnel went live. Only later entries count.
    pub since: Millis,
}

#[derive(Debug)]
pub struct Cell {
    pub day: Day,
    /// Absolute.
    pub totals: Box<[StepTotals]>,
    /// The changes since the last spill.
    pub(super) journal: Vec<u8>,
    /// The spill that holds, or will hold, the last change.
    pub(super) spill: u32,
    /// The publisher is yet to be told of a change.
    pub(super) is_listed: bool,
}

#[derive(Debug)]
pub(super) struct Activation {
    pub stored: StoredActivation,
    /// Which of the ledger's [`LiveDays`] are its zone's.
    pub zone: u32,
    /// In order of first use, so the one wanted is usually the last.
    pub cells: Vec<Cell>,
}

/// The days of one zone from the first that is live to that of the newest event. Zone look-ups are slow; this is not.
#[derive(Debug)]
pub(super) struct LiveDays {
    calendar: Calendar,
    /// Empty until the partition has a clock.
    spans: Vec<DaySpan>,
}

impl LiveDays {
    pub fn new(calendar: Calendar) -> Self {
        Self { calendar, spans: Vec::new() }
    }

    pub fn cover(&mut self, watermark: Millis, newest: Millis) {
        self.spans.drain(..self.spans.partition_point(|span| span.start <= watermark));
        if self.spans.is_empty() {
            self.spans.push(self.calendar.span(self.calendar.first_day_after(watermark)));
        }
        while let Some(last) = self.spans.last().filter(|last| last.end <= newest) {
            self.spans.push(self.calendar.span(last.day.plus(1)));
        }
    }

    #[inline]
    pub fn first(&self) -> DaySpan {
        self.spans.first().copied().unwrap_or(DaySpan { day: Day(i32::MIN), start: Millis::MIN, end: Millis::MIN })
    }

    /// The day of a covered time.
    #[inline]
    pub fn span_at(&self, time: Millis) -> &DaySpan {
        let guess = self.spans.get(((time - self.spans[0].start) / DAY) as usize).filter(|span| span.contains(time));
        guess.unwrap_or_else(|| &self.spans[self.spans.partition_point(|span| span.end <= time)])
    }
}

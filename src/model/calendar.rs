//! Local days and hours.

use jiff::{SignedDuration, Timestamp, civil::Date, tz::TimeZone};

use super::invalid::Invalid;

/// A moment, in milliseconds since the Unix epoch; or a length of time, in milliseconds.
pub type Millis = i64;

pub const HOUR: Millis = 3_600_000;
pub const DAY: Millis = 24 * HOUR;

const EPOCH: Date = Date::constant(1970, 1, 1);
/// The years 0 to 9998. Moments beyond are clamped, so `Millis::MIN` and `MAX` can stand for "no bound".
const EARLIEST: Millis = -62_167_219_200_000;
const LATEST: Millis = 253_370_764_800_000;

/// A local date, in days since 1970-01-01.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct Day(pub i32);

impl Day {
    pub fn of(date: Date) -> Self {
        Self((date.duration_since(EPOCH).as_hours() / 24) as i32)
    }

    pub fn date(self) -> Date {
        EPOCH.saturating_add(SignedDuration::from_hours(i64::from(self.0) * 24))
    }

    pub fn plus(self, days: i32) -> Self {
        Self(self.0 + days)
    }

    pub fn first_of_month(self) -> Self {
        Self::of(self.date().first_of_month())
    }

    pub fn first_of_next_month(self) -> Self {
        Self::of(self.date().last_of_month()).plus(1)
    }

    /// The Monday on or before this day.
    pub fn monday(self) -> Self {
        Self(self.0 - (self.0 + 3).rem_euclid(7))
    }
}

/// A local day and the moments that it covers: `start <= moment < end`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DaySpan {
    pub day: Day,
    pub start: Millis,
    pub end: Millis,
}

impl DaySpan {
    pub fn contains(&self, time: Millis) -> bool {
        (self.start..self.end).contains(&time)
    }

    /// Hours count from local midnight, whatever the clocks do that day.
    pub fn hour_of(&self, time: Millis) -> u8 {
        ((time - self.start) / HOUR) as u8
    }

    pub fn hour_start(&self, hour: u8) -> Millis {
        self.start + Millis::from(hour) * HOUR
    }

    /// The last hour is cut at the day's end.
    pub fn hour_end(&self, hour: u8) -> Millis {
        (self.hour_start(hour) + HOUR).min(self.end)
    }
}

/// The days of one time zone.
#[derive(Debug, Clone)]
pub struct Calendar(TimeZone);

impl Calendar {
    pub const UTC: Self = Self(TimeZone::UTC);

    /// Reads the bundled zone rules, not the host's, so that every pod cuts days alike.
    pub fn named(zone: &str) -> Result<Self, Invalid> {
        let unknown = |_| Invalid::new("timezone", format!("{zone:?} is not an IANA zone such as \"Europe/Paris\""));
        jiff::tz::TimeZoneDatabase::bundled().get(zone).map(Self).map_err(unknown)
    }

    pub fn zone(&self) -> &TimeZone {
        &self.0
    }

    pub fn day_of(&self, time: Millis) -> Day {
        Day::of(self.0.to_datetime(timestamp(time)).date())
    }

    pub fn start_of(&self, day: Day) -> Millis {
        let beyond = if day.0 < 0 { EARLIEST } else { LATEST };
        self.0.to_timestamp(day.date().into()).map_or(beyond, |start| start.as_millisecond())
    }

    pub fn span(&self, day: Day) -> DaySpan {
        DaySpan { day, start: self.start_of(day), end: self.start_of(day.plus(1)) }
    }

    pub fn span_at(&self, time: Millis) -> DaySpan {
        let span = self.span(self.day_of(time));
        // Where clocks go back over midnight, yesterday's date shows again after today has begun.
        if time >= span.end { self.span(span.day.plus(1)) } else { span }
    }

    /// The first day that starts after `time`.
    pub fn first_day_after(&self, time: Millis) -> Day {
        self.span_at(time).day.plus(1)
    }
}

fn timestamp(time: Millis) -> Timestamp {
    Timestamp::from_millisecond(time.clamp(EARLIEST, LATEST)).expect("clamped into range")
}

pub fn rfc3339(time: Millis) -> String {
    timestamp(time).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_with_a_half_hour_shift_has_a_short_last_hour() {
        let span = Calendar::named("Australia/Lord_Howe").unwrap().span(Day::of(Date::constant(2024, 4, 7)));
        assert_eq!(span.end - span.start, DAY + HOUR / 2);
        assert_eq!(span.hour_of(span.end - 1), 24);
        assert_eq!(span.hour_end(24) - span.hour_start(24), HOUR / 2);
    }

    #[test]
    fn a_day_whose_midnight_is_skipped_starts_at_one() {
        let cairo = Calendar::named("Africa/Cairo").unwrap();
        assert_eq!(rfc3339(cairo.start_of(Day::of(Date::constant(2024, 4, 26)))), "2024-04-25T22:00:00Z");
    }

    #[test]
    fn weeks_start_on_monday() {
        assert_eq!(Day::of(Date::constant(2024, 4, 7)).monday().date(), Date::constant(2024, 4, 1));
        assert_eq!(Day(-1).monday().date(), Date::constant(1969, 12, 29));
    }
}

//! Reads times as people and programs write them.

use std::{cell::Cell, fmt, ops::RangeInclusive, str::FromStr, sync::LazyLock};

use jiff::{
    civil::{Date, DateTime},
    fmt::{rfc2822, strtime},
    tz::{Offset, TimeZone},
};
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::model::{DAY, HOUR, Millis};

/// The years 1 to 9998, within which any zone's calendar can place a time.
const READABLE: RangeInclusive<Millis> = -62_135_596_800_000..=253_370_764_800_000;
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// What a time cannot say of itself. Spellings that are unambiguous are read whichever is chosen.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum TimeFormat {
    #[default]
    Auto,
    DayFirst,
    MonthFirst,
    /// Epoch numbers in seconds divided by ten to this power.
    Epoch(u32),
    /// A spreadsheet's days since 30 December 1899.
    Excel,
    /// As for `strftime`.
    Pattern(String),
}

const FORMAT_NAMES: [(&str, TimeFormat); 8] = [
    ("auto", TimeFormat::Auto),
    ("dmy", TimeFormat::DayFirst),
    ("mdy", TimeFormat::MonthFirst),
    ("s", TimeFormat::Epoch(0)),
    ("ms", TimeFormat::Epoch(3)),
    ("us", TimeFormat::Epoch(6)),
    ("ns", TimeFormat::Epoch(9)),
    ("excel", TimeFormat::Excel),
];

impl TimeFormat {
    /// What the times of one file show together and no single one does. The error asks the user.
    pub fn of(texts: &[String]) -> Result<Self, String> {
        let read = |format: Self| {
            let times = TimeParser::new(format, None);
            texts.iter().map(|text| times.read(text)).collect::<Vec<_>>()
        };
        let plain = read(Self::Auto);
        let most = |count: usize| 2 * count > texts.len();
        let readable = |times: &[Option<Millis>]| times.iter().flatten().count();
        let is_compact = |text: &&String| text.len() == 8 && text.parse::<Date>().is_ok_and(|d| d.year() / 200 == 10);
        if most(texts.iter().filter(is_compact).count()) {
            return Ok(Self::Pattern("%Y%m%d".to_owned()));
        }
        // As a spreadsheet's days, these are the years 1982 to 2064.
        if most(plain.iter().flatten().filter(|time| (30_000_000..60_000_000).contains(*time)).count()) {
            let time = &texts[0];
            return Err(format!("{time} may be a spreadsheet's date or seconds: give --time-format excel or s"));
        }
        if readable(&plain) == texts.len() {
            return Ok(Self::Auto);
        }
        let (day_first, month_first) = (read(Self::DayFirst), read(Self::MonthFirst));
        let only = |one: &[Option<Millis>], other: &[Option<Millis>]| {
            (0..texts.len()).any(|at| plain[at].is_none() && one[at].is_some() && other[at].is_none())
        };
        let open = (0..texts.len()).find(|&at| plain[at].is_none() && day_first[at].or(month_first[at]).is_some());
        match (only(&day_first, &month_first), only(&month_first, &day_first), open) {
            (_, _, None) => Ok(Self::Auto),
            (true, false, _) => Ok(Self::DayFirst),
            (false, true, _) => Ok(Self::MonthFirst),
            (_, _, Some(at)) => {
                Err(format!("{:?} may have the day or the month first: give --time-format dmy or mdy", texts[at]))
            }
        }
    }
}

impl FromStr for TimeFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named = FORMAT_NAMES.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        let is_pattern = || text.contains('%') && strtime::format(text, &jiff::ZonedDateTime::default()).is_ok();
        named.map(|(_, format)| format).or_else(|| is_pattern().then(|| Self::Pattern(text.into()))).ok_or_else(|| {
            let names = FORMAT_NAMES.map(|(name, _)| name).join(", ");
            format!("{text:?} is neither one of {names} nor a pattern such as \"%d/%m/%Y %H:%M\"")
        })
    }
}

impl fmt::Display for TimeFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pattern(pattern) => f.write_str(pattern),
            _ => f.write_str(FORMAT_NAMES.iter().find(|(_, format)| format == self).map_or("auto", |(name, _)| name)),
        }
    }
}

impl TryFrom<String> for TimeFormat {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<TimeFormat> for String {
    fn from(format: TimeFormat) -> Self {
        format.to_string()
    }
}

/// One for each thread.
#[derive(Debug, Clone)]
pub struct TimeParser {
    format: TimeFormat,
    /// Of times that name none. `None` is UTC.
    zone: Option<TimeZone>,
    /// The last date read, as written and as its midnight in UTC. Neighbouring events nearly always share it.
    last_date: Cell<([u8; 10], Millis)>,
}

impl TimeParser {
    pub fn new(format: TimeFormat, zone: Option<TimeZone>) -> Self {
        Self { format, zone, last_date: Cell::new((*b"1970-01-01", 0)) }
    }

    #[inline]
    pub fn read(&self, text: &str) -> Option<Millis> {
        match self.format {
            TimeFormat::Pattern(_) => self.read_slowly(text),
            _ => self.iso(text.as_bytes()).or_else(|| self.read_slowly(text)),
        }
        .and_then(Self::readable)
    }

    /// The time, if it lies in the years that a calendar can place.
    #[inline]
    pub fn readable(time: Millis) -> Option<Millis> {
        READABLE.contains(&time).then_some(time)
    }

    /// Reads a whole number, as [`Self::read`] would read its digits.
    #[inline]
    pub fn read_number(&self, number: i64) -> Option<Millis> {
        match self.format {
            TimeFormat::Pattern(_) => self.read(&number.to_string()),
            _ => self.number(number, 0).and_then(Self::readable),
        }
    }

    /// Places a wall-clock time, given as if it were UTC, in the configured zone.
    #[inline]
    pub fn local(&self, wall: Millis) -> Option<Millis> {
        let Some(zone) = &self.zone else { return Some(wall) };
        let wall = Offset::UTC.to_datetime(jiff::Timestamp::from_millisecond(wall).ok()?);
        Some(zone.to_timestamp(wall).ok()?.as_millisecond())
    }

    /// `2024-04-06T10:00:00`, with any fraction and `Z`, `+02:00` or no zone: nearly all times, read quickly.
    #[inline(always)]
    fn iso(&self, text: &[u8]) -> Option<Millis> {
        let (date, rest) = text.split_first_chunk::<10>()?;
        let [b'T' | b' ', h1, h2, b':', m1, m2, b':', s1, s2, ref rest @ ..] = *rest else { return None };
        let midnight = match self.last_date.get() {
            (last, midnight) if last == *date => midnight,
            _ => self.midnight(date)?,
        };
        let seconds = pair(h1, h2, 23)? * 3600 + pair(m1, m2, 59)? * 60 + pair(s1, s2, 59)?;
        let (millis, zone) = match *rest {
            [b'.', a, b, c @ b'0'..=b'9', ref more @ ..] if a.is_ascii_digit() && b.is_ascii_digit() => {
                let finer = more.iter().take_while(|byte| byte.is_ascii_digit()).count();
                (pair(a, b, 99)? * 10 + Millis::from(c - b'0'), &more[finer..])
            }
            [b'.', a, b @ b'0'..=b'9', ref zone @ ..] => (pair(a, b, 99)? * 10, zone),
            [b'.', a, ref zone @ ..] => (pair(a, b'0', 99)? * 10, zone),
            _ => (0, rest),
        };
        let wall = midnight + seconds * 1000 + millis;
        match *zone {
            [b'Z'] | [b' ', b'U', b'T', b'C'] => Some(wall),
            [] => self.local(wall),
            [sign @ (b'+' | b'-'), h1, h2, b':', m1, m2] => {
                let offset = pair(h1, h2, 23)? * HOUR + pair(m1, m2, 59)? * 60_000;
                Some(if sign == b'+' { wall - offset } else { wall + offset })
            }
            _ => None,
        }
    }

    #[inline(never)]
    fn midnight(&self, date: &[u8; 10]) -> Option<Millis> {
        let [y1, y2, y3, y4, b'-' | b'/', m1, m2, b'-' | b'/', d1, d2] = *date else { return None };
        let year = pair(y1, y2, 99)? * 100 + pair(y3, y4, 99)?;
        let midnight = wall_time([year, pair(m1, m2, 12)?, pair(d1, d2, 31)?, 0, 0, 0])?;
        self.last_date.set((*date, midnight));
        Some(midnight)
    }

    #[inline(never)]
    fn read_slowly(&self, text: &str) -> Option<Millis> {
        let text = text.trim();
        if let TimeFormat::Pattern(pattern) = &self.format
            && let Ok(parts) = strtime::parse(pattern, text)
        {
            let local = || self.local(as_utc(parts.to_datetime().ok()?)?);
            let zoned =
                || parts.to_timestamp().or_else(|_| parts.to_zoned_datetime().map(|zoned| zoned.timestamp())).ok();
            return zoned().map(|time| time.as_millisecond()).or_else(local);
        }
        if let Some((whole, billionths)) = decimal(text) {
            return self.number(whole, billionths);
        }
        let standard = || text.parse().or_else(|_| rfc2822::DateTimeParser::new().parse_timestamp(text)).ok();
        self.spelled(text)
            .or_else(|| standard().map(|time: jiff::Timestamp| time.as_millisecond()))
            .or_else(|| self.local(as_utc(text.parse().ok()?)?))
    }

    #[inline]
    fn number(&self, whole: i64, billionths: i64) -> Option<Millis> {
        let power = match (&self.format, whole) {
            (TimeFormat::Epoch(power), _) => *power,
            (TimeFormat::Excel, 0..1_000_000) => {
                return self.local((whole - 25_569) * DAY + (billionths * DAY + 500_000_000) / 1_000_000_000);
            }
            // `YYYYMMDDhhmmss`, which as milliseconds would lie five centuries ahead.
            (_, 19_000_000_000_000..21_000_000_000_000) => {
                let part = |power| whole / 10_i64.pow(power) % 100;
                return self.local(wall_time([whole / 10_i64.pow(10), part(8), part(6), part(4), part(2), part(0)])?);
            }
            (_, ..100_000_000_000) => 0,
            (_, ..100_000_000_000_000) => 3,
            (_, ..100_000_000_000_000_000) => 6,
            _ => 9,
        };
        match power {
            0 => whole.checked_mul(1000)?.checked_add(billionths / 1_000_000),
            3 => Some(whole),
            6 => Some(whole / 1000),
            _ => Some(whole / 1_000_000),
        }
    }

    /// A date in numbers or with the month's name, then perhaps a time of day and a zone.
    fn spelled(&self, text: &str) -> Option<Millis> {
        static SPELLING: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r"(?xi-u) ^ (?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?
                (\d{1,4}|[a-z]{3,9}) ([-/.\ ])\ ? (\d{1,2}|[a-z]{3,9}) (?:st|nd|rd|th)? [-/.,\ ]\ ? (\d{1,4})
                (?: (?:T|,?\ +(?:at\ )?) (\d{1,2}) : (\d\d) (?: :(\d\d) (?:[.,](\d+))? )? (?u:\s)? (?:([ap])m)? )?
                \ ? (z|utc|gmt)? (?: ([+-]) (\d\d?) :? (\d\d)? )? (?:\ utc|\ \([\ a-z]*\))? $";
            Regex::new(pattern).expect("the pattern is valid")
        });
        let parts = SPELLING.captures(text)?;
        let part = |group| parts.get(group).map_or("", |part| part.as_str());
        let number = |group| part(group).parse::<i64>().unwrap_or(0);
        let (year, month, day) = self.date(part(1), part(2), part(3), part(4))?;
        let hour = match (number(5), part(9)) {
            (hour, "") => hour,
            (hour @ ..=12, half) => hour % 12 + if half.eq_ignore_ascii_case("p") { 12 } else { 0 },
            _ => return None,
        };
        let millis = fraction(part(8)) / 1_000_000;
        let wall = wall_time([year, month, day, hour, number(6), number(7)])? + millis;
        let offset = number(12) * HOUR + number(13) * 60_000;
        match (part(10), part(11)) {
            ("", "") => self.local(wall),
            _ if offset >= DAY => None,
            (_, "-") => Some(wall + offset),
            _ => Some(wall - offset),
        }
    }

    fn date(&self, first: &str, separator: &str, second: &str, third: &str) -> Option<(i64, i64, i64)> {
        let named = |name: &str| {
            let name = name.to_ascii_lowercase();
            MONTHS.iter().zip(1..).find(|(month, _)| month.starts_with(&name)).map(|(_, number)| number)
        };
        let month = |text: &str| text.parse().ok().or_else(|| named(text));
        let (year, month, day) = match &self.format {
            _ if named(first).is_some() => (third, month(first), second),
            _ if first.len() == 4 => (first, month(second), third),
            _ if named(second).is_some() => (third, month(second), first),
            TimeFormat::MonthFirst => (third, month(first), second),
            TimeFormat::DayFirst => (third, month(second), first),
            // Those who write dates with dots all put the day first.
            _ if separator == "." => (third, month(second), first),
            _ => return None,
        };
        let year = match (year.len(), year.parse::<i64>().ok()?) {
            (4, year) => year,
            (2, year @ ..69) => 2000 + year,
            (2, year) => 1900 + year,
            _ => return None,
        };
        Some((year, month?, day.parse().ok()?))
    }
}

#[inline(always)]
fn pair(tens: u8, ones: u8, most: Millis) -> Option<Millis> {
    let (tens, ones) = (tens.wrapping_sub(b'0'), ones.wrapping_sub(b'0'));
    Some(Millis::from(tens) * 10 + Millis::from(ones)).filter(|&number| ones < 10 && number <= most)
}

fn wall_time([year, month, day, hour, minute, second]: [i64; 6]) -> Option<Millis> {
    let date = Date::new(year as i16, month.try_into().ok()?, day.try_into().ok()?).ok()?;
    // A leap second counts as the second before it.
    let time = jiff::civil::Time::new(hour as i8, minute as i8, (second - i64::from(second == 60)) as i8, 0).ok()?;
    as_utc(date.to_datetime(time))
}

fn as_utc(wall: DateTime) -> Option<Millis> {
    Some(Offset::UTC.to_timestamp(wall).ok()?.as_millisecond())
}

/// The digits after a decimal point, in billionths.
fn fraction(digits: &str) -> i64 {
    digits.bytes().chain([b'0'; 9]).take(9).fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'))
}

/// A number's whole part, and its fraction in billionths.
fn decimal(text: &str) -> Option<(i64, i64)> {
    let (whole, digits) = text.split_once(['.', ',']).unwrap_or((text, ""));
    if digits.bytes().all(|byte| byte.is_ascii_digit())
        && let Ok(number) = whole.parse()
    {
        return Some((number, if whole.starts_with('-') { -fraction(digits) } else { fraction(digits) }));
    }
    let scientific = text.parse::<f64>().ok().filter(|number| number.abs() < i64::MAX as f64)?;
    Some((scientific as i64, (scientific.fract() * 1e9).round() as i64))
}

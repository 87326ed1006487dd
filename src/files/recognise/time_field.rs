//! Chooses the field that holds an event's time, by its values as well as its name.
//!
//! Given `event_date`, `signup_at` and `event_ts_utc`, the names alone would choose `event_date`, and put every event
//! at midnight. So a column of dates gives way to a finer column that falls on the same days.

use super::names::{DATES, TIME, fold, has_word, words};
use super::sample::{EventSample, Texts};
use crate::decode::{TimeFormat, TimeParser, json};
use crate::model::{DAY, Millis};

#[rustfmt::skip]
const TIME_WORDS: &[&str] = &[
    "time", "timestamp", "ts", "tstamp", "datetime", "date", "dt", "day", "at", "when", "epoch",
];
/// These show a time within a word, as in `logtime`.
const TIME_STEMS: &[&str] = &["time", "stamp", "created"];
/// Words that may stand beside those in a name for the event's own time.
#[rustfmt::skip]
const PLAIN_WORDS: &[&str] = &[
    "event", "occurred", "client", "action", "activity", "hit", "log", "utc", "unix", "iso", "ms", "millis", "us",
    "micros", "s", "sec", "seconds",
];
const RECEIPT_WORDS: &[&str] = &["received", "server", "collector", "ingested", "ingestion", "inserted"];
/// Words for the time of something else.
#[rustfmt::skip]
const OTHER_WORDS: &[&str] = &[
    "signup", "signed", "registered", "registration", "birth", "first", "last", "previous", "next", "end", "expires",
    "updated", "modified", "deleted", "loaded", "load", "processed", "synced", "exported", "etl", "duration",
    "elapsed",
];
/// So are these, except in a name such as `user_event_time`.
const OWNER_WORDS: &[&str] = &["session", "user", "account"];
/// Numbers outside the years 1990 to 2100 are more likely to be durations or ids.
const PLAUSIBLE: std::ops::Range<Millis> = 631_152_000_000..4_102_444_800_000;

/// How well a name speaks for the event's time, best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum NameRank {
    Usual(usize),
    /// Such as `event_ts_utc`.
    Plain,
    UsualDate(usize),
    Unknown,
    Receipt,
    /// Numbers under a name that says nothing of time. They may be ids, so they serve only to refine a date.
    BareNumber,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Precision {
    Instants,
    Dates,
    TimesOfDay,
}

struct TimeColumn {
    name: String,
    rank: NameRank,
    precision: Precision,
    /// For each event of the sample.
    times: Vec<Option<Millis>>,
}

/// The name to read the time from, which may join a date and a time of day. `None` if no field clearly holds it.
/// `received` are the fields of the time of receipt, which serves if there is nothing better.
pub fn choose_time(sample: &EventSample, format: &TimeFormat, received: &[String]) -> Option<String> {
    let usual = sample.spelled(TIME.usual).next();
    if let Some(usual) = usual
        && TimeColumn::judge(usual, &sample.first_texts(std::slice::from_ref(usual)), format)
            .is_some_and(|column| column.precision == Precision::Instants)
    {
        return Some(usual.clone());
    }
    let mut names = sample.other_fields();
    names.extend(sample.spelled(TIME.usual).chain(sample.spelled(DATES)).cloned());
    let judged =
        names.iter().zip(sample.texts_of(&names)).filter_map(|(name, texts)| TimeColumn::judge(name, &texts, format));
    let (receipts, mut columns): (Vec<_>, Vec<_>) = judged.partition(|column| received.contains(&column.name));
    columns.sort_by_key(|column| column.rank);
    columns.retain(|column| column.rank != NameRank::BareNumber || column.precision == Precision::Instants);
    if columns.iter().all(|column| column.precision != Precision::Dates) {
        columns.retain(|column| column.precision != Precision::TimesOfDay);
    }
    let by_name_alone = || usual.or_else(|| sample.spelled(DATES).next().filter(|_| received.is_empty())).cloned();
    let Some(best) = columns.first().filter(|best| best.rank != NameRank::BareNumber) else { return by_name_alone() };
    if best.rank > NameRank::Plain && !received.is_empty() {
        let is_close = |column: &&TimeColumn| receipts.iter().any(|receipt| column.falls_on_days_of(receipt));
        return columns.iter().find(is_close).map(|column| column.name.clone()).or_else(by_name_alone);
    }
    let is_rival = |other: &TimeColumn| {
        other.rank == best.rank
            && !other.falls_on_days_of(best)
            && other.precision == best.precision
            && other.name != best.name
    };
    if best.rank >= NameRank::Unknown
        && (usual.is_some() && best.precision != Precision::Instants || columns.iter().any(is_rival))
    {
        return by_name_alone();
    }
    Some(refined(best, &columns))
}

/// `best`, or what tells the same times more finely.
fn refined(best: &TimeColumn, columns: &[TimeColumn]) -> String {
    let first = |precision| columns.iter().find(|column| column.precision == precision);
    let (dates, clock) = match best.precision {
        Precision::Instants => return best.name.clone(),
        Precision::TimesOfDay => (first(Precision::Dates).unwrap_or(best), Some(best)),
        Precision::Dates => match columns.iter().find(|column| column.falls_on_days_of(best)) {
            Some(finer) => return finer.name.clone(),
            None => (best, first(Precision::TimesOfDay)),
        },
    };
    match clock {
        Some(clock) => format!("{{{}}} {{{}}}", dates.name, clock.name),
        None => dates.name.clone(),
    }
}

impl TimeColumn {
    /// `None` if the field does not hold times, or holds those of something else.
    fn judge(name: &str, texts: &Texts, format: &TimeFormat) -> Option<Self> {
        let mut rank = rank(name)?;
        let filled: Vec<_> = texts.iter().flatten().cloned().collect();
        let is_usual = matches!(rank, NameRank::Usual(_) | NameRank::UsualDate(_));
        let is_named =
            is_usual || has_word(name, TIME_WORDS) || TIME_STEMS.iter().any(|stem| fold(name).contains(stem));
        if !is_named && filled.iter().any(|text| json::is_number(text)) {
            rank = NameRank::BareNumber;
        }
        let needed = if is_usual { filled.len() / 2 + 1 } else { (texts.len() * 9).div_ceil(10).max(1) };
        let column = |precision, times| Self { name: name.to_owned(), rank, precision, times };
        let is_time_of_day =
            |text: &&String| text.starts_with(char::is_numeric) && matches!(text.find(':'), Some(1 | 2));
        if filled.iter().filter(is_time_of_day).count() >= needed {
            return is_named.then(|| column(Precision::TimesOfDay, Vec::new()));
        }
        // Where the format is ambiguous, any reading will do here. The user is asked once the column is chosen.
        let guess = if filled.first().is_some_and(|text| json::is_number(text)) {
            TimeFormat::Excel
        } else {
            TimeFormat::DayFirst
        };
        let format = match format {
            TimeFormat::Auto => TimeFormat::of(&filled).unwrap_or(guess),
            given => given.clone(),
        };
        let parser = TimeParser::new(format, None);
        let read = |text: &Option<String>| {
            let text = text.as_deref()?;
            parser.read(text).filter(|time| text.parse::<f64>().is_err() || PLAUSIBLE.contains(time))
        };
        let times: Vec<_> = texts.iter().map(read).collect();
        let is_midnight = |(time, text): (&Option<Millis>, &Option<String>)| {
            time.is_none_or(|time| time % DAY == 0) || text.as_ref().is_some_and(|text| text.contains("00:00:00"))
        };
        let precision = if times.iter().zip(texts).all(is_midnight) { Precision::Dates } else { Precision::Instants };
        (times.iter().flatten().count() >= needed).then(|| column(precision, times))
    }

    /// Whether these are instants, nearly all on the day that `other` gives or, in another zone, on one beside it.
    fn falls_on_days_of(&self, other: &Self) -> bool {
        let pairs: Vec<_> = self.times.iter().zip(&other.times).filter_map(|(own, other)| own.zip(*other)).collect();
        let close =
            pairs.iter().filter(|(own, other)| (own.div_euclid(DAY) - other.div_euclid(DAY)).abs() <= 1).count();
        self.precision == Precision::Instants && close > 0 && 10 * close >= 9 * pairs.len()
    }
}

fn rank(name: &str) -> Option<NameRank> {
    let folded = fold(name);
    let position = |names: &[&str]| names.iter().position(|usual| *usual == folded);
    let is_plain = |word: &String| TIME_WORDS.contains(&word.as_str()) || PLAIN_WORDS.contains(&word.as_str());
    if let Some(at) = position(TIME.usual) {
        Some(NameRank::Usual(at))
    } else if let Some(at) = position(DATES) {
        Some(NameRank::UsualDate(at))
    } else if has_word(name, OTHER_WORDS) || (has_word(name, OWNER_WORDS) && !has_word(name, &["event"])) {
        None
    } else if has_word(name, RECEIPT_WORDS) {
        Some(NameRank::Receipt)
    } else if has_word(name, TIME_WORDS) && !has_word(name, &["date", "dt", "day"]) && words(name).iter().all(is_plain)
    {
        Some(NameRank::Plain)
    } else {
        Some(NameRank::Unknown)
    }
}

//! The question that an analyst asks.

use std::{fmt, ops::Range};

use jiff::{Timestamp, civil::DateTime};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::calendar::{Calendar, DAY, Millis};
use super::duration::Duration;
use super::filter::{Filter, FilterCompiler, MAX_FILTERS};
use super::funnel::{Definition, Funnel, Step};
use super::ids::{DEFAULT_TENANT, check_id};
use super::invalid::{Invalid, at_most};
use super::names::{MAX_EVENT_TYPES, OneOrMany};
use super::segment_by::{SegmentBy, SegmentPart, SegmentsAsWritten};

/// Of an audience's behaviours, and of its traits: the batch path keeps a bit for each.
const MAX_CONDITIONS: usize = 32;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Query {
    /// `default` if left out.
    pub tenant_id: Option<String>,
    /// A saved funnel.
    pub funnel_id: Option<String>,
    /// A definition in place of `funnel_id`, for the batch path.
    pub funnel: Option<Definition>,
    /// Selects entries; later steps may fall after its end. Everything if left out.
    pub time_range: Option<TimeRange>,
    /// Fields of the entry event, of a later step or of the user's traits, as they are or in buckets.
    #[schema(value_type = Option<SegmentsAsWritten>)]
    pub segment_by: Option<SegmentBy>,
    pub cohort_by: Option<CohortBy>,
    /// Conditions on the entry event.
    pub filters: Vec<Filter>,
    pub count_by: CountBy,
    /// Leaves out the days whose window is still open.
    pub complete_only: bool,
    pub source: Source,
    /// Counts only this share of the users (over 0, up to 1) and scales the numbers up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sample: Option<f64>,
    /// Counts only these users.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audience: Option<Audience>,
    /// Keeps only the attempts of each user's first entry ever, before the range and the filters apply.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub first_entry_only: bool,
    /// Gives the answer as it stood at this time: later events are left out, though their identity links hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub as_of: Option<String>,
    /// The segment that the others are compared with: its label, or a list with one for each part of `segment_by`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<OneOrMany>,
}

/// The users who meet all the conditions given.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Audience {
    /// User ids.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<String>>)]
    pub users: Option<Vec<UserId>>,
    pub did: Vec<Behaviour>,
    pub did_not: Vec<Behaviour>,
    /// Conditions on the newest value of each of the user's traits.
    pub traits: Vec<Filter>,
}

/// Ids are text: `42` and `"42"` are one user.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a user id")]
pub enum UserId {
    Text(String),
    Number(serde_json::Number),
}

/// Something that a user may have done.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Behaviour {
    /// A name, a list of names (any of them) or `"*"` (any event).
    pub event_type: OneOrMany,
    #[serde(default)]
    pub filters: Vec<Filter>,
    /// At any time if left out.
    pub time_range: Option<TimeRange>,
    /// How many times; once if left out.
    pub at_least: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "expected an object with no keys but `start` and `end`, or a shorthand such as \"7d\"")]
pub enum TimeRange {
    /// By the wall clock: `"today"`, `"yesterday"`, `"this_month"`, `"last_month"`, `"24h"` (rolling) or `"7d"` (today and
    /// the six days before).
    Shorthand(String),
    /// `start <= entry < end`. A date or time without an offset is local to the funnel's zone.
    Between { start: Option<String>, end: Option<String> },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CohortBy {
    EntryDate,
    EntryHour,
    EntryWeek,
    EntryMonth,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CountBy {
    #[default]
    Entries,
    Users,
    /// Counts a step once, however many of a user's attempts it advances.
    Completions,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// The live path where it is exact, else the batch path.
    #[default]
    Auto,
    Realtime,
    Batch,
}

impl Query {
    pub fn tenant(&self) -> &str {
        let inline = self.funnel.as_ref().and_then(|funnel| funnel.tenant_id.as_deref());
        self.tenant_id.as_deref().or(inline).unwrap_or(DEFAULT_TENANT)
    }

    pub fn segment_fields(&self) -> &[String] {
        self.segment_by.as_ref().map_or(&[], SegmentBy::names)
    }

    pub fn segment_parts(&self) -> &[SegmentPart] {
        self.segment_by.as_ref().map_or(&[], SegmentBy::parts)
    }

    /// The time of the last event that counts.
    pub fn cut_off(&self, calendar: &Calendar) -> Result<Millis, Invalid> {
        self.as_of.as_ref().map_or(Ok(Millis::MAX), |text| moment("as_of", text, calendar))
    }

    /// Every field that the query reads.
    pub fn fields(&self) -> impl Iterator<Item = &String> {
        self.segment_parts()
            .iter()
            .filter_map(|part| part.field.as_ref())
            .chain(self.filters.iter().map(|filter| &filter.field))
    }

    /// The key that only the batch path can answer, if the query has one.
    pub fn needs_batch(&self) -> Option<&'static str> {
        let keys = [
            (self.sample.is_some(), "sample"),
            (self.audience.is_some(), "audience"),
            (self.first_entry_only, "it has `first_entry_only`"),
            (self.as_of.is_some(), "it has `as_of`"),
            (self.count_by == CountBy::Completions, "it counts completions"),
            (!self.segment_parts().iter().all(SegmentPart::is_plain), "it splits by a later step, a trait or buckets"),
        ];
        keys.into_iter().find_map(|(is_used, key)| is_used.then_some(key))
    }

    /// Checks all that can be checked without the funnel.
    pub fn check(&self) -> Result<(), Invalid> {
        check_id("tenant_id", self.tenant())?;
        at_most("filters", self.filters.len(), "", MAX_FILTERS)?;
        let mut compiler = FilterCompiler::default();
        compiler.compile("filters", &self.filters)?;
        if self.sample.is_some_and(|share| !(share > 0.0 && share <= 1.0)) {
            return Err(Invalid::new("sample", "must be a share of the users, over 0 and up to 1"));
        }
        if let Some(audience) = &self.audience {
            audience.check(&mut compiler).map_err(|fault| fault.within("audience"))?;
        }
        if let Some(baseline) = &self.baseline {
            if self.count_by != CountBy::Users || self.sample.is_some() {
                return Err(Invalid::new("baseline", "needs `count_by: \"users\"`, and no `sample`"));
            }
            if baseline.names().len() != self.segment_parts().len() || self.segment_by.is_none() {
                return Err(Invalid::new("baseline", "needs `segment_by`, and one label for each of its parts"));
            }
        }
        self.segment_by.as_ref().map_or(Ok(()), SegmentBy::check)
    }

    /// The inline funnel, if there is one, under the query's tenant.
    pub fn inline_funnel(&self) -> Result<Option<Funnel>, Invalid> {
        let Some(mut definition) = self.funnel.clone() else { return Ok(None) };
        if self.funnel_id.is_some() {
            return Err(Invalid::new("funnel", "give either this or funnel_id"));
        }
        if definition.tenant_id.get_or_insert_with(|| self.tenant().to_owned()) != self.tenant() {
            return Err(Invalid::new("funnel.tenant_id", "differs from the query's"));
        }
        if definition.funnel_id.is_empty() {
            definition.funnel_id = "ad-hoc".to_owned();
        }
        Funnel::new(definition).map(Some).map_err(|fault| fault.within("funnel"))
    }
}

impl Audience {
    /// Those of `did`, then those of `did_not`.
    pub fn behaviours(&self) -> impl Iterator<Item = &Behaviour> {
        self.did.iter().chain(&self.did_not)
    }

    fn check(&self, compiler: &mut FilterCompiler) -> Result<(), Invalid> {
        at_most("did", self.behaviours().count(), "", MAX_CONDITIONS)?;
        at_most("traits", self.traits.len(), "", MAX_CONDITIONS)?;
        at_most("filters", self.behaviours().map(|behaviour| behaviour.filters.len()).sum(), "", MAX_FILTERS)?;
        let event_types = self.behaviours().map(|behaviour| behaviour.event_type.names().len()).sum();
        at_most("event_type", event_types, " names in all behaviours", MAX_EVENT_TYPES)?;
        for (key, behaviours) in [("did", &self.did), ("did_not", &self.did_not)] {
            for (at, behaviour) in behaviours.iter().enumerate() {
                behaviour.check(compiler).map_err(|fault| fault.within(format!("{key}[{at}]")))?;
            }
        }
        compiler.compile("traits", &self.traits)?;
        Ok(())
    }
}

impl Behaviour {
    /// `start <= time < end`.
    pub fn times(&self, calendar: &Calendar, now: Millis) -> Result<Range<Millis>, Invalid> {
        let (start, end) = self.time_range.as_ref().map_or(Ok((None, None)), |range| range.bounds(calendar, now))?;
        Ok(start.unwrap_or(Millis::MIN)..end.unwrap_or(Millis::MAX))
    }

    /// The step that the same events would match.
    pub fn as_step(&self) -> Step {
        Step { step_index: None, name: None, event_type: self.event_type.clone(), filters: self.filters.clone() }
    }

    fn check(&self, compiler: &mut FilterCompiler) -> Result<(), Invalid> {
        if self.at_least == Some(0) {
            return Err(Invalid::new("at_least", "must be 1 or more"));
        }
        self.event_type.check_as_event_types()?;
        compiler.compile("filters", &self.filters)?;
        Ok(())
    }
}

impl fmt::Display for UserId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Number(number) => number.fmt(f),
        }
    }
}

impl TimeRange {
    /// The start and the end as asked, before they are widened to whole hours.
    pub fn bounds(&self, calendar: &Calendar, now: Millis) -> Result<(Option<Millis>, Option<Millis>), Invalid> {
        match self {
            Self::Shorthand(text) => {
                let (start, end) = shorthand(text, calendar, now)?;
                Ok((Some(start), Some(end)))
            }
            Self::Between { start, end } => {
                let read = |field, text: &Option<String>| text.as_ref().map(|t| moment(field, t, calendar)).transpose();
                match (read("time_range.start", start)?, read("time_range.end", end)?) {
                    (Some(start), Some(end)) if start > end => Err(Invalid::new("time_range", "ends before it starts")),
                    bounds => Ok(bounds),
                }
            }
        }
    }
}

fn shorthand(text: &str, calendar: &Calendar, now: Millis) -> Result<(Millis, Millis), Invalid> {
    let today = calendar.span_at(now);
    let month = today.day.first_of_month();
    match text.parse::<Duration>() {
        _ if text == "today" => Ok((today.start, today.end)),
        _ if text == "yesterday" => Ok((calendar.start_of(today.day.plus(-1)), today.start)),
        _ if text == "this_month" => Ok((calendar.start_of(month), today.end)),
        _ if text == "last_month" => Ok((calendar.start_of(month.plus(-1).first_of_month()), calendar.start_of(month))),
        Ok(Duration(length @ DAY..)) if text.ends_with('d') => {
            Ok((calendar.start_of(today.day.plus(1 - (length / DAY) as i32)), today.end))
        }
        Ok(Duration(length @ 1..)) => Ok((now - length, now + 1)),
        _ => {
            Err(Invalid::new("time_range", format!("{text:?} is not a shorthand such as \"today\", \"24h\" or \"7d\"")))
        }
    }
}

fn moment(field: &str, text: &str, calendar: &Calendar) -> Result<Millis, Invalid> {
    let local = |_| text.parse::<DateTime>().and_then(|local| calendar.zone().to_timestamp(local));
    let unreadable = |_| Invalid::new(field, format!("{text:?} is neither a date (2024-04-06) nor an RFC 3339 time"));
    text.parse::<Timestamp>().or_else(local).map(|moment| moment.as_millisecond()).map_err(unreadable)
}

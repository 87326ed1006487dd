//! What is asked of each partition's rollups, and what it answers.

use serde::{Deserialize, Serialize};

use crate::model::{CohortBy, CountBy, Day, Funnel, FunnelKey, Label, LabelPart, Millis, Op, Query, Version};
use crate::rollup::{Selection, Tally};

/// The labels of one segment that a query's filters let through.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Slice {
    /// Counted from 1; 0 is the totals.
    pub segment: usize,
    /// The text that some of the label's parts must have, by position.
    required: Vec<(usize, String)>,
    /// The positions of the parts that the answer shows, in its order.
    shown: Vec<usize>,
}

impl Slice {
    fn new(funnel: &Funnel, required: &[(&String, &str)], shown: &[String]) -> Result<Self, String> {
        let mut fields: Vec<&String> = required.iter().map(|(field, _)| *field).chain(shown).collect();
        fields.sort();
        fields.dedup();
        let segment = funnel.segments.iter().position(|declared| declared.iter().eq(fields.iter().copied()));
        if segment.is_none() && !fields.is_empty() {
            return Err(format!("the funnel keeps no counts by {fields:?}; add that list to its `segments`"));
        }
        let position = |field: &String| fields.partition_point(|other| *other < field);
        Ok(Self {
            segment: segment.map_or(0, |at| at + 1),
            required: required.iter().map(|(field, text)| (position(field), (*text).to_owned())).collect(),
            shown: shown.iter().map(position).collect(),
        })
    }

    pub fn lets_through(&self, parts: &[LabelPart<'_>]) -> bool {
        self.required.iter().all(|(at, text)| parts.get(*at) == Some(&LabelPart::Text(text)))
    }

    /// The label under which the answer shows these parts; none for its totals.
    pub fn label(&self, parts: &[LabelPart<'_>]) -> Option<Label> {
        (!self.shown.is_empty()).then(|| Label::shown(self.shown.iter().map(|&at| parts[at])))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Question {
    pub funnel: FunnelKey,
    pub version: Version,
    pub selection: Selection,
    /// The first day that is selected and live in every partition, if there is any bound.
    pub first_day: Option<Day>,
    /// That of the totals, then that of the segments.
    pub(super) slices: Vec<Slice>,
}

impl Question {
    /// Fails, with what would answer it, for a query that rollups cannot answer.
    /// `watermark` is the highest of any partition.
    pub fn new(
        funnel: &Funnel,
        query: &Query,
        selection: Selection,
        watermark: Option<Millis>,
    ) -> Result<Self, String> {
        if !funnel.is_live() {
            return Err("the funnel has `live: false`".to_owned());
        }
        let mut required = Vec::new();
        for filter in &query.filters {
            let text = filter.value.as_str().filter(|_| filter.op == Op::Eq);
            let problem = || format!("the filter on {:?} is not `eq` with a string", filter.field);
            required.push((&filter.field, text.ok_or_else(problem)?));
        }
        let mut slices = vec![Slice::new(funnel, &required, &[])?];
        if query.segment_by.is_some() {
            slices.push(Slice::new(funnel, &required, query.segment_fields())?);
        }
        let calendar = &funnel.calendar;
        let selected = (selection.start != Millis::MIN).then(|| calendar.span_at(selection.start).day);
        let first_day = selected.max(watermark.map(|watermark| calendar.first_day_after(watermark)));
        let question = Self { funnel: funnel.key.clone(), version: funnel.version, selection, first_day, slices };
        if query.count_by == CountBy::Users
            && (query.cohort_by == Some(CohortBy::EntryHour) || !question.has_whole_days(funnel))
        {
            return Err("users are kept by whole days; ask for those, or count entries".to_owned());
        }
        Ok(question)
    }

    /// An end past the clock counts as a day's end.
    pub fn has_whole_days(&self, funnel: &Funnel) -> bool {
        let Selection { start, end, as_of, .. } = self.selection;
        let is_midnight = |time| funnel.calendar.span_at(time).start == time;
        (start == Millis::MIN || is_midnight(start)) && (Some(end) > as_of || is_midnight(end))
    }
}

/// Why a partition's counts may not be the whole truth.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Caveats {
    /// Entries up to this time were not counted: the funnel was not yet live.
    pub since: Option<Millis>,
    pub watermark: Option<Millis>,
    /// The range leaves out some of a day's entries, and users and times are kept by whole days.
    pub cuts_a_day: bool,
    pub overflowed: bool,
    pub has_lists: bool,
    /// The funnel matched events with no user id.
    pub anonymous: bool,
    /// The tenant has linked an anonymous id to a user; `aliased` if that id may also arrive as a user id.
    pub linked: bool,
    pub aliased: bool,
    /// Some of the funnel's events were over their user's limit.
    pub refused: bool,
}

/// The answer of one partition, or of several merged.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Partial {
    pub tally: Tally,
    pub caveats: Caveats,
}

impl Partial {
    pub fn merge(&mut self, other: Self) {
        self.tally.merge(other.tally);
        let (ours, theirs) = (&mut self.caveats, other.caveats);
        ours.since = ours.since.max(theirs.since);
        ours.watermark = ours.watermark.max(theirs.watermark);
        ours.cuts_a_day |= theirs.cuts_a_day;
        ours.overflowed |= theirs.overflowed;
        ours.has_lists |= theirs.has_lists;
        ours.anonymous |= theirs.anonymous;
        ours.linked |= theirs.linked;
        ours.aliased |= theirs.aliased;
        ours.refused |= theirs.refused;
    }
}

//! What is asked of each partition's rollups, and what it answers.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::model::{CohortBy, CountBy, Day, Funnel, FunnelKey, Label, LabelPart, Millis, Op, Query, UserKey, Version};
use crate::rollup::{Selection, Tally};

/// The labels of one segment that a query's filters let through.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct LabelSelector {
    /// Counted from 1; 0 is the totals.
    pub segment: usize,
    /// The text that some of the label's parts must have, by position.
    required: Vec<(usize, String)>,
    /// The positions of the parts that the answer shows, in its order.
    shown: Vec<usize>,
}

impl LabelSelector {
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
pub struct RollupQuery {
    pub funnel: FunnelKey,
    pub version: Version,
    pub selection: Selection,
    /// The first day that is selected and live in every partition, if there is any bound.
    pub first_day: Option<Day>,
    /// `selectors[0]` serves the totals; `selectors[1]`, if present, the breakdown by segment.
    pub(super) selectors: Vec<LabelSelector>,
}

impl RollupQuery {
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
            let text = filter.value.as_str().filter(|_| filter.op == Op::Eq && !filter.ignore_case);
            let problem = || format!("the filter on {:?} is not `eq` with a string, in its exact case", filter.field);
            required.push((&filter.field, text.ok_or_else(problem)?));
        }
        let mut selectors = vec![LabelSelector::new(funnel, &required, &[])?];
        if query.segment_by.is_some() {
            selectors.push(LabelSelector::new(funnel, &required, query.segment_fields())?);
        }
        let calendar = &funnel.calendar;
        let selected = (selection.start != Millis::MIN).then(|| calendar.span_at(selection.start).day);
        let first_day = selected.max(watermark.map(|watermark| calendar.first_day_after(watermark)));
        let asked = Self { funnel: funnel.key.clone(), version: funnel.version, selection, first_day, selectors };
        if query.count_by == CountBy::Users
            && (query.cohort_by == Some(CohortBy::EntryHour) || !asked.has_whole_days(funnel))
        {
            return Err("users are kept by whole days; ask for those, or count entries".to_owned());
        }
        Ok(asked)
    }

    /// An end past the clock counts as a day's end.
    pub fn has_whole_days(&self, funnel: &Funnel) -> bool {
        let Selection { start, end, as_of, .. } = self.selection;
        let is_midnight = |time| funnel.calendar.span_at(time).start == time;
        (start == Millis::MIN || is_midnight(start)) && (Some(end) > as_of || is_midnight(end))
    }
}

/// A way in which rollups may differ from the whole truth.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Inexactness {
    /// The range leaves out some of a day's entries, and users and times are kept by whole days.
    CutsADay,
    /// A segment had too many labels, or one too long.
    Overflowed,
    /// A segment's field held lists.
    HasLists,
    /// Some of the funnel's events were over their subject's limit.
    Refused,
    /// A chain of aliases was too long to follow.
    LongChain,
    /// The state is from format 1, and the funnel has matched events with no user id. That matters only together with
    /// `UnmergedLinks`, which another partition may report.
    UnmergedVisitors,
    /// The tenant has links that format 1 did not follow, or that reach events which it logged.
    UnmergedLinks,
    /// The tenant has aliases that format 1 did not follow.
    UnmergedAliases,
    /// One that only a later release knows.
    #[serde(other)]
    Unknown,
}

/// The answer of one partition, or of several merged.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RollupAnswer {
    pub tally: Tally,
    /// Entries up to this time were not counted: the funnel was not yet live.
    pub since: Option<Millis>,
    pub watermark: Option<Millis>,
    pub inexact: BTreeSet<Inexactness>,
}

impl RollupAnswer {
    pub fn merge(&mut self, other: Self) {
        self.tally.merge(other.tally);
        self.since = self.since.max(other.since);
        self.watermark = self.watermark.max(other.watermark);
        self.inexact.extend(other.inexact);
    }
}

/// What an id's home knows of its links.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct IdNeighbours {
    pub id: UserKey,
    pub owner: Option<UserKey>,
    /// Some of these may belong to other users, who claimed them earlier.
    pub claimed: Vec<UserKey>,
}

//! The answer to a query, whichever path counted it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::experiment::{Conversion, Lift, even_split_p_value};
use super::selection::Selection;
use super::tally::{Counts, Durations, ROW_BYTES, StepCounts, Tally};
use crate::model::{CohortBy, CountBy, Day, Funnel, Invalid, Label, Millis, OneOrMany, Query, rfc3339};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Response {
    pub funnel_id: String,
    pub funnel_version: String,
    pub count_by: CountBy,
    pub time_range: RangeEcho,
    pub steps: Vec<StepRow>,
    pub time_to_convert: Option<Times>,
    pub cohorts: Vec<Cohort>,
    /// Largest first.
    pub segments: Vec<Segment>,
    /// The stream's clock: the newest time of any accepted event.
    pub as_of: Option<String>,
    pub computed_at: String,
    pub data_freshness: Freshness,
    pub sampled: bool,
    pub warnings: Vec<String>,
}

/// The range that was counted, in whole hours. `null` is no bound.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RangeEcho {
    pub start: Option<String>,
    pub end: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Freshness {
    Realtime,
    Batch,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StepRow {
    pub step_index: usize,
    /// The step's `name`, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub event_type: OneOrMany,
    /// `entries`, `users` or `completions`, as `count_by` says.
    pub count: i64,
    /// In a sampled answer, the lowest and the highest true `count`, with 95% confidence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<[i64; 2]>,
    pub entries: i64,
    /// `null` from the live path for parts of days.
    pub users: Option<i64>,
    /// If `count_by` asks for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completions: Option<i64>,
    /// Against the previous step.
    pub conversion_rate: Option<f64>,
    /// Against the first step.
    pub overall_rate: Option<f64>,
    pub entries_in_progress: i64,
    pub entries_dropped: i64,
    pub time_from_previous: Option<Times>,
    /// With a `baseline`, in the other segments, at the steps after the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lift: Option<Box<Lift>>,
}

/// The mean is exact; the median and the 90th percentile are within 5%, and `null` in segments.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Times {
    pub mean_s: f64,
    pub median_s: Option<f64>,
    pub p90_s: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Cohort {
    /// The local entry date; for a week its Monday, and for a month its first day.
    pub date: String,
    /// When the entry hour starts, for cohorts by hour.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hour: Option<String>,
    /// No entry of this cohort has time left.
    pub window_closed: bool,
    pub steps: Vec<StepRow>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Segment {
    /// Each field of `segment_by`, with its text.
    #[serde(flatten)]
    pub labels: BTreeMap<String, Option<String>>,
    pub steps: Vec<StepRow>,
    pub cohorts: Vec<Cohort>,
}

/// The tables of one segment, or of all users, by cohort.
type Tables<'a> = BTreeMap<Option<i64>, &'a Counts>;

impl Response {
    /// Fails if the answer would be over the tally's limit.
    pub fn new(
        funnel: &Funnel,
        query: &Query,
        selection: &Selection,
        tally: &Tally,
        data_freshness: Freshness,
        now: Millis,
    ) -> Result<Self, Invalid> {
        Self::with_labels(funnel, query, selection, tally, Label::clone, data_freshness, now)
    }

    /// For a tally that counts under stand-ins. `label_of` gives the label that each stands for.
    pub fn with_labels(
        funnel: &Funnel,
        query: &Query,
        selection: &Selection,
        tally: &Tally,
        label_of: impl Fn(&Label) -> Label,
        data_freshness: Freshness,
        now: Millis,
    ) -> Result<Self, Invalid> {
        // Every table repeats the steps' event types, and every segment the fields' names.
        let names = funnel
            .steps()
            .iter()
            .flat_map(|step| step.event_type.names().iter().chain(&step.name))
            .chain(query.segment_fields());
        tally.check_size_with(names.map(|name| name_bytes(name)).sum())?;
        let zeros = Counts::new(funnel.steps().len());
        let builder = TableBuilder { funnel, selection, count_by: query.count_by, sample: query.sample, zeros };
        let mut by_segment: BTreeMap<Option<&Label>, Tables<'_>> = BTreeMap::new();
        for (group, counts) in tally.groups().filter(|(_, counts)| counts.steps[0].entries != 0) {
            by_segment.entry(group.segment.as_ref()).or_default().insert(group.cohort, counts);
        }
        let all = by_segment.remove(&None).unwrap_or_default();
        let by_label: BTreeMap<Label, Tables<'_>> =
            by_segment.into_iter().filter_map(|(label, tables)| Some((label_of(label?), tables))).collect();
        let mut segments: Vec<_> = by_label
            .iter()
            .map(|(label, tables)| {
                let parts = Label::unpack(label.packed()).map(|part| part.text().map(str::to_owned));
                let labels = query.segment_fields().iter().cloned().zip(parts).collect();
                Segment { labels, steps: builder.rows(builder.total(tables)), cohorts: builder.cohorts(tables) }
            })
            .collect();
        segments.sort_by_key(|segment| std::cmp::Reverse(segment.steps[0].count));
        let warnings = query.baseline.as_ref().and_then(|baseline| compare(&mut segments, query, baseline.names()));

        let bound = |time| (time != Millis::MIN && time != Millis::MAX).then(|| rfc3339(time));
        let total = builder.total(&all);
        Ok(Self {
            funnel_id: funnel.key.funnel.clone(),
            funnel_version: funnel.version.to_string(),
            count_by: query.count_by,
            time_range: RangeEcho { start: bound(selection.start), end: bound(selection.end) },
            steps: builder.rows(total),
            time_to_convert: Times::new(&total.steps[0].time, total.steps[total.steps.len() - 1].entries),
            cohorts: builder.cohorts(&all),
            segments,
            as_of: selection.as_of.map(rfc3339),
            computed_at: rfc3339(now),
            data_freshness,
            sampled: query.sample.is_some(),
            warnings: warnings.into_iter().collect(),
        })
    }

    /// About the memory that it takes.
    pub fn bytes(&self) -> usize {
        let event_types = self.steps.iter().flat_map(|row| row.event_type.names().iter().chain(&row.name));
        let table = self.steps.len() * ROW_BYTES + event_types.map(|name| name_bytes(name)).sum::<usize>();
        let segment = |segment: &Segment| {
            let labels: usize = segment.labels.values().flatten().map(|text| name_bytes(text)).sum();
            labels + table * (1 + segment.cohorts.len())
        };
        table * (1 + self.cohorts.len()) + self.segments.iter().map(segment).sum::<usize>()
    }

    /// Blanks the users and times of every table, or only those of the cohorts.
    pub fn keep_entries_only(&mut self, in_totals_too: bool) {
        let segments = self.segments.iter_mut().map(|segment| (&mut segment.steps, &mut segment.cohorts));
        for (totals, cohorts) in segments.chain([(&mut self.steps, &mut self.cohorts)]) {
            let totals = totals.iter_mut().filter(|_| in_totals_too);
            for row in cohorts.iter_mut().flat_map(|cohort| &mut cohort.steps).chain(totals) {
                row.users = None;
                row.time_from_previous = None;
            }
        }
        if in_totals_too {
            self.time_to_convert = None;
        }
    }
}

/// Gives each segment its lift over the baseline. Returns a warning if the comparison cannot be trusted.
fn compare(segments: &mut [Segment], query: &Query, baseline: &[String]) -> Option<String> {
    /// Below this, a fault in the assignment is likelier than chance.
    const UNEVEN_SPLIT: f64 = 0.001;
    let is_baseline = |segment: &Segment| {
        query.segment_fields().iter().zip(baseline).all(|(name, label)| segment.labels[name].as_ref() == Some(label))
    };
    let conversions = |segment: &Segment| -> Vec<_> {
        let entered = segment.steps[0].count as f64;
        segment.steps.iter().map(|row| Conversion { entered, reached: row.count as f64 }).collect()
    };
    let Some(base) = segments.iter().find(|segment| is_baseline(segment)).map(conversions) else {
        return Some(format!("No entry is of the baseline {baseline:?}, so there is nothing to compare with."));
    };
    for segment in segments.iter_mut().filter(|segment| !is_baseline(segment)) {
        for (step, own) in conversions(segment).into_iter().enumerate().skip(1) {
            segment.steps[step].lift = Some(Box::new(Lift::new(own, base[step])));
        }
    }
    // Those with no label were not in the test.
    let variants = segments.iter().filter(|segment| segment.labels.values().all(Option::is_some));
    let p_value = even_split_p_value(&variants.map(|segment| segment.steps[0].count as f64).collect::<Vec<_>>());
    let advice = "Unless the split was meant to be uneven, check how users are assigned";
    (p_value < UNEVEN_SPLIT)
        .then(|| format!("The variants' sizes are unlikely under an even split (p = {p_value:.1e}). {advice}."))
}

fn name_bytes(name: &str) -> usize {
    size_of::<String>() + name.len()
}

struct TableBuilder<'a> {
    funnel: &'a Funnel,
    selection: &'a Selection,
    count_by: CountBy,
    sample: Option<f64>,
    zeros: Counts,
}

impl TableBuilder<'_> {
    fn total<'t>(&'t self, tables: &Tables<'t>) -> &'t Counts {
        tables.get(&None).copied().unwrap_or(&self.zeros)
    }

    fn rows(&self, counts: &Counts) -> Vec<StepRow> {
        let count = |step: usize| match self.count_by {
            CountBy::Entries => counts.steps[step].entries,
            CountBy::Users => counts.steps[step].users,
            CountBy::Completions => counts.steps[step].completions,
        };
        let rate = |step, base| (count(base) != 0).then(|| count(step) as f64 / count(base) as f64);
        let scaled = |count: i64| self.sample.map_or(count, |share| (count as f64 / share).round() as i64);
        let squares = |here: &StepCounts| if self.count_by == CountBy::Users { here.users } else { here.squares };
        let rows = counts.steps.iter().zip(self.funnel.steps()).enumerate().map(|(step, (here, definition))| StepRow {
            step_index: step,
            name: definition.name.clone(),
            event_type: definition.event_type.clone(),
            count: scaled(count(step)),
            interval: self.sample.map(|share| interval(count(step), squares(here), share)),
            entries: scaled(here.entries),
            users: Some(scaled(here.users)),
            completions: (self.count_by == CountBy::Completions).then(|| scaled(here.completions)),
            lift: None,
            conversion_rate: rate(step, step.saturating_sub(1)),
            overall_rate: rate(step, 0),
            entries_in_progress: scaled(here.in_progress),
            entries_dropped: counts
                .steps
                .get(step + 1)
                .map_or(0, |next| scaled(here.entries - next.entries - here.in_progress)),
            time_from_previous: Times::new(&here.time, here.entries).filter(|_| step > 0),
        });
        rows.collect()
    }

    fn cohorts(&self, tables: &Tables<'_>) -> Vec<Cohort> {
        let calendar = &self.funnel.calendar;
        let cohort = |(key, counts): (&Option<i64>, &&Counts)| {
            let (key, by) = key.zip(self.selection.cohort_by)?;
            let (day, hour, end) = match by {
                CohortBy::EntryHour => {
                    let span = calendar.span_at(key);
                    (span.day, Some(rfc3339(key)), span.hour_end(span.hour_of(key)))
                }
                CohortBy::EntryDate => (Day(key as i32), None, calendar.start_of(Day(key as i32 + 1))),
                CohortBy::EntryWeek => (Day(key as i32), None, calendar.start_of(Day(key as i32 + 7))),
                CohortBy::EntryMonth => {
                    (Day(key as i32), None, calendar.start_of(Day(key as i32).first_of_next_month()))
                }
            };
            let window_closed = !self.selection.is_open(end);
            Some(Cohort { date: day.date().to_string(), hour, window_closed, steps: self.rows(counts) })
        };
        tables.iter().filter_map(cohort).collect()
    }
}

/// The score interval of a total of which a `share` of the users gave `count`. A user's entries are sampled together,
/// so the variance follows the sum of each user's count squared. It keeps its width when `count` is small or 0.
fn interval(count: i64, squares: i64, share: f64) -> [i64; 2] {
    const Z_95: f64 = 1.96;
    let seen = count as f64;
    let clustering = squares.max(1) as f64 / count.max(1) as f64;
    let spread = Z_95 * Z_95 * clustering * (1.0 - share);
    let middle = seen + spread / 2.0;
    let reach = (spread * seen + spread * spread / 4.0).sqrt();
    [(((middle - reach) / share).floor() as i64).max(count), ((middle + reach) / share).ceil() as i64]
}

impl Times {
    fn new(durations: &Durations, count: i64) -> Option<Self> {
        let seconds = |percent| durations.histogram.percentile(percent).map(|millis| millis / 1000.0);
        let mean_s = durations.sum as f64 / count as f64 / 1000.0;
        (count > 0).then(|| Self { mean_s, median_s: seconds(50), p90_s: seconds(90) })
    }
}

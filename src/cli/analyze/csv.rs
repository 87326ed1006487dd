//! Answers for a spreadsheet.

use std::io::{Result, Write};

use super::listing::Listing;
use crate::batch::Paths;
use crate::files::write_rows;
use crate::rollup::{Cohort, Response, StepRow};

const STEP_COLUMNS: &str = "step_index,event_type,users,entries,conversion_rate,overall_rate,entries_in_progress,\
    entries_dropped,mean_s,median_s,p90_s";

/// A row for each step of each group. `group` tells totals, cohorts and segments apart, so that none is summed twice.
pub fn funnel(segment_by: &[String], response: &Response, out: &mut dyn Write) -> Result<()> {
    let by_cohort = !response.cohorts.is_empty();
    let is_split = by_cohort || !segment_by.is_empty();
    let mut header = Vec::new();
    header.extend(is_split.then_some("group"));
    header.extend(segment_by.iter().map(String::as_str));
    header.extend(by_cohort.then_some("cohort"));
    header.extend(STEP_COLUMNS.split(','));
    header.extend(["interval_low", "interval_high"].iter().filter(|_| response.sampled));
    if response.steps[0].completions.is_some() {
        header.push("completions");
    }
    let has_lifts = response.segments.iter().flat_map(|segment| &segment.steps).any(|step| step.lift.is_some());
    if has_lifts {
        header.extend(["lift", "lift_low", "lift_high", "p_value"]);
    }

    let total = (["total", "cohort"], vec![String::new(); segment_by.len()], &response.steps, &response.cohorts);
    let segments = response.segments.iter().map(|segment| {
        let labels = segment_by.iter().map(|field| segment.labels[field].clone().unwrap_or_default());
        (["segment", "segment_cohort"], labels.collect(), &segment.steps, &segment.cohorts)
    });
    let mut rows = Vec::new();
    for ([whole, part], labels, steps, cohorts) in [total].into_iter().chain(segments) {
        let when = |cohort: &Cohort| cohort.hour.clone().unwrap_or_else(|| cohort.date.clone());
        let cohorts = cohorts.iter().map(|cohort| (part, when(cohort), &cohort.steps));
        for (group, cohort, steps) in [(whole, String::new(), steps)].into_iter().chain(cohorts) {
            let group = is_split.then(|| group.to_owned()).into_iter();
            let lead: Vec<_> = group.chain(labels.clone()).chain(by_cohort.then_some(cohort)).collect();
            rows.extend(steps.iter().map(|step| [lead.clone(), cells(step, has_lifts)].concat()));
        }
    }
    write_rows(&header, rows, out)
}

fn cells(step: &StepRow, has_lifts: bool) -> Vec<String> {
    let decimal = |number: Option<f64>| number.map_or(String::new(), |n| ((n * 1e6).round() / 1e6).to_string());
    let times = step.time_from_previous.as_ref().map(|times| [Some(times.mean_s), times.median_s, times.p90_s]);
    let mut cells = vec![step.step_index.to_string(), step.event_type.names().join("|")];
    cells.extend([step.users.map_or(String::new(), |users| users.to_string()), step.entries.to_string()]);
    cells.extend([step.conversion_rate, step.overall_rate].map(decimal));
    cells.extend([step.entries_in_progress, step.entries_dropped].map(|count| count.to_string()));
    cells.extend(times.unwrap_or_default().map(decimal));
    cells.extend(step.interval.iter().flatten().map(i64::to_string));
    cells.extend(step.completions.map(|count| count.to_string()));
    if has_lifts {
        let lift = step.lift.as_deref();
        let bound = |at: usize| Some(lift?.interval?[at]);
        cells.extend([lift.and_then(|it| it.relative), bound(0), bound(1), lift.map(|it| it.p_value)].map(decimal));
    }
    cells
}

pub fn paths(paths: &Paths, out: &mut dyn Write) -> Result<()> {
    let rows = paths.paths.iter().map(|path| [path.events.join(" > "), path.users.to_string(), path.share.to_string()]);
    write_rows(&["path", "users", "share"], rows, out)
}

pub fn listing(listing: &Listing, out: &mut dyn Write) -> Result<()> {
    let counted = [("tenant", &listing.tenants), ("event_type", &listing.event_types)].into_iter();
    let counted = counted.flat_map(|(kind, counts)| {
        counts.iter().map(move |count| [kind.into(), count.name.clone(), count.events.to_string(), String::new()])
    });
    let fields =
        listing.fields.iter().map(|(path, values)| ["field".into(), path.clone(), String::new(), values.join(", ")]);
    write_rows(&["kind", "name", "events", "examples"], counted.chain(fields), out)
}

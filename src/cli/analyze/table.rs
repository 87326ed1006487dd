//! Answers for a terminal.

use std::io::{Result, Write};

use console::truncate_str;

use super::listing::Listing;
use crate::batch::{Paths, People};
use crate::cli::text_table::{TextTable, WIDEST_CELL, printable};
use crate::model::{CountBy, Duration, Funnel, OrderMode};
use crate::rollup::{Cohort, Response, StepRow, Times};

const BAR_CELLS: usize = 24;
/// The rest are in the other formats.
const SEGMENTS_SHOWN: usize = 50;

pub fn funnel(funnel: &Funnel, segment_by: &[String], response: &Response, out: &mut dyn Write) -> Result<()> {
    let by_users = response.count_by == CountBy::Users;
    let (unit, other_unit) = match response.count_by {
        CountBy::Users => ("users", "entries"),
        CountBy::Entries => ("entries", "users"),
        CountBy::Completions => ("completions", "users"),
    };
    writeln!(out, "{}\n", title(funnel, response))?;
    let mut table = TextTable::new(">", ["#"]);
    table.columns("<<>>>>>", ["step", "", unit, "of first", "of previous", other_unit, "median time"]);
    if response.sampled {
        table.columns("<", ["95% interval"]);
    }
    for step in &response.steps {
        let mut row = vec![step.step_index.to_string(), step_name(step), bar(step.overall_rate), grouped(step.count)];
        row.extend([step.overall_rate, step.conversion_rate.filter(|_| step.step_index > 0)].map(percent));
        row.push(if by_users { Some(step.entries) } else { step.users }.map_or(String::new(), grouped));
        row.push(median(step.time_from_previous.as_ref()));
        row.extend(step.interval.map(|[low, high]| format!("{} to {}", grouped(low), grouped(high))));
        table.rows.push(row);
    }
    table.write(out)?;
    if response.steps.len() > 1 && response.time_to_convert.is_some() {
        writeln!(out, "\nMedian time to convert: {}", median(response.time_to_convert.as_ref()))?;
    }

    lifts(response, out)?;

    let breakdown = |heading: &str, groups: &mut dyn Iterator<Item = (String, &[StepRow])>, out: &mut dyn Write| {
        let mut table = TextTable::new("<", [heading]);
        table.columns(&">".repeat(response.steps.len()), response.steps.iter().map(step_name));
        table.columns("><", ["converted", ""]);
        for (label, steps) in groups {
            let rate = steps.last().and_then(|last| last.overall_rate);
            let counts = steps.iter().map(|step| grouped(step.count));
            table.rows.push([label].into_iter().chain(counts).chain([percent(rate), bar(rate)]).collect());
        }
        if table.rows.len() > 1 { writeln!(out).and_then(|()| table.write(out)) } else { Ok(()) }
    };
    breakdown("entered", &mut response.cohorts.iter().map(|cohort| (cohort_name(cohort), &cohort.steps[..])), out)?;
    let mut segments = response.segments.iter().take(SEGMENTS_SHOWN).flat_map(|segment| {
        let labels = segment_by.iter().map(|field| segment.labels[field].as_deref().unwrap_or("(none)"));
        let cohorts = segment.cohorts.iter().map(|cohort| (format!("  {}", cohort_name(cohort)), &cohort.steps[..]));
        [(labels.collect::<Vec<_>>().join(", "), &segment.steps[..])].into_iter().chain(cohorts)
    });
    breakdown(&segment_by.join(", "), &mut segments, out)?;
    match response.segments.len().saturating_sub(SEGMENTS_SHOWN) {
        0 => Ok(()),
        more => writeln!(out, "and {} smaller segments, which --format csv lists", grouped(more as i64)),
    }
}

fn title(funnel: &Funnel, response: &Response) -> String {
    let definition = &funnel.definition;
    let name = definition.name.as_deref().map_or("Funnel".into(), printable);
    let mut parts = vec![format!("{name} within {}", Duration(funnel.window))];
    parts.extend(match definition.order_mode {
        OrderMode::Loose => None,
        OrderMode::Strict => Some("strict".to_owned()),
        OrderMode::Consecutive => Some("consecutive".to_owned()),
    });
    parts.extend(definition.tenant_id.iter().filter(|id| *id != "default").map(|id| format!("tenant {id}")));
    parts.extend(response.time_range.start.iter().map(|start| format!("entries from {start}")));
    parts.extend(response.time_range.end.iter().map(|end| format!("before {end}")));
    parts.extend(response.sampled.then(|| "sampled".to_owned()));
    parts.extend(response.as_of.iter().map(|time| format!("as of {time}")));
    parts.join(", ")
}

pub fn people(people: &People, out: &mut dyn Write) -> Result<()> {
    let mut table = TextTable::new("<<<><", ["user", "entered", "reached", "furthest step", ""]);
    table.rows.extend(people.users.iter().map(|user| {
        let state = if user.in_progress { "in progress" } else { "" };
        let times = [user.entered_at, user.reached_at].map(|time| format!("{time:.0}"));
        [user.user_id.clone()].into_iter().chain(times).chain([user.furthest_step.to_string(), state.into()]).collect()
    }));
    table.write(out)?;
    writeln!(out, "\n{} of {} users", grouped(people.users.len() as i64), grouped(people.total as i64))
}

pub fn paths(paths: &Paths, out: &mut dyn Write) -> Result<()> {
    let mut table = TextTable::new(">><<", ["users", "share", "", "path"]);
    table.rows.extend(paths.paths.iter().map(|path| {
        let events = if path.events.is_empty() { "(nothing)".to_owned() } else { path.events.join(" > ") };
        vec![grouped(path.users as i64), percent(Some(path.share)), bar(Some(path.share)), events]
    }));
    table.write(out)?;
    writeln!(out, "\nThe paths of {} users", grouped(paths.total as i64))
}

pub fn listing(listing: &Listing, out: &mut dyn Write) -> Result<()> {
    let Some((first, last)) = listing.first.as_ref().zip(listing.last.as_ref()) else {
        return writeln!(out, "The input holds no events.");
    };
    writeln!(out, "{} events, from {first} to {last}", grouped(listing.events as i64))?;
    let has_tenants = listing.tenants.iter().any(|tenant| tenant.name != "default");
    let kinds = [("tenant", &listing.tenants), ("event type", &listing.event_types)];
    for (heading, counts) in kinds.into_iter().skip(usize::from(!has_tenants)) {
        let mut table = TextTable::new("<><", [heading, "events", ""]);
        table.rows.extend(counts.iter().map(|count| {
            let share = count.events as f64 / counts[0].events as f64;
            vec![count.name.clone(), grouped(count.events as i64), bar(Some(share))]
        }));
        writeln!(out).and_then(|()| table.write(out))?;
    }
    let mut table = TextTable::new("<<", ["field", "values such as"]);
    let examples = |values: &[String]| truncate_str(&values.join(", "), WIDEST_CELL, "…").into_owned();
    table.rows.extend(listing.fields.iter().map(|(path, values)| vec![path.clone(), examples(values)]));
    writeln!(out).and_then(|()| table.write(out))?;
    writeln!(out, "\nFor a funnel, add --steps and some of these event types in order, with commas between.")
}

fn step_name(step: &StepRow) -> String {
    step.name.clone().unwrap_or_else(|| step.event_type.names().join("|"))
}

fn cohort_name(cohort: &Cohort) -> String {
    format!("{}{}", cohort.hour.as_ref().unwrap_or(&cohort.date), if cohort.window_closed { "" } else { " (open)" })
}

fn bar(share: Option<f64>) -> String {
    let eighths = (share.unwrap_or(0.0).clamp(0.0, 1.0) * (8 * BAR_CELLS) as f64).ceil() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

fn percent(share: Option<f64>) -> String {
    share.map_or(String::new(), |share| format!("{:.1}%", share * 100.0))
}

fn grouped(count: i64) -> String {
    indicatif::HumanCount(count.unsigned_abs()).to_string()
}

/// In its two largest units.
fn median(times: Option<&Times>) -> String {
    let Some(seconds) = times.and_then(|times| times.median_s) else { return String::new() };
    match seconds.round() as u64 {
        ..10 => format!("{seconds:.1}s"),
        whole @ ..60 => format!("{whole}s"),
        whole @ ..3600 => format!("{}m {:02}s", whole / 60, whole % 60),
        whole @ ..86_400 => format!("{}h {:02}m", whole / 3600, whole / 60 % 60),
        whole => format!("{}d {:02}h", whole / 86_400, whole / 3600 % 24),
    }
}

/// Each segment's lift over the baseline at the last step, if there is a baseline.
fn lifts(response: &Response, out: &mut dyn Write) -> Result<()> {
    if response.segments.iter().flat_map(|segment| &segment.steps).all(|row| row.lift.is_none()) {
        return Ok(());
    }
    let signed = |lift: f64| format!("{:+.1}%", lift * 100.0);
    let mut table = TextTable::new("<>>>", ["against the baseline", "lift", "95% interval", "p-value"]);
    for segment in response.segments.iter().take(SEGMENTS_SHOWN) {
        let Some(lift) = segment.steps.last().and_then(|row| row.lift.as_ref()) else { continue };
        let labels: Vec<_> = segment.labels.values().map(|label| label.as_deref().unwrap_or("(none)")).collect();
        let interval = lift.interval.map_or(String::new(), |bounds| bounds.map(signed).join(" to "));
        let relative = lift.relative.map_or(String::new(), signed);
        table.rows.push(vec![labels.join(", "), relative, interval, format!("{:.4}", lift.p_value)]);
    }
    writeln!(out)?;
    table.write(out)
}

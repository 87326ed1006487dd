//! The three kinds of answer, each added up user by user: counts, a list of people, and paths.

use anyhow::Result;
use hashbrown::HashMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::journeys::{Direction, Journeys, Path, Paths};
use super::resolved_scan::{ResolvedScan, UserAttempts};
use super::timeline::Row;
use super::who::{People, Person, Who};
use crate::model::{CountBy, Label, rfc3339};
use crate::rollup::{Freshness, Response, Tally};

/// A thread adds its tally to the shared one at this many rows, so that memory does not grow with the threads.
const THREAD_TALLY_ROWS: usize = 50_000;
/// What one distinct path takes, in a thread's counts and in the sum.
const PATH_BYTES: usize = 160;

/// Event types by their numbers, from the step outwards.
type Trail = SmallVec<[u32; 6]>;

pub fn counts(scan: &ResolvedScan<'_>) -> Result<Response> {
    let ResolvedScan { funnel, query, selection, interners, .. } = scan;
    let empty = || Tally::with_limit(funnel.steps().len(), scan.scan.limits.answer_bytes());
    let labelling = &scan.scan.plan.labelling;
    let reads_entry_only = labelling.reads_entry_only();
    // The labels may be long, so where the scan has numbered them the tallies count under those numbers.
    let numbered: Vec<Label> = (0..interners.labels.values.len() as u32).map(|n| n.to_le_bytes()[..].into()).collect();

    let total = Mutex::new(empty());
    let rests = scan.each_user(empty, |tally, user| {
        let labels =
            if reads_entry_only { Vec::new() } else { labelling.labels(user.attempts(), user.timeline, interners) };
        let completions = if query.count_by == CountBy::Completions { user.completions() } else { Vec::new() };
        let attempts = user.attempts().enumerate().map(|(at, (attempt, number))| {
            let segment = query.segment_by.as_ref().map(|_| labels.get(at).unwrap_or(&numbered[number as usize]));
            (attempt, segment, completions.get(at).copied().unwrap_or(0))
        });
        tally.add_user(selection, &funnel.calendar, attempts);
        if tally.rows() < THREAD_TALLY_ROWS {
            return tally.check_size();
        }
        let mut total = total.lock();
        total.merge(std::mem::replace(tally, empty()));
        total.check_size()
    })?;
    let mut total = total.into_inner();
    for tally in rests {
        total.merge(tally);
    }
    let text_of = |label: &Label| {
        if !reads_entry_only {
            return label.clone();
        }
        let number = label.packed().first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes));
        interners.labels.values[number as usize].clone()
    };
    Ok(Response::with_labels(funnel, query, selection, &total, text_of, Freshness::Batch, scan.scan.now)?)
}

pub fn people(who: &Who, scan: &ResolvedScan<'_>) -> Result<People> {
    let parts = scan.each_user(Vec::new, |people, user| {
        if let Some(person) = person(who, scan, user) {
            scan.scan.budget.take(person.bytes(), "query", "ask for a shorter range, or add a filter")?;
            people.push(person);
        }
        Ok(())
    })?;
    let mut users: Vec<_> = parts.into_iter().flatten().collect();
    users.sort_unstable();
    let all = People {
        total: users.len(),
        users,
        next: None,
        as_of: scan.selection.as_of.map(rfc3339),
        computed_at: rfc3339(scan.scan.now),
        warnings: Vec::new(),
    };
    Ok(all.page(who.after.as_deref(), who.limit).unwrap_or(all))
}

fn person(who: &Who, scan: &ResolvedScan<'_>, user: &UserAttempts<'_>) -> Option<Person> {
    let best = user.best_attempt().filter(|best| who.outcome.holds(who.step, best.depth()))?;
    let unended = user.attempts().map(|(attempt, _)| attempt).filter(|attempt| attempt.ended_by.is_none());
    let is_open = |entry| {
        let day = scan.funnel.calendar.span_at(entry);
        scan.selection.is_open(day.hour_end(day.hour_of(entry)))
    };
    let converted = best.times.len() == scan.funnel.steps().len();
    Some(Person {
        user_id: user.id.to_owned(),
        entered_at: Timestamp::from_millisecond(best.entered_at()).ok()?,
        reached_at: Timestamp::from_millisecond(best.times[who.step]).ok()?,
        furthest_step: best.depth(),
        in_progress: !converted && unended.map(|attempt| attempt.entered_at()).max().is_some_and(is_open),
    })
}

pub fn paths(journeys: &Journeys, scan: &ResolvedScan<'_>) -> Result<Paths> {
    let parts = scan.each_user(HashMap::<Trail, u64>::new, |counts, user| {
        if let Some(trail) = trail(journeys, scan, user) {
            let users = counts.entry(trail).or_default();
            if *users == 0 {
                scan.scan.budget.take(PATH_BYTES, "length", "ask for shorter paths")?;
            }
            *users += 1;
        }
        Ok(())
    })?;
    let mut counts = HashMap::<Trail, u64>::new();
    for (trail, users) in parts.into_iter().flatten() {
        *counts.entry(trail).or_default() += users;
    }

    let total = counts.values().sum();
    let name = |number: &u32| &scan.interners.event_types.values[*number as usize];
    let mut ranked: Vec<_> = counts.into_iter().collect();
    ranked.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.iter().map(name).cmp(b.0.iter().map(name))));
    let mut paths = Vec::new();
    for (mut trail, users) in ranked.into_iter().take(journeys.limit) {
        scan.scan.budget.take(trail.iter().map(|it| name(it).len()).sum(), "limit", "ask for fewer paths")?;
        if journeys.direction == Direction::Before {
            trail.reverse();
        }
        paths.push(Path {
            events: trail.iter().map(name).cloned().collect(),
            users,
            share: users as f64 / total as f64,
        });
    }
    let as_of = scan.selection.as_of.map(rfc3339);
    Ok(Paths { total, paths, as_of, computed_at: rfc3339(scan.scan.now), warnings: Vec::new() })
}

/// The events of the step's own instant are neither before nor after it; those of another go by name.
fn trail(journeys: &Journeys, scan: &ResolvedScan<'_>, user: &UserAttempts<'_>) -> Option<Trail> {
    let best = user.best_attempt().filter(|best| journeys.outcome.holds(journeys.step, best.depth()))?;
    let at = best.times[journeys.step];
    let times = match journeys.direction {
        Direction::Before => at - scan.funnel.window..at,
        Direction::After => at + 1..at + scan.funnel.window + 1,
        Direction::Between => at + 1..*best.times.get(journeys.step + 1)?,
    };
    let interners = &scan.interners;
    let event = |row: &Row| (row.time, interners.shapes.values[row.shape()].event_type);
    let mut events: Vec<_> = user.timeline.iter().filter(|row| times.contains(&row.time)).map(event).collect();
    events.sort_unstable_by_key(|&(time, number)| (time, &interners.event_types.values[number as usize]));
    events.dedup_by_key(|(_, number)| *number);
    if journeys.direction == Direction::Before {
        events.reverse();
    }
    Some(events.into_iter().take(journeys.length).map(|(_, number)| number).collect())
}

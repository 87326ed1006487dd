//! An answer is a function of the set of events: seeded traffic, delivered every which way, against the naive recount.
//! `SEEDS=1000 cargo test --test semantics property` tries more.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use funneld::model::{Funnel, rfc3339};
use funneld::rollup::{Response, StepRow};
use proptest::collection::vec;
use proptest::prelude::{Strategy, any};
use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};
use serde_json::{Value, json};

use crate::engines::{self, Live, NOW, RETENTION, batch_answer};
use crate::naive::{self, Attempt, DAY, Event, HOUR, Rule, Table};

const START: i64 = 1_700_000_000_000;

#[test]
fn short_logs_equal_the_recount() {
    for_all(24, 400, |seed, kept| _ = check(seed, "abcdefghijkl", kept));
}

#[test]
fn long_logs_equal_the_recount() {
    let indexed = Cell::new(0);
    for_all(8, 2600, |seed, kept| indexed.set(indexed.get() + u32::from(check(seed, "ab", kept))));
    assert!(indexed.get() >= 4, "only {} runs had a log long enough for an index", indexed.get());
}

/// Runs `test` on seeds, and on which of their `events` to keep. A failure is shrunk to few events.
fn for_all(cases: u32, events: usize, test: impl Fn(u64, &[bool])) {
    let cases = std::env::var("SEEDS").map_or(cases, |count| count.parse().unwrap());
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_time: 60_000,
        ..Config::default()
    };
    let inputs = (any::<u64>().no_shrink(), vec(proptest::bool::weighted(0.99), events));
    let outcome = TestRunner::new(config).run(&inputs, |(seed, kept)| {
        test(seed, &kept);
        Ok(())
    });
    if let Err(TestError::Fail(why, (seed, kept))) = outcome {
        panic!("seed {seed}, with {} events: {why}", kept.iter().filter(|is_kept| **is_kept).count());
    }
}

/// Returns whether any log grew long.
fn check(seed: u64, users: &str, kept: &[bool]) -> bool {
    let rng = &mut Rng::with_seed(seed);
    let models: Vec<_> = (0..5).map(|_| some_funnel(rng)).collect();
    let has_outcomes = rng.bool();
    let definition =
        |(at, model): (usize, &naive::Funnel)| engines::funnel(&model.to_json(&format!("f{at}"), has_outcomes));
    let funnels: Vec<_> = models.iter().enumerate().map(definition).collect();
    let events = some_events(rng, &users.chars().collect::<Vec<_>>(), kept.len());
    let events: Vec<_> =
        events.into_iter().zip(kept).filter(|(_, is_kept)| **is_kept).map(|(event, _)| event).collect();
    let Some(as_of) = events.iter().map(|event| event.time).max() else { return false };
    let bodies: Vec<_> = events.iter().map(Event::to_json).collect();
    let (mut live, grew_long) = deliver(rng, &funnels, &bodies);
    live.tick(NOW, Some(as_of + RETENTION + 1));
    let sent: Vec<_> = live.told.outcomes.iter().map(|outcome| json!(outcome)).collect();

    for (model, funnel) in models.iter().zip(&funnels) {
        let attempts = model.attempts(&events);
        let first_live = model.day_of(as_of - RETENTION) + 1;
        let last = model.day_of(as_of);
        for (round, start) in
            [first_live, rng.i64(first_live..=last), rng.i64(first_live..=last)].into_iter().enumerate()
        {
            let days = start..if round == 0 { last + 1 } else { rng.i64(start..=last) + 1 };
            let [start, end] = [days.start, days.end].map(|day| rfc3339(day * DAY - model.utc_offset));
            let request =
                json!({"time_range": {"start": start, "end": end}, "cohort_by": "entry_date", "segment_by": "country"});
            let query = engines::query(&request);
            let expected =
                recount(model, attempts.iter().filter(|a| days.contains(&model.day_of(a.entry.time))), as_of);
            assert_eq!(tables(&live.answer(funnel, &query).0), expected, "live, {model:?}, {request}");
            if round == 0 {
                assert_eq!(tables(&batch_answer(funnel, &query, &bodies)), expected, "batch, {model:?}, {request}");
            }
        }
        if has_outcomes && model.window <= RETENTION {
            let from = first_live * DAY - model.utc_offset;
            let outcomes = naive::last_outcomes(&sent, &funnel.key.funnel, from);
            assert_eq!(outcomes, model.outcomes(&attempts, from), "outcomes, {model:?}");
        }
    }
    grew_long
}

/// In batches of any size, with flushes, evictions, crashes, passing windows and edits to other funnels in between.
/// Also returns whether any log grew long.
fn deliver(rng: &mut Rng, funnels: &[Arc<Funnel>], bodies: &[Value]) -> (Live, bool) {
    let mut live = Live::with_memory(funnels, if rng.bool() { 8 << 10 } else { 1 << 30 });
    let mut checkpoint = None;
    let mut crashes = 0;
    let mut read_to = 0;
    let mut grew_long = false;
    while let rest @ [_, ..] = &bodies[live.next_offset() as usize..] {
        let most = if rng.bool() { 3 } else { bodies.len() / 15 + 1 };
        live.read(&rest[..rng.usize(1..=most).min(rest.len())]);
        grew_long |= live.partition.long_logs() > 0;
        read_to = read_to.max(live.next_offset());
        match rng.u8(..24) {
            0 => checkpoint = Some(live.checkpoint()),
            1 if crashes < 2 => {
                if let Some(checkpoint) = checkpoint.take() {
                    live.restore(&checkpoint);
                }
                crashes += 1;
            }
            2 => live.define(&[&[engines::funnel(&some_funnel(rng).to_json("other", false))], funnels].concat()),
            3..6 => live.ingest(),
            6..10 if live.next_offset() == read_to => live.tick(NOW, live.partition.progress().clock()),
            _ => {}
        }
    }
    (live, grew_long)
}

/// By country, if any, and day, if any.
type Tables = BTreeMap<(Option<Option<String>>, Option<String>), Table>;

fn recount<'a>(model: &naive::Funnel, attempts: impl Iterator<Item = &'a Attempt>, as_of: i64) -> Tables {
    let mut groups = BTreeMap::from([((None, None), Vec::new())]);
    for attempt in attempts {
        for country in [None, Some(attempt.entry.country.map(str::to_owned))] {
            for date in [None, Some(rfc3339(model.day_of(attempt.entry.time) * DAY)[..10].to_owned())] {
                groups.entry((country.clone(), date)).or_default().push(attempt);
            }
        }
    }
    groups.into_iter().map(|(group, attempts)| (group, model.table(&attempts, as_of))).collect()
}

fn tables(response: &Response) -> Tables {
    let row = |step: &StepRow| {
        let time = step.time_from_previous.as_ref().map_or(0.0, |time| time.mean_s * 1000.0 * step.entries as f64);
        (step.entries, step.users.unwrap(), step.entries_in_progress, time.round() as i64)
    };
    let segments = response.segments.iter().map(|s| (Some(s.labels["country"].clone()), &s.steps, &s.cohorts));
    let mut tables = Tables::new();
    for (country, steps, cohorts) in segments.chain([(None, &response.steps, &response.cohorts)]) {
        tables.insert((country.clone(), None), steps.iter().map(row).collect());
        tables.extend(
            cohorts.iter().map(|c| ((country.clone(), Some(c.date.clone())), c.steps.iter().map(row).collect())),
        );
    }
    tables
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn some_funnel(rng: &mut Rng) -> naive::Funnel {
    let rule = |rng: &mut Rng| Rule {
        kinds: pick(rng, &["A", "A", "B", "B", "C", "C", "D", "R", "AB", "BC", "*"]).to_owned(),
        pro_only: rng.u8(..5) == 0,
    };
    let steps: Vec<_> = (0..rng.usize(1..=4)).map(|_| rule(rng)).collect();
    let exclusion = (steps.len() > 1 && rng.u8(..3) == 0).then(|| {
        let from = rng.usize(..steps.len() - 1);
        (rule(rng), from, rng.usize(from + 1..steps.len()))
    });
    naive::Funnel {
        steps,
        window: pick(rng, &[2000, HOUR, 26 * HOUR, 7 * DAY, 60 * DAY]),
        mode: pick(rng, &["loose", "loose", "strict", "consecutive"]),
        holds_item: rng.u8(..4) == 0,
        exclusion,
        utc_offset: pick(rng, &[0, 11 * HOUR / 2]),
        by_account: rng.u8(..5) == 0,
    }
}

/// In order of arrival: 50 days of bursts, dense in ties and copies, some of them very late. `R` is rare.
/// In half of all runs, visitors sign in and users take aliases.
fn some_events(rng: &mut Rng, users: &[char], count: usize) -> Vec<Event> {
    let mut arrivals = Vec::new();
    let reversed = rng.u8(..6) == 0;
    let has_links = rng.bool();
    while arrivals.len() < count {
        let user = pick(rng, users);
        let device = (has_links && rng.bool()).then(|| pick(rng, &users[..users.len().min(4)]).to_ascii_uppercase());
        let mut time = START + rng.i64(0..50 * DAY);
        // Now and then, enough in one instant for some to be left out of the index.
        let is_crowd = count > 1000 && rng.u8(..150) == 0;
        for _ in 0..if is_crowd { 90 } else { rng.usize(1..8) } {
            let event = Event {
                user: Some(user).filter(|_| device.is_none() || rng.u8(..12) == 0),
                device,
                account: pick(rng, &[None, Some('x'), Some('x'), Some('y')]),
                earlier: None,
                kind: if rng.u8(..60) == 0 { 'R' } else { pick(rng, &['A', 'A', 'B', 'B', 'C', 'D', 'X']) },
                time,
                fast: (rng.u8(..12) == 0).then_some(time + 400 * DAY),
                id: (rng.u8(..5) > 0).then(|| rng.u32(..)),
                pro: rng.bool(),
                item: pick(rng, &[None, Some(1), Some(1), Some(2)]),
                country: pick(rng, &[None, Some("US"), Some("US"), Some("DE")]),
            };
            let event = if is_crowd && rng.u8(..20) > 0 {
                Event { kind: 'A', pro: true, item: Some(1), ..event }
            } else if has_links && rng.usize(..count) < 3 {
                Event { kind: pick(rng, &['=', '$']), user: Some(user), earlier: Some(pick(rng, users)), ..event }
            } else {
                event
            };
            let copy = Event { time: time + event.fast.map_or(0, |_| rng.i64(0..DAY)), ..event.clone() };
            // Sent again after signing in.
            let copy = if rng.u8(..8) == 0 { Event { user: Some(user), ..copy } } else { copy };
            for event in [Some(event), (rng.u8(..6) == 0).then_some(copy)].into_iter().flatten() {
                let delay = pick(rng, &[1, 1, 1, 1, HOUR, 2 * DAY, 50 * DAY]);
                arrivals.push((if reversed { -time } else { time + rng.i64(0..delay) }, event));
            }
            time += if is_crowd { 0 } else { pick(rng, &[0, 0, 1, 1000, 2000, HOUR, 26 * HOUR]) };
        }
    }
    arrivals.sort_by_key(|(arrival, _)| *arrival);
    arrivals.into_iter().map(|(_, event)| event).collect()
}

//! An answer is a function of the set of events: seeded traffic, delivered every which way, against the naive recount.
//! `SEEDS=1000 cargo test --test semantics property` tries more.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use funneld::model::{Funnel, rfc3339};
use funneld::rollup::{Response, StepRow};
use serde_json::{Value, json};

use crate::engines::{self, Live, RETENTION, batch_answer};
use crate::naive::{self, Attempt, DAY, Event, HOUR, Rule, Table};

const START: i64 = 1_700_000_000_000;

#[test]
fn short_logs_equal_the_recount() {
    (0..seeds(24)).for_each(|seed| check(seed, 12, 400));
}

#[test]
fn long_logs_equal_the_recount() {
    (0..seeds(24) / 3).for_each(|seed| check(1_000_000 + seed, 2, 2600));
}

fn seeds(default: u64) -> u64 {
    std::env::var("SEEDS").map_or(default, |count| count.parse().unwrap())
}

fn check(seed: u64, users: u8, count: usize) {
    let rng = &mut Rng::with_seed(seed);
    let models: Vec<_> = (0..5).map(|_| some_funnel(rng)).collect();
    let funnels: Vec<_> = models.iter().enumerate().map(|(at, model)| definition(at, model)).collect();
    let events = some_events(rng, users, count);
    let bodies: Vec<_> = events.iter().map(body).collect();
    let live = deliver(rng, &funnels, &bodies);

    let as_of = events.iter().map(|event| event.time).max().unwrap();
    for (model, funnel) in models.iter().zip(&funnels) {
        let attempts = model.attempts(&events);
        let (first_live, last) = (model.day_of(as_of - RETENTION) + 1, model.day_of(as_of));
        for (round, start) in
            [first_live, rng.i64(first_live..=last), rng.i64(first_live..=last)].into_iter().enumerate()
        {
            let days = start..if round == 0 { last + 1 } else { rng.i64(start..=last) + 1 };
            let [start, end] = [days.start, days.end].map(|day| rfc3339(day * DAY - model.utc_offset));
            let request =
                json!({"time_range": {"start": start, "end": end}, "cohort_by": "entry_date", "segment_by": "country"});
            let (query, context) = (engines::query(&request), format!("seed {seed}, {model:?}, {request}"));
            let expected =
                recount(model, attempts.iter().filter(|a| days.contains(&model.day_of(a.entry.time))), as_of);
            assert_eq!(tables(&live.answer(funnel, &query).0), expected, "live, {context}");
            if round == 0 {
                assert_eq!(tables(&batch_answer(funnel, &query, &bodies)), expected, "batch, {context}");
            }
        }
    }
}

/// In batches of any size, with spills, evictions, crashes, and edits to other funnels in between.
fn deliver(rng: &mut Rng, funnels: &[Arc<Funnel>], bodies: &[Value]) -> Live {
    let memory = if rng.bool() { 8 << 10 } else { 1 << 30 };
    let (mut live, mut checkpoint, mut crashes) = (Live::with_memory(funnels, memory), None, 0);
    while let rest @ [_, ..] = &bodies[live.partition.progress.next_offset as usize..] {
        let most = if rng.bool() { 3 } else { bodies.len() / 15 };
        live.read(&rest[..rng.usize(1..=most).min(rest.len())]);
        match rng.u8(..24) {
            0 => checkpoint = Some(live.checkpoint()),
            1 if crashes < 2 => {
                checkpoint.take().inspect(|checkpoint| live.restore(checkpoint));
                crashes += 1;
            }
            2 => live.define(&[&[definition(9, &some_funnel(rng))], funnels].concat()),
            3..6 => live.land(),
            6..16 => _ = live.partition.make_room(),
            _ => {}
        }
    }
    live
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
    }
}

/// In order of arrival: 50 days of bursts, dense in ties and copies, some of them very late. `R` is rare.
fn some_events(rng: &mut Rng, users: u8, count: usize) -> Vec<Event> {
    let (mut arrivals, reversed) = (Vec::new(), rng.u8(..6) == 0);
    while arrivals.len() < count {
        let (user, mut time) = (rng.u8(..users), START + rng.i64(0..50 * DAY));
        // Now and then, enough in one instant for some to be twins.
        let is_crowd = count > 1000 && rng.u8(..150) == 0;
        for _ in 0..if is_crowd { 90 } else { rng.usize(1..8) } {
            let event = Event {
                user,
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
            } else {
                event
            };
            let copy = Event { time: time + event.fast.map_or(0, |_| rng.i64(0..DAY)), ..event.clone() };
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

fn body(event: &Event) -> Value {
    json!({
        "user_id": event.user, "event_type": event.kind, "event_id": event.id, "country": event.country,
        "timestamp": event.fast.unwrap_or(event.time), "received_at": event.time,
        "properties": {"plan": if event.pro { "pro" } else { "free" }, "item": event.item},
    })
}

fn definition(number: usize, model: &naive::Funnel) -> Arc<Funnel> {
    let rule = |rule: &Rule| {
        let filters = rule.pro_only.then(|| json!({"field": "plan", "op": "eq", "value": "pro"}));
        json!({"event_type": rule.kinds.chars().collect::<Vec<_>>(), "filters": Vec::from_iter(filters)})
    };
    let exclusions = model.exclusion.iter().map(|(excluded, from, to)| {
        let mut exclusion = rule(excluded);
        (exclusion["from_step"], exclusion["to_step"]) = (json!(from), json!(to));
        exclusion
    });
    engines::funnel(&json!({
        "funnel_id": format!("f{number}"), "steps": model.steps.iter().map(rule).collect::<Value>(),
        "conversion_window": format!("{}s", model.window / 1000), "order_mode": model.mode,
        "timezone": if model.utc_offset == 0 { "UTC" } else { "Asia/Kolkata" }, "segments": ["country"],
        "hold_constant": Vec::from_iter(model.holds_item.then_some("item")), "exclusions": exclusions.collect::<Value>(),
    }))
}

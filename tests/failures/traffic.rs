//! Seeded events, and a naive recount of them.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::{Value, json};

pub const HOUR: i64 = 3600;
/// 2024-04-06, in seconds.
pub const START: i64 = 1_712_361_600;
pub const STEPS: [&str; 3] = ["view", "cart", "buy"];
const WINDOW: i64 = 6 * HOUR;

pub fn funnel(steps: &[&str]) -> Value {
    let steps: Vec<Value> = steps.iter().map(|step| json!({"event_type": step})).collect();
    json!({"funnel_id": "shop", "steps": steps, "conversion_window": "6h"})
}

/// Events have no id, so one that is applied twice counts twice.
pub fn event(user: &str, kind: &str, time: i64) -> Value {
    json!({"user_id": user, "event_type": kind, "timestamp": time})
}

pub struct Traffic {
    rng: fastrand::Rng,
    sent: Vec<(u32, &'static str, i64)>,
}

impl Traffic {
    pub fn new() -> Self {
        Self { rng: fastrand::Rng::with_seed(7), sent: Vec::new() }
    }

    pub fn sent(&self) -> u64 {
        self.sent.len() as u64
    }

    /// Events of the first three days, in no order.
    pub fn more(&mut self, count: usize) -> Vec<Value> {
        self.more_from(START, count)
    }

    pub fn more_from(&mut self, start: i64, count: usize) -> Vec<Value> {
        let make = |_| {
            let (user, kind) = (self.rng.u32(..60), STEPS[self.rng.usize(..3)]);
            // Events of two kinds never share a second, so the recount needs no rule for ties.
            let time = start + self.rng.i64(0..24 * HOUR) * 3 + STEPS.iter().position(|it| *it == kind).unwrap() as i64;
            self.sent.push((user, kind, time));
            event(&format!("u{user}"), kind, time)
        };
        (0..count).map(make).collect()
    }

    /// The Redis keys of a loose funnel of `steps`, for entries from `since` on.
    pub fn recount(&self, steps: &[&str], since: i64) -> BTreeMap<String, u64> {
        let mut by_user: BTreeMap<u32, Vec<(i64, &str)>> = BTreeMap::new();
        self.sent.iter().for_each(|&(user, kind, time)| by_user.entry(user).or_default().push((time, kind)));
        let mut counts = BTreeMap::new();
        for events in by_user.values() {
            let mut counted = BTreeSet::new();
            for &(entry, _) in events.iter().filter(|&&(time, kind)| kind == steps[0] && time >= since) {
                let mut reached = Some(entry);
                for step in 0..steps.len() {
                    let Some(time) = reached else { break };
                    let key = format!("funnel:default:shop:step:{step}:date:{}", day(entry));
                    if counted.insert(key.clone()) {
                        *counts.entry(format!("{key}:users")).or_default() += 1;
                    }
                    *counts.entry(key).or_default() += 1;
                    let next = events.iter().filter(|(at, kind)| Some(kind) == steps.get(step + 1) && *at > time);
                    reached = next.map(|&(at, _)| at).min().filter(|at| at - entry <= WINDOW);
                }
            }
        }
        counts
    }

    pub fn counts(&self) -> BTreeMap<String, u64> {
        self.recount(&STEPS, START)
    }
}

pub fn day(time: i64) -> String {
    Timestamp::from_second(time).unwrap().strftime("%Y%m%d").to_string()
}

pub fn by_day(source: &str) -> Value {
    json!({"funnel_id": "shop", "cohort_by": "entry_date", "source": source})
}

/// An answer to [`by_day`], as the Redis keys that it should equal.
pub fn as_keys(answer: &Value) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    for cohort in answer["cohorts"].as_array().unwrap() {
        let day = cohort["date"].as_str().unwrap().replace('-', "");
        for step in cohort["steps"].as_array().unwrap().iter().filter(|step| step["entries"] != 0) {
            let key = format!("funnel:default:shop:step:{}:date:{day}", step["step_index"]);
            counts.insert(format!("{key}:users"), step["users"].as_u64().unwrap());
            counts.insert(key, step["entries"].as_u64().unwrap());
        }
    }
    counts
}

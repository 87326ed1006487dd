//! Seeded events, and a naive recount of them.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::{Value, json};

pub const HOUR: i64 = 3600;
/// 2024-04-06, in seconds.
pub const START: i64 = 1_712_361_600;
pub const STEPS: [&str; 3] = ["view", "cart", "buy"];
pub const USERS: u32 = 60;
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
    /// A user for whom no events are made up.
    pub silent_user: Option<u32>,
    rng: fastrand::Rng,
    /// The user, type and time of each event that was not erased.
    events: Vec<(u32, &'static str, i64)>,
    sent: u64,
}

impl Traffic {
    pub fn new() -> Self {
        Self { silent_user: None, rng: fastrand::Rng::with_seed(7), events: Vec::new(), sent: 0 }
    }

    pub fn sent(&self) -> u64 {
        self.sent
    }

    pub fn add(&mut self, user: u32, kind: &'static str, time: i64) -> Value {
        self.events.push((user, kind, time));
        self.sent += 1;
        event(&format!("u{user}"), kind, time)
    }

    /// Leaves the user's events so far out of the recount.
    pub fn erase(&mut self, user: u32) {
        self.events.retain(|(sender, ..)| *sender != user);
    }

    /// Events of the first three days, in no order.
    pub fn more(&mut self, count: usize) -> Vec<Value> {
        self.more_from(START, count)
    }

    pub fn more_from(&mut self, start: i64, count: usize) -> Vec<Value> {
        let make = |_| {
            let user = std::iter::repeat_with(|| self.rng.u32(..USERS)).find(|&user| Some(user) != self.silent_user);
            let step = self.rng.usize(..STEPS.len());
            // Events of two kinds never share a second, so the recount needs no rule for ties.
            let time = start + self.rng.i64(0..24 * HOUR) * 3 + step as i64;
            self.add(user.unwrap(), STEPS[step], time)
        };
        (0..count).map(make).collect()
    }

    /// The Redis keys of a loose funnel of `steps`, for entries from `since` on.
    pub fn recount(&self, steps: &[&str], since: i64) -> BTreeMap<String, u64> {
        self.recount_as("shop", steps, since)
    }

    pub fn recount_as(&self, funnel_id: &str, steps: &[&str], since: i64) -> BTreeMap<String, u64> {
        let mut by_user: BTreeMap<u32, Vec<(i64, &str)>> = BTreeMap::new();
        for &(user, kind, time) in &self.events {
            by_user.entry(user).or_default().push((time, kind));
        }
        let mut counts = BTreeMap::new();
        for events in by_user.values() {
            let mut counted = BTreeSet::new();
            for &(entry, _) in events.iter().filter(|&&(time, kind)| kind == steps[0] && time >= since) {
                let mut reached = Some(entry);
                for step in 0..steps.len() {
                    let Some(time) = reached else { break };
                    let key = format!("funnel:default:{funnel_id}:step:{step}:date:{}", day(entry));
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
    let funnel_id = answer["funnel_id"].as_str().unwrap();
    for cohort in answer["cohorts"].as_array().unwrap() {
        let day = cohort["date"].as_str().unwrap().replace('-', "");
        for step in cohort["steps"].as_array().unwrap().iter().filter(|step| step["entries"] != 0) {
            let key = format!("funnel:default:{funnel_id}:step:{}:date:{day}", step["step_index"]);
            counts.insert(format!("{key}:users"), step["users"].as_u64().unwrap());
            counts.insert(key, step["entries"].as_u64().unwrap());
        }
    }
    counts
}

//! What must hold in the end.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use funneld::live::{RollupAnswer, RollupQuery};
use funneld::model::{DAY, Day, HOUR, Millis, Query, rfc3339};
use funneld::node::Task;
use funneld::rollup::{Freshness, Response, Selection};
use serde_json::{Value, json};

use crate::checks::{Shown, is_whole, parts};
use crate::naive::{self, Event};
use crate::shared::{RETENTION, Variant};

pub struct Recount<'a> {
    pub events: &'a [Event],
    pub variants: Vec<&'a Variant>,
    /// Erased events count towards it.
    pub clock: Millis,
    pub was_edited: bool,
}

impl Recount<'_> {
    fn first_live(&self, variant: &Variant) -> Millis {
        (variant.model.day_of(self.clock - RETENTION) + 1) * DAY - variant.model.utc_offset
    }

    /// Redis equals it on every day that Redis calls whole, and holds no expired or deleted key.
    pub fn check_redis(&self, shown: &Shown) {
        let number = |day: i64| Day(day as i32).date().strftime("%Y%m%d").to_string().parse::<u64>().unwrap();
        let mut expected = Shown::new();
        let mut first_live = BTreeMap::new();
        for variant @ Variant { model, funnel, weight } in &self.variants {
            let id = funnel.key.funnel.as_str();
            let first = number(model.day_of(self.first_live(variant)));
            first_live.insert(id, first);
            let from = shown.get(&format!("{id}:complete_from")).copied().expect("complete_from is missing");
            let at_most = if self.was_edited && id == "edited" { number(model.day_of(self.clock) + 1) } else { first };
            assert!((first..=at_most).contains(&from), "{id} is complete from {from}");
            expected.insert(format!("{id}:complete_from"), from);

            let mut seen = BTreeSet::new();
            for attempt in model.attempts(self.events) {
                let day = number(model.day_of(attempt.entry.time));
                for step in (0..attempt.times.len()).filter(|_| day >= from) {
                    let key = format!("{id}:step:{step}:date:{day}");
                    if seen.insert((day, step, attempt.subject)) {
                        *expected.entry(format!("{key}:users")).or_default() += weight;
                    }
                    *expected.entry(key).or_default() += weight;
                }
            }
        }
        let is_partial = |key: &str| {
            !is_whole(shown, key)
                && parts(key).is_some_and(|(id, day)| first_live.get(id).is_some_and(|&first| day >= first))
        };
        let whole: Shown = shown.clone().into_iter().filter(|(key, _)| !is_partial(key)).collect();
        assert_eq!(whole, expected);
    }

    /// The rollups equal it from the first hour that they call whole.
    pub fn check_rollups(&self, tasks: &[Arc<Task>]) {
        for variant @ Variant { model, funnel, .. } in &self.variants {
            let ask = |start: Millis| {
                let query: Query = serde_json::from_value(json!({"time_range": {"start": rfc3339(start)}})).unwrap();
                let selection = Selection::new(funnel, &query, Some(self.clock), 0).unwrap();
                let asked = RollupQuery::new(funnel, &query, selection, Some(self.clock - RETENTION)).unwrap();
                let answers = tasks.iter().map(|task| task.state().unwrap().partition.answer(&asked).unwrap().unwrap());
                let all = answers.reduce(|mut all: RollupAnswer, answer| {
                    all.merge(answer);
                    all
                });
                let all = all.unwrap();
                (Response::new(funnel, &query, &selection, &all.tally, Freshness::Realtime, 0).unwrap(), all.since)
            };
            let next_hour = |time: Millis| time - (time + model.utc_offset).rem_euclid(HOUR) + HOUR;
            let start = self.first_live(variant).max(ask(0).1.map_or(0, next_hour));
            let attempts = model.attempts(self.events);
            let selected: Vec<_> = attempts.iter().filter(|attempt| attempt.entry.time >= start).collect();
            let expected: Vec<_> = model.table(&selected, self.clock).iter().map(|step| step.0).collect();
            let entries: Vec<_> = ask(start).0.steps.iter().map(|step| step.entries).collect();
            assert_eq!(entries, expected, "the entries of {} from {start}", funnel.key);
        }
    }

    /// Once all windows have passed, each attempt's last outcome is right, and no other stands.
    pub fn check_outcomes(&self, sent: &[Value]) {
        for variant @ Variant { model, funnel, .. } in self.variants.iter().filter(|it| it.funnel.has_outcomes()) {
            let from = self.first_live(variant);
            let expected = model.outcomes(&model.attempts(self.events), from);
            assert_eq!(
                naive::last_outcomes(sent, &funnel.key.funnel, from),
                expected,
                "the outcomes of {}",
                funnel.key
            );
        }
    }
}

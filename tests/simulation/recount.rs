//! What must hold in the end.

use std::collections::BTreeSet;
use std::sync::Arc;

use funneld::live::{RollupAnswer, RollupQuery};
use funneld::model::{DAY, Day, Millis, Query, rfc3339};
use funneld::node::Task;
use funneld::rollup::{Freshness, Response, Selection};
use serde_json::{Value, json};

use crate::checks::Shown;
use crate::naive::{self, Event};
use crate::shared::{RETENTION, Variant};

pub struct Recount<'a> {
    pub events: &'a [Event],
    pub variants: Vec<&'a Variant>,
    /// Erased events count towards it.
    pub clock: Millis,
}

impl Recount<'_> {
    fn first_live(&self, variant: &Variant) -> Millis {
        (variant.model.day_of(self.clock - RETENTION) + 1) * DAY - variant.model.utc_offset
    }

    /// Redis equals it on every live day, and holds no expired or deleted key.
    pub fn check_redis(&self, shown: &Shown) {
        let number = |day: i64| Day(day as i32).date().strftime("%Y%m%d").to_string().parse::<u64>().unwrap();
        let mut expected = Shown::new();
        for variant @ Variant { model, funnel, weight } in &self.variants {
            let id = funnel.key.funnel.as_str();
            let first = number(model.day_of(self.first_live(variant)));
            let from = shown.get(&format!("{id}:complete_from")).copied().expect("complete_from is missing");
            assert_eq!(from, first, "the first whole day of {id}");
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
        assert_eq!(*shown, expected);
    }

    /// The rollups equal it on every live day.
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
            let start = self.first_live(variant);
            let attempts = model.attempts(self.events);
            let selected: Vec<_> = attempts.iter().filter(|attempt| attempt.entry.time >= start).collect();
            let expected: Vec<_> = model.table(&selected, self.clock).iter().map(|step| step.0).collect();
            let (response, whole_after) = ask(start);
            assert_eq!(whole_after, None);
            let entries: Vec<_> = response.steps.iter().map(|step| step.entries).collect();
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

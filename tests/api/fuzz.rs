//! Seeded definitions and questions, sound and spoilt, on both paths. `SEED=7 ROUNDS=5000` tries others.

use fastrand::Rng;
use funneld::model::Funnel;
use serde_json::{Value, json};

use crate::support::Reply;
use crate::{FUNNELS, QUERY, ask, assert_peak_memory, counts, events, launch_with};

struct Generator {
    rng: Rng,
    /// What a sound key may hold, edges included.
    choices: Value,
    /// What takes a value's place to spoil it.
    odd_values: Value,
}

impl Generator {
    fn new(seed: u64) -> Self {
        let times = json!([
            "2024-04-06",
            "2024-04-06T10:30",
            "2024-04-07T00:00:00+14:00",
            "0000-01-01",
            "1969-12-31",
            "9999-12-31",
            "-009999-01-03",
            "9999-12-30T21:59:59Z",
            null
        ]);
        let choices = json!({
            "event_type": ["visit", "visit", "buy", "leave", "*", ["buy", "leave"], ["*", "buy", "buy"], "İ\u{0}"],
            "field": ["plan", "plan", "properties.plan", "email", "properties", "timestamp", ".", "a..b", "properties.", "ß"],
            "number": [0, -1, 49.5, 1e308, -1e-308, u64::MAX, i64::MIN, "1e99999999999999999999", "-.0"],
            "text": ["acme plan 0", "acme", "", "(?i)PLAN|$^", r"\b\w*\B", "(a*)*", "é", "\u{10ffff}"],
            "window": ["1s", "1m", "1h", "35d", "366d"],
            "zone": ["UTC", "Australia/Lord_Howe", "Pacific/Kiritimati", "Pacific/Apia", "Africa/Cairo", "Etc/GMT+12"],
            "order_mode": ["loose", "strict", "consecutive"],
            "time": times,
            "shorthand": ["today", "24h", "7d", "1ms", "3000d", "7304484d", "175307616h", "1w 1d"],
            "cohort_by": ["entry_date", "entry_hour", "entry_week"],
            "count_by": ["entries", "users"],
            "sample": [1, 0.5, 1e-300, 5e-324],
            "count": [1, 2, 10, 1000, u64::MAX],
            "outcome": ["reached", "dropped"],
            "direction": ["before", "after", "between"],
        });
        let odd_values = json!([
            null,
            true,
            0,
            -1,
            31,
            32,
            1e300,
            u64::MAX,
            "",
            "*",
            "(",
            "\u{0}",
            "0s",
            "99999999999999d",
            "Etc/Unknown",
            [],
            {},
            [[]],
            [null],
            "x.".repeat(30_000),
            vec!["a"; 3000],
            r"((\w{99}){99}){99}"
        ]);
        Self { rng: Rng::with_seed(seed), choices, odd_values }
    }

    fn pick(&mut self, kind: &str) -> Value {
        self.rng.choice(self.choices[kind].as_array().unwrap()).unwrap().clone()
    }

    fn list(&mut self, lengths: std::ops::RangeInclusive<usize>, item: fn(&mut Self) -> Value) -> Value {
        (0..self.rng.usize(lengths)).map(|_| item(self)).collect()
    }

    /// Adds each of the optional keys to `object`, one time in three.
    fn with_some(&mut self, mut object: Value, optional: &Value) -> Value {
        for (key, value) in optional.as_object().unwrap() {
            if self.rng.u8(..3) == 0 {
                object[key] = value.clone();
            }
        }
        object
    }

    fn filter(&mut self) -> Value {
        let (ops, value) = match self.rng.u8(..5) {
            0 => (&["gt", "gte", "lt", "lte", "eq"][..], self.pick("number")),
            1 => (&["in", "not_in"][..], json!([self.pick("text"), self.pick("number"), self.pick("number"), true])),
            2 => (&["exists", "not_exists"][..], Value::Null),
            3 => (&["eq", "neq"][..], self.pick("text")),
            _ => {
                (&["contains", "not_contains", "starts_with", "ends_with", "regex", "not_regex"][..], self.pick("text"))
            }
        };
        json!({"field": self.pick("field"), "op": self.rng.choice(ops), "value": value})
    }

    fn rule(&mut self) -> Value {
        let optional = json!({"filters": self.list(0..=2, Self::filter)});
        let rule = json!({"event_type": self.pick("event_type")});
        self.with_some(rule, &optional)
    }

    fn fields(&mut self) -> Value {
        self.list(1..=2, |generator| generator.pick("field"))
    }

    fn time_range(&mut self) -> Value {
        if self.rng.bool() {
            self.pick("shorthand")
        } else {
            json!({"start": self.pick("time"), "end": self.pick("time")})
        }
    }

    fn definition(&mut self, id: &str) -> Value {
        let steps = if self.rng.u8(..10) == 0 { 32..=32 } else { 1..=4 };
        let steps = self.list(steps, Self::rule);
        let definition =
            json!({"tenant_id": "acme", "funnel_id": id, "steps": steps, "conversion_window": self.pick("window")});
        let optional = json!({
            "order_mode": self.pick("order_mode"), "timezone": self.pick("zone"), "hold_constant": self.fields(),
            "aggregate_by": self.fields(),
            "segments": self.list(1..=3, Self::fields), "exclusions": self.list(0..=2, Self::rule),
        });
        self.with_some(definition, &optional)
    }

    /// One that rollups may be able to answer.
    fn plain_query(&mut self, id: &str) -> Value {
        let optional = json!({
            "time_range": self.time_range(), "segment_by": self.fields(), "cohort_by": self.pick("cohort_by"),
            "count_by": self.pick("count_by"), "complete_only": true,
        });
        self.with_some(json!({"tenant_id": "acme", "funnel_id": id}), &optional)
    }

    fn query(&mut self, id: &str) -> Value {
        let mut query = self.plain_query(id);
        if self.rng.bool() {
            query["funnel_id"] = Value::Null;
            query["funnel"] = self.definition(id);
        }
        let optional = json!({"time_range": self.time_range(), "at_least": self.pick("count")});
        let rule = self.rule();
        let behaviour = self.with_some(rule, &optional);
        let conditions =
            json!({"did": [behaviour], "did_not": [self.rule()], "traits": [self.filter()], "users": ["acme-03", 7]});
        let audience = self.with_some(json!({}), &conditions);
        let optional =
            json!({"filters": self.list(1..=2, Self::filter), "audience": audience, "sample": self.pick("sample")});
        self.with_some(query, &optional)
    }

    /// A route, and a body that is spoilt one time in three.
    fn request(&mut self, saved_id: &str, new_id: &str) -> (&'static str, Value) {
        let listing = json!({"query": self.query(saved_id), "step": self.rng.u8(..2)});
        let mut optional = json!({"outcome": self.pick("outcome"), "limit": self.pick("count")});
        let (route, mut body) = match self.rng.u8(..6) {
            0 => (FUNNELS, self.definition(new_id)),
            1 => {
                optional["after"] = self.pick("text");
                ("/v1/funnels/users", self.with_some(listing, &optional))
            }
            2 => {
                optional["direction"] = self.pick("direction");
                optional["length"] = self.pick("count");
                ("/v1/funnels/journeys", self.with_some(listing, &optional))
            }
            _ => (QUERY, self.query(saved_id)),
        };
        if self.rng.u8(..3) == 0 {
            self.spoil(&mut body);
        }
        (route, body)
    }

    fn spoil(&mut self, value: &mut Value) {
        let inner: Vec<_> = match value {
            Value::Object(members) => members.values_mut().collect(),
            Value::Array(items) => items.iter_mut().collect(),
            _ => Vec::new(),
        };
        match self.rng.choice(inner).filter(|_| self.rng.u8(..8) > 0) {
            Some(inner) => self.spoil(inner),
            None => value.clone_from(self.rng.choice(self.odd_values.as_array().unwrap()).unwrap()),
        }
    }
}

#[test]
fn no_definition_or_question_panics_or_passes_the_memory_cap_and_the_paths_agree() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let rounds = setting("ROUNDS", 150);
    let mut generator = Generator::new(setting("SEED", 1));
    let candidates = (0..40).map(|n| generator.definition(&format!("f{n}")));
    let saved: Vec<_> = candidates.filter(|definition| Funnel::all_in(definition).is_ok()).collect();
    let (launch, _scratch) = launch_with(&events(), &json!(saved));
    let pod = launch.config("batch.patience = '50s'").start();
    pod.wait_until_stored(events().len() as u64);

    let send = |route: &str, body: &Value| -> Reply {
        let reply = ask(&pod, route, body);
        assert!([200, 201, 400, 404, 409, 422].contains(&reply.status), "{route} {body}\n{}", reply.text);
        reply
    };
    let mut accepted = 0;
    let mut compared = 0;
    for round in 0..rounds {
        let id = generator.rng.choice(&saved).unwrap()["funnel_id"].as_str().unwrap();
        let (route, body) = generator.request(id, &format!("new{round}"));
        accepted += u64::from(send(route, &body).status < 300);

        let mut query = generator.plain_query(id);
        let [live, batch] = ["realtime", "batch"].map(|source| {
            query["source"] = source.into();
            send(QUERY, &query)
        });
        if live.status == 200 && live.json["warnings"] == json!([]) {
            assert_eq!(counts(&live.json), counts(&batch.json), "{query}");
            compared += 1;
        }
    }
    assert!(accepted > rounds / 4 && compared > rounds / 20, "{accepted} were accepted, and {compared} compared");
    assert!(!pod.process.log().contains("panicked"));
    assert_peak_memory(&pod, "the fuzz", 384.0);
}

//! What a release said, and how today's answers are compared with it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::support::{Funneld, Redis, Topic, wait_until_equal};

/// The parts of an answer that hold its numbers.
const COMPARED: [&str; 6] = ["funnel_version", "as_of", "steps", "time_to_convert", "cohorts", "segments"];

#[derive(Serialize, Deserialize)]
pub struct Recorded {
    pub names: Names,
    /// The reply to `GET /v1/tenants/default/funnels`.
    pub funnels: Value,
    /// Commands that rebuild Redis as the release left it.
    pub redis: Vec<Vec<String>>,
    pub before: Answers,
    pub after: Answers,
    /// See [`last_outcomes`].
    pub outcomes: BTreeMap<String, Value>,
}

/// What ties a store to the machine that it was made on.
#[derive(Serialize, Deserialize)]
pub struct Names {
    /// Also the consumer group.
    pub topic: String,
    pub topic_id: String,
    /// The host and port at which pods said that they could be reached.
    pub advertised: String,
}

#[derive(Serialize, Deserialize)]
pub struct Answers {
    /// Pairs of a request and its answer.
    queries: Vec<(Value, Value)>,
    redis: BTreeMap<String, u64>,
}

impl Answers {
    pub fn record(pod: &Funneld, redis: &Redis, requests: &[Value]) -> Self {
        let queries = requests.iter().map(|request| (request.clone(), pod.query(request))).collect();
        Self { queries, redis: whole_counts(redis) }
    }

    /// Waits, since the batch path follows the checkpoints and refreshes a cached answer behind it.
    #[track_caller]
    pub fn assert_given_by(&self, pod: &Funneld, redis: &Redis) {
        for (request, then) in &self.queries {
            wait_until_equal(&(request, Vec::new()), || {
                let reply = pod.post("/v1/funnels/query", request);
                if reply.status != 200 {
                    return (request, vec![reply.text]);
                }
                let parts = COMPARED.iter().flat_map(|&part| differences(part, &then[part], &reply.json[part]));
                (request, parts.take(5).collect())
            });
        }
        wait_until_equal(&self.redis, || whole_counts(redis));
    }
}

/// Where `now` departs from `then`. A key that only `now` has is no difference.
fn differences(path: &str, then: &Value, now: &Value) -> Vec<String> {
    match (then, now) {
        (Value::Object(then), _) => {
            then.iter().flat_map(|(key, then)| differences(&format!("{path}.{key}"), then, &now[key])).collect()
        }
        (Value::Array(then), Value::Array(now)) if then.len() == now.len() => {
            (0..then.len()).flat_map(|at| differences(&format!("{path}[{at}]"), &then[at], &now[at])).collect()
        }
        _ if then == now => Vec::new(),
        _ => vec![format!("{path} was {then} and is {now}")],
    }
}

/// The keys of the funnels that the release counted whole: from the first event on, and with no identity links.
fn whole_counts(redis: &Redis) -> BTreeMap<String, u64> {
    let mut counts = redis.counts();
    counts.retain(|key, _| key.starts_with("funnel:default:") && !key.starts_with("funnel:default:added:"));
    counts
}

/// The outcome that holds for each id. Whether an earlier one was sent depends on timing, so `correction` is left out.
pub fn last_outcomes(topic: &Topic) -> BTreeMap<String, Value> {
    let mut last = BTreeMap::new();
    for record in topic.read() {
        let mut outcome = record.json();
        outcome.as_object_mut().unwrap().remove("correction");
        last.insert(String::from_utf8(record.key).unwrap(), outcome);
    }
    last
}

/// The outcomes as sorted texts. An entry with no `event_id` that the release never read may have another outcome id
/// today, so that is left out. All other ids must stay, or a correction would miss what the release had sent.
pub fn without_new_ids(outcomes: &BTreeMap<String, Value>, later: &[Value]) -> Vec<String> {
    let has_new_id = |outcome: &Value| {
        let entered_at: Timestamp = outcome["entered_at"].as_str().unwrap().parse().unwrap();
        let is_entry =
            |event: &&Value| event["user_id"] == outcome["user_id"] && event["timestamp"] == entered_at.as_second();
        later.iter().find(is_entry).is_some_and(|entry| entry["event_id"].is_null())
    };
    let mut texts = Vec::new();
    for mut outcome in outcomes.values().cloned() {
        if has_new_id(&outcome) {
            outcome["outcome_id"].take();
        }
        outcome.sort_all_objects();
        texts.push(outcome.to_string());
    }
    texts.sort();
    texts
}

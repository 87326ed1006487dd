//! Visitors who sign in, as vendors send them: on a topic with no key, and in no order.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::rig::{Rig, wait_for_owners};
use crate::support::{Kafka, Topic, binary, output, wait_until_equal};
use crate::traffic::{HOUR, START, STEPS, as_keys, by_day, funnel};

const PEOPLE: i64 = 150;
const PARTITIONS: i32 = 6;

/// What a vendor's library is told.
enum Call<'a> {
    Anonymous { device: &'a str, event: &'a str },
    Track { user: &'a str, event: &'a str },
    Identify { user: &'a str, device: &'a str },
    Alias { user: &'a str, earlier: &'a str },
}

fn segment(call: &Call<'_>, id: usize, time: Timestamp) -> Value {
    let mut record = match call {
        Call::Anonymous { device, event } => json!({"type": "track", "event": event, "anonymousId": device}),
        Call::Track { user, event } => json!({"type": "track", "event": event, "userId": user}),
        Call::Identify { user, device } => json!({"type": "identify", "userId": user, "anonymousId": device}),
        Call::Alias { user, earlier } => json!({"type": "alias", "userId": user, "previousId": earlier}),
    };
    record["messageId"] = json!(format!("m{id}"));
    record["timestamp"] = json!(time);
    record
}

fn posthog(call: &Call<'_>, id: usize, time: Timestamp) -> Value {
    let (sender, event, properties) = match *call {
        Call::Anonymous { device, event } => (device, event, json!({})),
        Call::Track { user, event } => (user, event, json!({})),
        Call::Identify { user, device } => (user, "$identify", json!({"$anon_distinct_id": device})),
        Call::Alias { user, earlier } => (user, "$create_alias", json!({"alias": earlier})),
    };
    json!({"uuid": format!("m{id}"), "distinct_id": sender, "event": event, "properties": properties, "timestamp": time})
}

type Vendor = fn(&Call<'_>, usize, Timestamp) -> Value;

struct Visits {
    records: Vec<Value>,
    /// Each person enters once, at a time of their own. This is their outcome, by that time.
    outcomes: BTreeMap<Timestamp, String>,
}

fn visits(vendor: Vendor, rng: &mut fastrand::Rng) -> Visits {
    let at = |second| Timestamp::from_second(second).unwrap();
    let mut visits = Visits { records: Vec::new(), outcomes: BTreeMap::new() };
    for person in 0..PEOPLE {
        let [phone, laptop, lead, customer] =
            &["phone", "laptop", "lead", "customer"].map(|id| format!("{id}-{person}"));
        let mut calls = vec![Call::Anonymous { device: phone, event: "view" }];
        let story = rng.u8(..5);
        calls.extend(match story {
            // Never signs in.
            0 => vec![Call::Anonymous { device: phone, event: "cart" }],
            // Signs in, and leaves.
            1 => vec![Call::Identify { user: lead, device: phone }, Call::Track { user: lead, event: "cart" }],
            // Signs in to buy.
            2 => vec![
                Call::Anonymous { device: phone, event: "cart" },
                Call::Identify { user: lead, device: phone },
                Call::Track { user: lead, event: "buy" },
            ],
            // Buys on another device, and only then signs in there.
            3 => vec![
                Call::Identify { user: lead, device: phone },
                Call::Anonymous { device: laptop, event: "cart" },
                Call::Anonymous { device: laptop, event: "buy" },
                Call::Identify { user: lead, device: laptop },
            ],
            // Gets a new id before buying, which makes a chain.
            _ => vec![
                Call::Identify { user: lead, device: phone },
                Call::Track { user: lead, event: "cart" },
                Call::Alias { user: customer, earlier: lead },
                Call::Track { user: customer, event: "buy" },
            ],
        });
        let entry = START + person * 1500;
        for (minute, call) in (0..).zip(&calls) {
            visits.records.push(vendor(call, visits.records.len(), at(entry + minute * 60)));
        }
        visits.outcomes.insert(at(entry), if story >= 2 { "converted" } else { "dropped" }.to_owned());
    }
    // One record passes every window, and some are delivered twice.
    visits.records.push(vendor(&Call::Track { user: "last", event: "ping" }, usize::MAX, at(START + 96 * HOUR)));
    visits.records.extend_from_within(..40);
    rng.shuffle(&mut visits.records);
    visits
}

/// The last outcome of each id that was not retracted, with its time of entry.
fn standing_outcomes(topic: &Topic) -> Vec<(Timestamp, String)> {
    let last: BTreeMap<Vec<u8>, Value> = topic.read().into_iter().map(|it| (it.key.clone(), it.json())).collect();
    let standing = last.values().filter(|outcome| outcome["outcome"] != "retracted");
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let mut all = Vec::from_iter(standing.map(|it| (text(&it["entered_at"]).parse().unwrap(), text(&it["outcome"]))));
    all.sort();
    all
}

fn assert_three_pods_count_people(preset: &str, vendor: Vendor, seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let Visits { records, outcomes } = visits(vendor, &mut rng);
    let rig = Rig::new(PARTITIONS);
    let mut definition = funnel(&STEPS);
    definition["outcomes"] = true.into();
    rig.define(&definition);
    let outcomes_topic = Kafka::shared().topic(1);
    let config = format!("events.preset = {preset:?}\nkafka.outcomes_topic = {:?}", outcomes_topic.name);
    let pods = [(); 3].map(|()| rig.pod().config(&config).start());
    wait_for_owners(&pods.each_ref());

    // In waves, so that links arrive after windows have passed and outcomes were sent.
    let mut sent = 0;
    for wave in records.chunks(records.len().div_ceil(3)) {
        for record in wave {
            let payload = record.to_string();
            rig.topic.send_record(rig.topic.record().partition(rng.i32(0..PARTITIONS)).payload(payload.as_bytes()));
        }
        rig.topic.flush();
        sent += wave.len() as u64;
        pods[0].wait_until_read(sent);
    }

    let export = rig.scratch.write("export.ndjson", String::from_iter(records.iter().map(|it| format!("{it}\n"))));
    let query = rig.scratch.write("query.json", by_day("auto").to_string());
    let question = ["--funnels", &rig.scratch.path("funnels.json"), "--query", &query, "--format", "json"];
    let analyzed = output(binary().args(["analyze", &export, "--preset", preset]).args(question));
    let analyzed: Value = serde_json::from_str(&analyzed).unwrap();
    let buyers = outcomes.values().filter(|outcome| *outcome == "converted").count() as i64;
    assert_eq!([0, 1, 2].map(|step| &analyzed["steps"][step]["users"]), [PEOPLE, PEOPLE, buyers]);

    assert_eq!(rig.redis.counts(), as_keys(&analyzed), "Redis");
    for pod in &pods {
        assert_eq!(as_keys(&pod.query(&by_day("realtime"))), as_keys(&analyzed), "the live path");
    }
    wait_until_equal(&Vec::from_iter(outcomes), || standing_outcomes(&outcomes_topic));
}

#[test]
fn segment_visitors_are_counted_as_people() {
    assert_three_pods_count_people("segment", segment, 1);
}

#[test]
fn posthog_visitors_are_counted_as_people() {
    assert_three_pods_count_people("posthog", posthog, 2);
}

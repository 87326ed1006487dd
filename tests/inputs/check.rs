//! `funneld check`.

use serde_json::json;

use crate::registry::Registry;
use crate::rig::{Outcome, SHOP, funneld, shop_events};
use crate::support::{Kafka, Redis, Scratch, free_port};

fn check(flags: &str, last_step: &str) -> Outcome {
    let scratch = Scratch::new();
    let funnel = json!({"funnel_id": "f", "steps": [{"event_type": "view"}, {"event_type": last_step}], "conversion_window": "1d"});
    let (funnels, state) = (scratch.write("funnels.json", funnel.to_string()), scratch.path("state"));
    let outcome = funneld(&format!("check --funnels {funnels} --state-dir {state} {flags}"));
    assert!(!std::fs::exists(state).unwrap());
    outcome
}

#[track_caller]
fn assert_says(outcome: &Outcome, ok: bool, findings: &[&str]) {
    let is_all_said = findings.iter().all(|finding| outcome.stdout.contains(finding));
    assert!(outcome.ok == ok && is_all_said, "{}{}", outcome.stdout, outcome.stderr);
}

#[test]
fn a_sound_setup_passes() {
    let (topic, redis, registry, scratch) =
        (Kafka::shared().topic(3), Redis::start(), Registry::start(), Scratch::new());
    topic.produce(&shop_events());
    let config = scratch.write("funneld.toml", format!("[events]\n{}", registry.toml));
    let flags =
        format!("{} --redis {} --config {config} --store {}", topic.flags.join(" "), redis.url, scratch.path("store"));
    let findings =
        ["has 3 partitions", "ok       redis", "ok       registry", "ok       store", "8 of 8", "every step matches"];
    assert_says(&check(&flags, "buy"), true, &findings);
}

#[test]
fn a_topic_that_is_not_keyed_by_user_needs_the_exchange() {
    let topic = Kafka::shared().topic(2);
    for (event, partition) in shop_events().iter().zip([0, 1].repeat(4)) {
        topic.send_record(topic.record().partition(partition).payload(event.to_string().as_bytes()));
    }
    topic.flush();
    assert_says(
        &check(&topic.flags.join(" "), "buy"),
        true,
        &["exchange: needed, since the records are not keyed by user; funneld may create topic"],
    );
}

#[test]
fn rejections_and_steps_that_match_nothing_are_warnings() {
    let scratch = Scratch::new();
    let events = format!("--events {}", scratch.write("events.csv", format!("{SHOP}di,view,soon,pro\n")));
    let findings =
        ["Rejected 1 of 9 as bad_time", "line 10 of", "step 1 [\"Buy\"] matches no", "nearest that was is \"buy\""];
    assert_says(&check(&events, "Buy"), true, &findings);
}

#[test]
fn each_failure_is_named_and_stops_no_other_check() {
    let scratch = Scratch::new();
    let events = scratch.write("events.csv", SHOP.replace("user_id", "who"));
    let outcome = check(&format!("--events {events} --redis redis://:hunter2@127.0.0.1:{}", free_port()), "");
    assert_says(&outcome, false, &["FAILED   funnels", "FAILED   redis", "FAILED   events"]);
    assert!(!outcome.stdout.contains("hunter2"));
}

#[test]
fn a_topics_vendor_is_recognised_and_its_flags_are_printed() {
    let topic = Kafka::shared().topic(1);
    for event in shop_events() {
        let row = json!({"type": "track", "anonymousId": event["user_id"], "event": event["event_type"], "timestamp": event["timestamp"]});
        topic.send("u", json!({"schema": {}, "payload": row}).to_string());
    }
    topic.send_record(topic.record().key(b"gone"));
    topic.flush();
    let (source, advice) = (topic.flags.join(" "), "--envelope connect --preset segment");
    assert_says(&check(&source, "buy"), false, &[&format!("look as if they need {advice}\n"), "FAILED   events"]);
    let findings = ["ok       mapping: Reading the user from \"anonymousId\"", "8 of 8"];
    assert_says(&check(&format!("{source} {advice}"), "buy"), true, &findings);
    let misspelt = check(&format!("{source} {advice} --user-field userID"), "buy");
    assert_says(&misspelt, false, &["FAILED   mapping: no record has the field \"userID\""]);
}

#[test]
fn the_column_of_the_steps_and_an_outsized_id_are_named() {
    let scratch = Scratch::new();
    let rows: String = (0..100).map(|row| format!("{},ui,view,{}\n", row.max(49), 1_712_397_600 + row)).collect();
    let events = scratch.write("events.csv", format!("user_id,event_type,event's name,timestamp\n{rows}"));
    let findings = [r"need --event-field 'event'\''s name'", "The user id \"49\" has about 50% of the events"];
    assert_says(&check(&format!("--events {events}"), "view"), true, &findings);
}

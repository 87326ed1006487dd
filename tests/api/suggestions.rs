use serde_json::{Value, json};

use crate::support::Funneld;
use crate::{assert_peak_memory, counts, events, funnel, launch, launch_with, start};

const SUGGESTIONS: &str = "/v1/tenants/acme/suggestions";

#[test]
fn suggestions_hold_common_values_and_nothing_that_is_one_users() {
    let (mut pod, _scratch) = start(&events());
    let seen = pod.get(SUGGESTIONS);
    assert_eq!(seen.json["event_types"].as_object().unwrap().keys().collect::<Vec<_>>(), ["buy", "leave", "visit"]);
    assert_eq!(seen.json["fields"]["properties.plan"], json!(["acme plan 0", "acme plan 1"]));
    assert_eq!((&seen.json["fields"]["properties.email"], &seen.json["fields"]["user_id"]), (&json!([]), &json!([])));

    assert!(pod.process.stop().success());
    pod.restart();
    assert_eq!(pod.get(SUGGESTIONS).json, seen.json);
}

/// The text of every `seen` document in the store.
fn stored_suggestions(pod: &Funneld) -> String {
    let documents = pod.state_dir().join("store/documents/seen").read_dir().unwrap();
    documents.filter_map(|document| std::fs::read_to_string(document.unwrap().path()).ok()).collect()
}

#[test]
fn an_erasure_leaves_nothing_of_the_person_in_suggestions_or_their_documents() {
    let event = |ids: Value, event_type: &str, properties: Value| {
        let mut event = ids;
        event["tenant_id"] = "acme".into();
        event["timestamp"] = "2024-04-06T10:00:00Z".into();
        event["event_type"] = event_type.into();
        event["properties"] = properties;
        event
    };
    let mut events = events();
    for device in ["phone", "tablet", "laptop"] {
        let own = json!({"address": "1 Private Lane", "carts": {"private@example.com": 1}});
        events.push(event(json!({"anonymous_id": device}), "viewed /private", own));
        events.push(event(json!({"anonymous_id": device, "user_id": "private.id"}), "visit", json!({})));
        let of_a_friend = json!({"invited_by": "private.id", "friends": {"private.id": 1}});
        events.push(event(json!({"user_id": format!("friend with a {device}")}), "visit", of_a_friend));
    }
    let (launch, _scratch) = launch(&events);
    let mut pod = launch.config("store.keep_checkpoints = '0s'").start();
    pod.wait_until_stored(events.len() as u64);
    let traces = ["1 Private Lane", "private@example.com", "viewed /private", "friends.private.id", "\"private.id\""];
    let holds_all = |text: String| traces.iter().all(|trace| text.contains(trace));
    assert!(holds_all(pod.get(SUGGESTIONS).text));
    pod.process.wait_for("the suggestions were stored", || holds_all(stored_suggestions(&pod)));

    let erasure = pod.post("/v1/tenants/acme/erasures", &json!({"user_id": "private.id"}));
    let location = erasure.headers["location"].to_str().unwrap();
    pod.process.wait_for("the erasure was complete", || pod.get(location).json["complete"] == true);
    assert_eq!(pod.get(location).json["ids_erased"], 4);
    for _ in 0..2 {
        let left = pod.get(SUGGESTIONS);
        assert!(!(left.text.clone() + &stored_suggestions(&pod)).to_lowercase().contains("private"), "{}", left.text);
        assert_eq!(left.json["fields"]["properties.plan"], json!(["acme plan 0", "acme plan 1"]));
        assert_eq!(pod.query(&json!({"tenant_id": "acme", "funnel_id": "filed"}))["warnings"], json!([]));
        pod.restart();
        pod.wait_until_read(events.len() as u64);
    }
}

/// `TENANTS=1000000` runs it at full size.
#[test]
fn a_tenant_past_the_limit_of_suggestions_is_counted_and_gets_no_false_warning() {
    let tenants = std::env::var("TENANTS").map_or(30_000, |tenants| tenants.parse().unwrap());
    let stray = |n| json!({"tenant_id": format!("t{n}"), "user_id": "u", "event_type": "e", "timestamp": "2024-04-06T10:00:00Z"});
    let all: Vec<_> = (0..tenants).map(stray).chain(events()).collect();
    let (launch, _scratch) = launch_with(&all, &funnel("acme", "filed"));
    let pod = launch.args(["--memory-budget", "256MiB", "--no-history"]).start();
    pod.wait_until_read(all.len() as u64);
    let answer = pod.query(&json!({"tenant_id": "acme", "funnel_id": "filed"}));
    assert_eq!((counts(&answer), &answer["warnings"]), (vec![12, 4], &json!([])));
    assert_eq!(pod.get("/v1/session").json["tenants"].as_array().unwrap().len(), 1 + 10_000);
    pod.process.wait_for("the limit was reported", || pod.metrics().sum("funneld_suggestions_full") == 1.0);
    assert_peak_memory(&pod, &format!("{tenants} tenants"), 384.0);
}

//! Duplicates, warnings and bounded memory.

use funneld::batch::{self, Limits, Request};
use funneld::decode;
use funneld::model::{Invalid, Query};
use serde_json::json;

use crate::events::*;

#[test]
fn copies_count_once_at_the_earliest_of_their_times() {
    let copy = |second: i64| {
        with("ana:a@0", json!({"event_id": "e", "timestamp": null, "received_at": START + second * 1000}))
    };
    assert_eq!(entries(&count(&[vec![copy(9), copy(1)], script("ana:b@5")].concat(), "a b", json!({}))), [1, 1]);
    let range = json!({"time_range": {"start": "2024-04-01"}});
    assert_eq!(
        entries(&count(&[copy(1), copy(-60)], "a b", range)),
        [0, 0],
        "the copy that counts is before the range"
    );

    let tied = ["e", "e", "f"].map(|id| with("ana:a@0", json!({"event_id": id})));
    assert_eq!(entries(&count(&[&tied[..], &script("ana:a@0 ana:a@0")].concat(), "a", json!({}))), [4]);
}

#[test]
fn spilling_changes_no_answer() {
    let events = traffic(1, 6000);
    let (source, cramped) =
        (Listed(events.clone(), decode::Settings::default()), Limits { memory: 0, threads: 3, ..Limits::default() });
    for (funnel, request) in questions() {
        let roomy = ask(&events, &funnel, &request);
        assert!(entries(&response(roomy.clone()))[1] > 0);
        assert_eq!(batch::answer(&funnel, &request, &source, &cramped, NOW).unwrap(), roomy);
    }
}

#[test]
fn a_spill_that_fails_names_the_folder() {
    let limits = Limits { memory: 0, spill_dir: "/no/such/folder".into(), ..Limits::default() };
    let source = Listed(script("ana:a@0"), decode::Settings::default());
    let error =
        batch::answer(&funnel("a", json!({})), &Request::Funnel(Query::default()), &source, &limits, NOW).unwrap_err();
    assert!(error.to_string().contains("cannot be spilled to /no/such/folder"), "{error}");
}

#[test]
fn names_that_were_never_seen_are_warned_of_with_the_nearest() {
    let events = [with("ana:signup@0", json!({"properties": {"country": "US"}}))];
    let audience = json!({"did": [{"event_type": "sing"}], "traits": [{"field": "plan", "op": "exists"}]});
    assert_eq!(
        count(&events, "signup signpu", json!({"segment_by": "contry", "audience": audience})).warnings,
        [
            r#"The event type "signpu" was never seen. The nearest that was is "signup"."#,
            r#"The field "contry" was never seen. The nearest that was is "properties.country"."#,
            r#"The event type "sing" was never seen. The nearest that was is "signup"."#,
            r#"The trait "plan" was never seen."#,
        ]
    );
}

#[test]
fn too_many_segments_are_refused() {
    let events = (0..=100_000).map(|n| json!({"user_id": n, "event_type": "a", "timestamp": START})).collect();
    let (source, request) =
        (Listed(events, decode::Settings::default()), Request::Funnel(query(json!({"segment_by": "user_id"}))));
    let error = batch::answer(&funnel("a", json!({})), &request, &source, &Limits::default(), NOW).unwrap_err();
    assert_eq!(error.downcast::<Invalid>().unwrap().field, "segment_by");
}

#[test]
fn what_cannot_be_spilled_is_refused_once_it_is_over_the_memory() {
    let event = |n: usize| {
        let long = format!("{n:04096}");
        json!({"user_id": long, "event_type": if n.is_multiple_of(2) { "a" } else { &long }, "timestamp": START + n as i64})
    };
    let source = Listed((0..9000).map(event).collect(), decode::Settings::default());
    let limits = Limits { memory: 16 << 20, ..Limits::default() };
    for (request, field) in [
        (Request::Funnel(query(json!({"segment_by": "user_id"}))), "segment_by"),
        (Request::Who(Default::default()), "query"),
        (Request::Journeys(Default::default()), "event_type"),
    ] {
        let error = batch::answer(&funnel("a", json!({})), &request, &source, &limits, NOW).unwrap_err();
        let refusal = error.downcast::<Invalid>().unwrap();
        assert_eq!(refusal.field, field);
        assert!(refusal.problem.contains("over the limit of 16.0 MiB (batch.memory"), "{refusal}");
    }
}

#[test]
fn an_answers_limit_counts_its_rows_and_the_event_types_that_each_repeats() {
    let events = (0..2000).map(|n| json!({"user_id": n, "event_type": "a", "timestamp": START})).collect();
    let source = Listed(events, decode::Settings::default());
    let limits = Limits { memory: 16 << 20, ..Limits::default() };
    let by_user = Request::Funnel(query(json!({"segment_by": "user_id"})));
    let many_types: Vec<_> = (0..500).map(|n| format!("type {n}")).collect();
    let wordy = funnel("", json!({"steps": [{"event_type": "a"}, {"event_type": many_types}]}));
    for funnel in [funnel(&"a ".repeat(32), json!({})), wordy] {
        let error = batch::answer(&funnel, &by_user, &source, &limits, NOW).unwrap_err();
        assert!(error.to_string().contains("over the limit of 52428 rows of steps or 16.0 MiB"), "{error}");
    }
    let answer = batch::answer(&funnel(&"a ".repeat(8), json!({})), &by_user, &source, &limits, NOW).unwrap();
    assert_eq!(response(answer).segments.len(), 2000);
}

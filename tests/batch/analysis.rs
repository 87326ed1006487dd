//! Completions, first entries, past answers, months, segments by step, trait or bucket, and baselines.

use funneld::model::{Calendar, DAY, TimeRange, rfc3339};
use funneld::rollup::Response;
use serde_json::{Value, json};

use crate::events::*;
use crate::rig::Rig;
use crate::support::{Scratch, binary, output};

fn counts(response: &Response) -> Vec<i64> {
    response.steps.iter().map(|step| step.count).collect()
}

/// Each segment as `label=count,count`.
fn segments(events: &[Value], by: Value) -> String {
    let response = count(events, "a b", json!({"segment_by": by}));
    let mut all: Vec<_> = response
        .segments
        .iter()
        .map(|segment| {
            let labels: Vec<_> = segment.labels.values().map(|label| label.as_deref().unwrap_or("-")).collect();
            format!("{}={},{}", labels.join("/"), segment.steps[0].count, segment.steps[1].count)
        })
        .collect();
    all.sort();
    all.join(" ")
}

#[test]
fn one_purchase_is_one_completion_of_the_attempt_that_entered_last() {
    let events = script("ana:a@3000 ana:a@3500 ana:a@3700 ana:b@3800");
    assert_eq!(counts(&count(&events, "a b", json!({"count_by": "completions"}))), [3, 1]);
    let first_hour = json!({"count_by": "completions", "time_range": {"end": "2024-04-01T01:00:00Z"}});
    assert_eq!(counts(&count(&events, "a b", first_hour)), [2, 0]);
}

#[test]
fn the_first_entry_is_the_first_ever_whatever_the_range() {
    let events = script("ana:a@0 ana:a@900000 ana:b@900001 bob:a@900000 bob:a@900002 bob:b@900003");
    let later = json!({"first_entry_only": true, "time_range": {"start": "2024-04-10"}});
    assert_eq!(counts(&count(&events, "a b", later)), [1, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_past_answer_leaves_out_later_events_but_not_their_links() {
    let mut rig = Rig::new(true, json!({})).await;
    rig.store(&script("~d:a@0 ana:b@5 bob:a@0 bob:b@6 ana~d:login@900000")).await;
    // The second time, the first result is used again.
    for _ in 0..2 {
        let past = query(json!({"as_of": "2024-04-01T00:00:05Z"}));
        let answer = rig.service.compute(funnel("a b", json!({})).into(), past).await.unwrap();
        assert_eq!((counts(&answer), answer.steps[0].entries_in_progress), (vec![2, 1], 1));
        assert_eq!(answer.as_of.unwrap(), "2024-04-01T00:00:05Z");
    }
}

#[test]
fn months_are_cohorts_and_ranges() {
    let answer =
        count(&script("ana:a@-1 ana:a@0 ana:a@2000000 bob:x@2500000"), "a", json!({"cohort_by": "entry_month"}));
    let cohorts: Vec<_> =
        answer.cohorts.iter().map(|it| (it.date.as_str(), it.steps[0].entries, it.window_closed)).collect();
    assert_eq!(cohorts, [("2024-03-01", 1, true), ("2024-04-01", 2, false)]);

    let range = |name: &str| {
        let (start, end) = TimeRange::Shorthand(name.into()).bounds(&Calendar::UTC, START + 9 * DAY + 5).unwrap();
        [start, end].map(|time| rfc3339(time.unwrap())[5..10].to_owned()).join(" ")
    };
    assert_eq!(["yesterday", "this_month", "last_month"].map(range), ["04-09 04-10", "04-01 04-11", "03-01 04-01"]);
}

#[test]
fn segments_read_later_steps_traits_and_buckets() {
    let events = [
        with("ana:a@0", json!({"price": 10, "method": "early"})),
        with("ana:b@1", json!({"price": 70, "method": "wire"})),
        with("ana:b@1", json!({"method": "card"})),
        with("ana:b@2", json!({"method": "after"})),
        with("ana:identify@-5", json!({"plan": "free"})),
        with("ana:x@900000", json!({"traits": {"plan": "pro"}})),
        with("bob:a@0", json!({"price": "9.5", "plan": "no trait"})),
        with("cy:a@0", json!({"price": "free"})),
    ];
    assert_eq!(segments(&events, json!({"field": "price", "buckets": [10.0, 50]})), "-=1,0 10..50=1,1 <10=1,0");
    assert_eq!(segments(&events, json!({"field": "price", "step": 1, "buckets": [10, 50]})), "-=2,0 >=50=1,1");
    let mixed = json!([{"field": "method", "step": 1}, {"trait": "plan"}, "price"]);
    assert_eq!(segments(&events, mixed), "-/-/9.5=1,0 -/-/free=1,0 card/pro/10=1,1");
}

#[test]
fn a_query_that_cannot_be_meant_is_refused() {
    for (request, problem) in [
        (json!({"segment_by": {"field": "x", "step": 2}}), "the last is 1"),
        (json!({"segment_by": {"field": "x", "buckets": [2, 1]}}), "must ascend"),
        (json!({"segment_by": ["x", {"field": "x", "step": 1}]}), "stands twice"),
        (json!({"segment_by": {"trait": "x", "step": 1}}), "no `step`"),
        (json!({"segment_by": "x", "baseline": "a"}), "count_by"),
        (json!({"count_by": "users", "baseline": "a"}), "needs `segment_by`"),
    ] {
        let refusal = funneld::batch::Request::Funnel(query(request)).check(&funnel("a b", json!({}))).unwrap_err();
        assert!(refusal.problem.contains(problem), "{refusal}");
    }
}

#[test]
fn variants_are_compared_with_the_baseline_and_an_uneven_split_is_warned_of() {
    let variant = |name: &'static str, users: usize, buyers: usize| {
        let entries = (0..users).map(move |n| with(&format!("{name}{n}:a@0"), json!({"variant": name})));
        entries.chain((0..buyers).map(move |n| with(&format!("{name}{n}:b@1"), json!({}))))
    };
    let events: Vec<_> = variant("old", 100, 10).chain(variant("new", 200, 30)).collect();
    let ask =
        |baseline| count(&events, "a b", json!({"count_by": "users", "segment_by": "variant", "baseline": baseline}));
    let answer = ask("old");
    assert!((answer.segments[0].steps[1].lift.as_ref().unwrap().relative.unwrap() - 0.5).abs() < 1e-9);
    assert_eq!(answer.segments[1].steps[1].lift, None);
    assert!(answer.warnings[0].contains("unlikely under an even split"), "{:?}", answer.warnings);
    assert!(ask("control").warnings[0].contains("No entry is of the baseline"));

    let scratch = Scratch::new();
    let file = scratch.write("events.ndjson", events.iter().map(|event| format!("{event}\n")).collect::<String>());
    let flags = ["--steps", "a,b", "--segment", r#"{"field":"variant"}"#, "--baseline", "old", "--first-entry-only"];
    let table = output(binary().args(["analyze", &file, "--as-of", "2024-04-02"]).args(flags));
    assert!(table.contains("+50.0%"), "{table}");
}

#[test]
fn a_steps_name_is_shown_and_leaves_the_version_alone_while_ignore_case_changes_it() {
    let with_step = |step: Value| funnel("", json!({"steps": [merged(json!({"event_type": "a"}), step)]}));
    let named = with_step(json!({"name": "Arrive"}));
    assert_eq!(named.version, funnel("a", json!({})).version);
    let answer = response(ask(&script("ana:a@0"), &named, &funneld::batch::Request::Funnel(query(json!({})))));
    assert_eq!(answer.steps[0].name.as_deref(), Some("Arrive"));

    let filter = json!({"field": "plan", "op": "eq", "value": "pro"});
    let version = |more| with_step(json!({"filters": [merged(filter.clone(), more)]})).version;
    assert_eq!(version(json!({"ignore_case": false})), version(json!({})));
    assert_ne!(version(json!({"ignore_case": true})), version(json!({})));
}

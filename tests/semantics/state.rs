//! What a partition does about edits, limits, expiry and erasure.

use std::slice::from_ref;

use funneld::live::Inexactness;
use funneld::model::Query;
use funneld::model::identity::Id;
use serde_json::{Value, json};

use crate::engines::{Live, NOW, batch_answer, event, query, steps};

const DAY: i64 = 86_400;

fn with(mut event: Value, key: &str, value: impl Into<Value>) -> Value {
    event[key] = value.into();
    event
}

#[test]
fn an_edit_that_is_reverted_does_not_revive_old_counts() {
    let (first, second) = (steps(&["a", "b"], "1h", json!({})), steps(&["a", "c"], "1h", json!({})));
    let mut live = Live::new(from_ref(&first));
    live.read(&[event("ana", "a", 0)]);
    live.checkpoint();
    live.define(&[second]);
    live.read(&[event("ana", "b", 1)]);
    live.define(from_ref(&first));
    live.read(&[event("bob", "a", 1), event("bob", "a", 2), event("bob", "b", 3)]);

    assert_eq!(live.entries(&first), [1, 1]);
    assert_eq!(live.answer(&first, &Query::default()).1.since, Some(1_712_361_601_000));
}

#[test]
fn a_segment_says_when_it_is_not_exact() {
    let funnel = steps(&["a"], "1h", json!({"segments": ["x"]}));
    let by_x = query(&json!({"segment_by": "x"}));
    let caveats = |values: Vec<Value>| {
        let mut live = Live::new(from_ref(&funnel));
        live.read(&values.iter().map(|x| with(event("ana", "a", 0), "x", x.clone())).collect::<Vec<_>>());
        live.checkpoint();
        let (response, answer) = live.answer(&funnel, &by_x);
        assert_eq!(response.steps[0].entries, values.len() as i64);
        (answer.inexact.contains(&Inexactness::Overflowed), answer.inexact.contains(&Inexactness::HasLists))
    };
    assert_eq!(caveats((0..1000).map(Value::from).collect()), (false, false));
    assert_eq!(caveats((0..1001).map(Value::from).collect()), (true, false));
    assert_eq!(caveats(vec!["long".repeat(300).into()]), (true, false));
    assert_eq!(caveats(vec![json!(["x"])]), (false, true));
}

#[test]
fn a_day_goes_whole_once_its_start_is_at_the_watermark() {
    let funnel = steps(&["a"], "1h", json!({}));
    let mut live = Live::new(from_ref(&funnel));
    live.read(&[event("ana", "a", DAY - 1), event("bob", "tick", 35 * DAY - 1)]);
    assert_eq!(live.entries(&funnel), [1]);

    live.read(&[event("bob", "tick", 35 * DAY), event("eve", "a", 0)]);
    assert_eq!((live.entries(&funnel), live.told.late), (vec![0], 1));
    assert_eq!(live.partition.totals(true).unwrap(), []);
}

/// The bytes of a new checkpoint's files, as text.
fn on_disk(live: &mut Live) -> String {
    let files =
        std::fs::read_dir(live.checkpoint()).unwrap().flat_map(|file| std::fs::read(file.unwrap().path()).unwrap());
    String::from_utf8_lossy(&files.collect::<Vec<_>>()).into_owned()
}

#[test]
fn an_erased_user_leaves_the_counts_and_every_file() {
    let options = json!({"hold_constant": ["x"], "segments": ["y"], "outcomes": true});
    let (funnel, accounts) = (
        steps(&["a", "b", "c"], "1h", options),
        steps(&["a"], "1h", json!({"funnel_id": "g", "aggregate_by": "team", "segments": ["y"]})),
    );
    let mut live = Live::new(&[funnel.clone(), accounts.clone()]);
    let visit = |user: &str, second| {
        let more = json!({"x": format!("secret of {user}"), "y": format!("street of {user}"), "team": "t", "anonymous_id": format!("phone of {user}")});
        [event("", "a", second), event(user, "b", second + 1)].map(|mut event| {
            event.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
            event
        })
    };
    live.read(&[visit("anabel", 0), visit("robert", 0)].concat());
    assert!(on_disk(&mut live).contains("street of anabel"));
    live.erase(&[Id::user("anabel"), Id::visitor("phone of anabel")]);
    assert_eq!((live.entries(&funnel), live.entries(&accounts)), (vec![1, 1, 0], vec![1]));

    live.tick(NOW, None);
    let stored = on_disk(&mut live);
    assert!(["secret of robert", "street of robert", "phone of robert"].iter().all(|text| stored.contains(text)));
    assert!(!stored.contains("anabel"));
    live.read(&visit("anabel", 5));
    assert_eq!(live.entries(&funnel), [2, 2, 0]);
}

#[test]
fn the_erasures_of_some_minutes_share_one_rewrite_of_a_large_state() {
    let mut live = Live::new(&[steps(&["a"], "1h", json!({"hold_constant": ["x"]}))]);
    live.read(&(0..3000).map(|user| with(event(&user.to_string(), "a", 0), "x", "x".repeat(1000))).collect::<Vec<_>>());
    live.checkpoint();
    let mut purged_after = |user: &str, minutes: i64| {
        live.erase(&[Id::user(user)]);
        live.tick(NOW + minutes * 60_000, None);
        live.checkpoint();
        live.partition.progress().erasures_purged
    };
    assert_eq!([purged_after("1", 0), purged_after("2", 0), purged_after("3", 1), purged_after("4", 3)], [1, 1, 1, 4]);
}

#[test]
fn expired_state_is_freed() {
    let mut live = Live::new(&[steps(&["a"], "1h", json!({"hold_constant": ["x"]}))]);
    live.read(&(0..2000).map(|user| with(event(&user.to_string(), "a", 0), "x", "x".repeat(100))).collect::<Vec<_>>());
    live.checkpoint();
    let before = live.partition.storage().bytes_on_disk();
    live.read(&[event("bob", "tick", 43 * DAY)]);
    live.checkpoint();
    let after = live.partition.storage().bytes_on_disk();
    assert!(before > 200_000 && after < before / 10, "from {before} bytes to {after}");
}

#[test]
fn a_link_holds_after_a_restart_and_past_the_retention() {
    let funnel = steps(&["a", "b"], "1h", json!({}));
    let mut live = Live::new(from_ref(&funnel));
    live.read(&[with(event("ana", "login", 0), "anonymous_id", "phone")]);
    live.read(&[event("bob", "tick", 300 * DAY)]);
    let checkpoint = live.checkpoint();
    live.restore(&checkpoint);
    live.read(&[with(event("", "a", 300 * DAY), "anonymous_id", "phone"), event("ana", "b", 300 * DAY + 1)]);
    assert_eq!(live.entries(&funnel), [1, 1]);
}

#[test]
fn of_copies_that_differ_one_stands() {
    let pro = json!([{"event_type": "a", "filters": [{"field": "plan", "op": "eq", "value": "pro"}]}]);
    let free = json!([{"event_type": "a", "filters": [{"field": "plan", "op": "eq", "value": "free"}]}]);
    let pro = steps(&[], "1h", json!({"funnel_id": "pro", "steps": pro}));
    let free = steps(&[], "1h", json!({"funnel_id": "free", "steps": free}));
    let mut live = Live::new(&[pro.clone(), free.clone()]);
    let copy = |plan: &str| with(with(event("ana", "a", 0), "event_id", "e1"), "plan", plan);
    live.read(&[copy("pro")]);
    live.read(&[copy("free")]);
    assert_eq!((live.entries(&pro), live.entries(&free)), (vec![1], vec![0]));
}

#[test]
fn days_of_23_and_25_hours_keep_each_entry_in_its_own_day() {
    let funnel = steps(&["a"], "1h", json!({"timezone": "America/New_York"}));
    let by_day = query(&json!({"cohort_by": "entry_date"}));
    for (midnight, expected) in [("2024-03-09T05:00:00Z", [24, 23, 24, 1]), ("2024-11-02T04:00:00Z", [24, 25, 24, 1])] {
        let start = midnight.parse::<jiff::Timestamp>().unwrap().as_second();
        let hourly = |hour: i64| with(event("ana", "a", 0), "timestamp", start + hour * 3600);
        let mut live = Live::new(from_ref(&funnel));
        live.read(&(0..expected.iter().sum()).map(hourly).collect::<Vec<_>>());
        let days = live.answer(&funnel, &by_day).0.cohorts;
        assert_eq!(days.iter().map(|day| day.steps[0].entries).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn percentiles_are_within_five_percent_on_both_paths() {
    let funnel = steps(&["a", "b"], "1d", json!({}));
    let conversion = |user: i64| [event(&user.to_string(), "a", 0), event(&user.to_string(), "b", user * 7)];
    let events: Vec<_> = (1..=1000).flat_map(conversion).collect();
    let mut live = Live::new(from_ref(&funnel));
    live.read(&events);
    for response in [live.answer(&funnel, &Query::default()).0, batch_answer(&funnel, &Query::default(), &events)] {
        let times = response.steps[1].time_from_previous.as_ref().unwrap();
        assert_eq!(times.mean_s, 3503.5);
        assert!((times.median_s.unwrap() / 3500.0 - 1.0).abs() <= 0.05, "{times:?}");
        assert!((times.p90_s.unwrap() / 6300.0 - 1.0).abs() <= 0.05, "{times:?}");
    }
}

//! What a partition does about edits, limits, expiry and erasure.

use std::slice::from_ref;

use funneld::model::{Query, UserKey};
use serde_json::{Value, json};

use crate::engines::{Live, event, query, steps};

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
        let (response, caveats) = live.answer(&funnel, &by_x);
        assert_eq!(response.steps[0].entries, values.len() as i64);
        (caveats.overflowed, caveats.has_lists)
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
    assert_eq!((live.entries(&funnel), live.partition.late), (vec![0], 1));
    assert_eq!(live.partition.totals(true).unwrap(), []);
}

#[test]
fn an_erased_user_leaves_the_counts_and_the_next_checkpoint() {
    let funnel = steps(&["a", "b"], "1h", json!({"hold_constant": ["x"]}));
    let mut live = Live::new(from_ref(&funnel));
    let visit =
        |user: &str, second| ["a", "b"].map(|step| with(event(user, step, second), "x", format!("secret of {user}")));
    live.read(&[visit("ana", 0), visit("bob", 0)].concat());
    live.checkpoint();
    live.partition.erase(&mut live.arrivals, UserKey::new("default", "ana"), i64::MAX).unwrap();
    assert_eq!(live.entries(&funnel), [1, 1]);

    let files =
        std::fs::read_dir(live.checkpoint()).unwrap().flat_map(|file| std::fs::read(file.unwrap().path()).unwrap());
    let stored = String::from_utf8_lossy(&files.collect::<Vec<_>>()).into_owned();
    assert!(stored.contains("secret of bob") && !stored.contains("secret of ana"));
    live.read(&visit("ana", 5));
    assert_eq!(live.entries(&funnel), [2, 2]);
}

#[test]
fn anonymous_events_and_links_are_remembered_across_a_restart() {
    let funnel = steps(&["a"], "1h", json!({}));
    let mut live = Live::new(from_ref(&funnel));
    live.read(&[
        with(event("", "a", 0), "anonymous_id", "phone"),
        with(event("ana", "login", 1), "anonymous_id", "phone"),
    ]);
    let checkpoint = live.checkpoint();
    live.restore(&checkpoint);
    let caveats = live.answer(&funnel, &Query::default()).1;
    assert!(caveats.anonymous && caveats.linked);
}

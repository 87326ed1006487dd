//! Outcome events, and their corrections.

use funneld::live::Verdict::{self, Converted, Dropped, Retracted};
use funneld::model::identity::Id;
use serde_json::json;

use crate::engines::{Live, NOW, event, steps};

fn cart_funnel() -> Live {
    Live::new(&[steps(&["cart", "buy"], "1h", json!({"outcomes": true, "exclusions": [{"event_type": "empty"}]}))])
}

/// Reads one event, and lets windows pass by the partition's clock.
fn then(live: &mut Live, user: &str, event_type: &str, second: i64) -> Vec<(Verdict, bool)> {
    live.read(&[event(user, event_type, second)]);
    live.tick(NOW, live.partition.progress().clock());
    let outcomes = std::mem::take(&mut live.told.outcomes);
    assert!(outcomes.iter().all(|outcome| outcome.user_id == "ana" && outcome.entered_at == "2024-04-06T00:00:00Z"));
    outcomes.iter().map(|outcome| (outcome.outcome, outcome.correction)).collect()
}

#[test]
fn a_conversion_is_sent_once_and_never_dropped() {
    let live = &mut cart_funnel();
    assert_eq!(then(live, "ana", "cart", 0), []);
    live.checkpoint();
    assert_eq!(then(live, "ana", "buy", 60), [(Converted, false)]);
    assert_eq!(then(live, "ana", "buy", 70), []);
    assert_eq!(then(live, "bob", "tick", 9000), []);
}

#[test]
fn a_window_passes_after_a_restart_and_a_late_purchase_corrects_it() {
    let live = &mut cart_funnel();
    then(live, "ana", "cart", 0);
    let checkpoint = live.checkpoint();
    live.restore(&checkpoint);
    assert_eq!(then(live, "bob", "tick", 3600), []);
    assert_eq!(then(live, "bob", "tick", 3601), [(Dropped, false)]);
    assert_eq!(then(live, "bob", "tick", 3602), []);
    assert_eq!(then(live, "ana", "buy", 60), [(Converted, true)]);
}

#[test]
fn a_late_breaker_retracts_a_conversion_under_the_same_id() {
    let live = &mut cart_funnel();
    live.read(&[event("ana", "cart", 0), event("ana", "buy", 60)]);
    live.read(&[event("ana", "empty", 30)]);
    let [sent, correction] = &std::mem::take(&mut live.told.outcomes)[..] else { panic!("two outcomes were expected") };
    assert_eq!((sent.outcome, correction.outcome, &sent.outcome_id), (Converted, Retracted, &correction.outcome_id));
    assert_eq!(then(live, "bob", "tick", 9000), [(Dropped, false)]);
}

#[test]
fn one_who_converted_while_outcomes_were_off_is_not_dropped_once_they_are_back() {
    let funnel = |outcomes| [steps(&["cart", "buy"], "1h", json!({"outcomes": outcomes}))];
    let live = &mut Live::new(&funnel(true));
    then(live, "ana", "cart", 0);
    live.define(&funnel(false));
    assert_eq!(then(live, "ana", "buy", 60), []);
    live.define(&funnel(true));
    assert_eq!(then(live, "bob", "tick", 9000), []);
}

fn on_phone(user: &str, event_type: &str, second: i64) -> serde_json::Value {
    let mut event = event(user, event_type, second);
    event["anonymous_id"] = "phone".into();
    event
}

fn verdicts(live: &Live) -> Vec<(&str, Verdict)> {
    live.told.outcomes.iter().map(|outcome| (outcome.user_id.as_str(), outcome.outcome)).collect()
}

#[test]
fn a_visitor_who_signs_in_and_buys_is_not_dropped() {
    let live = &mut cart_funnel();
    live.read(&[on_phone("", "cart", 0)]);
    live.read(&[on_phone("ana", "login", 30)]);
    live.read(&[event("ana", "buy", 60)]);
    live.tick(NOW, Some(NOW));
    assert_eq!(verdicts(live), [("ana", Converted)]);
}

#[test]
fn a_link_that_comes_after_the_window_corrects_the_drop() {
    let live = &mut cart_funnel();
    live.read(&[on_phone("", "cart", 0), event("ana", "buy", 60)]);
    live.tick(NOW, Some(NOW));
    live.read(&[on_phone("ana", "login", 9000)]);
    assert_eq!(verdicts(live), [("phone", Dropped), ("phone", Retracted), ("ana", Converted)]);
}

#[test]
fn nothing_more_is_said_of_an_erased_user() {
    let live = &mut cart_funnel();
    live.read(&[on_phone("", "cart", 0), on_phone("ana", "buy", 60), event("ana", "cart", 90)]);
    live.erase(&[Id::user("ana"), Id::visitor("phone")]);
    live.tick(NOW, Some(NOW));
    assert_eq!(verdicts(live), [("ana", Converted)]);
}

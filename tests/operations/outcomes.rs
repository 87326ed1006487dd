use serde_json::{Value, json};

use crate::shop;
use crate::support::{Funneld, Kafka, Received, Topic, eventually};

/// A funneld with two funnels, of which one asks for outcomes.
struct Pipeline {
    events: Topic,
    outcomes: Topic,
    funneld: Funneld,
    records: u64,
}

impl Pipeline {
    fn start(partitions: i32, checkpoint_interval: &str) -> Self {
        let (events, outcomes) = (Kafka::shared().topic(partitions), Kafka::shared().topic(1));
        let [mut asking, mut silent] = [shop::funnel(), shop::funnel()];
        (asking["outcomes"], silent["funnel_id"]) = (true.into(), "silent".into());
        let launch = Funneld::run().topic(&events).funnels(&json!([asking, silent]));
        let launch = launch.config(&format!("kafka.outcomes_topic = {:?}", outcomes.name));
        let funneld = launch.args(["--checkpoint-interval", checkpoint_interval, "--instance-id", "only"]).start();
        Self { events, outcomes, funneld, records: 0 }
    }

    fn send(&mut self, user: &str, event_type: &str, time: &str) {
        self.send_to(0, shop::event(user, event_type, time));
    }

    fn send_to(&mut self, partition: i32, event: Value) {
        self.events.send_record(self.events.record().partition(partition).payload(event.to_string().as_bytes()));
        self.records += 1;
        self.funneld.wait_until_read(self.records);
    }

    /// All outcomes, once there are at least this many.
    fn outcomes(&self, count: usize) -> Vec<Value> {
        let all = || Vec::from_iter(self.outcomes.read().iter().map(Received::json));
        eventually(&format!("{count} outcomes"), || Some(all()).filter(|all| all.len() >= count))
    }

    /// Checks all outcomes so far. A checkpoint commits only once its outcomes are in Kafka.
    #[track_caller]
    fn expect(&self, expected: &[&str]) -> Vec<Value> {
        self.funneld.wait_until_stored(self.records);
        let outcomes = self.outcomes(expected.len());
        assert_eq!(Vec::from_iter(outcomes.iter().map(summary)), expected);
        outcomes
    }
}

fn summary(outcome: &Value) -> String {
    let words = ["funnel_id", "user_id", "outcome"].map(|key| outcome[key].as_str().unwrap()).join(" ");
    if outcome["correction"] == true { format!("{words} after all") } else { words }
}

#[test]
fn a_conversion_and_a_passed_window_are_sent_and_a_late_event_corrects() {
    let mut pipeline = Pipeline::start(1, "200ms");
    pipeline.send("ana", "cart", "10:00");
    pipeline.send("bob", "cart", "10:00");
    pipeline.send("ana", "purchase", "10:05");
    // The window's last instant is still inside it.
    pipeline.send("eve", "view", "11:00");
    pipeline.expect(&["checkout ana converted"]);

    pipeline.send("eve", "view", "11:01");
    pipeline.expect(&["checkout ana converted", "checkout bob dropped"]);

    pipeline.send("bob", "purchase", "10:30");
    let sent = pipeline.expect(&["checkout ana converted", "checkout bob dropped", "checkout bob converted after all"]);
    assert_ne!(sent[0]["outcome_id"], sent[1]["outcome_id"]);
    assert_eq!(sent[1]["outcome_id"], sent[2]["outcome_id"]);
    assert_eq!([&sent[1]["step_index"], &sent[2]["step_index"]], [0, 1]);
}

#[test]
fn a_pending_window_outlives_a_restart() {
    let mut pipeline = Pipeline::start(1, "200ms");
    pipeline.send("bob", "cart", "10:00");
    pipeline.expect(&[]);
    pipeline.funneld.restart();
    pipeline.send("eve", "view", "12:00");
    pipeline.expect(&["checkout bob dropped"]);
}

#[test]
fn a_window_passes_on_a_partition_that_has_fallen_silent() {
    let mut pipeline = Pipeline::start(2, "200ms");
    pipeline.send_to(0, shop::event("bob", "cart", "10:00"));
    pipeline.send_to(1, shop::event("eve", "view", "12:00"));
    pipeline.expect(&["checkout bob dropped"]);
}

#[test]
fn a_replay_sends_the_same_outcome_under_the_same_id() {
    let mut pipeline = Pipeline::start(1, "1h");
    pipeline.funneld.wait_until_read(0);
    pipeline.send("ana", "cart", "10:00");
    pipeline.send("ana", "purchase", "10:05");
    let first = pipeline.outcomes(1).remove(0);
    pipeline.funneld.restart();
    assert_eq!(pipeline.outcomes(2), [first.clone(), first]);
}

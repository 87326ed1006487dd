//! Funnels that are saved after their events were read.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::rig::{Rig, wait_for_owners};
use crate::support::{Kafka, wait_until_equal};
use crate::traffic::{HOUR, START, STEPS, by_day, day, funnel};

const EDITED: [&str; 2] = ["cart", "buy"];

fn complete_from(rig: &Rig) -> Option<String> {
    rig.redis.call(&["GET", "funnel:default:shop:complete_from"])
}

#[test]
fn an_edit_and_its_undoing_are_whole_on_a_topic_with_no_key() {
    let mut rig = Rig::new(4);
    // The backfill must not wait for a checkpoint to fall due.
    let pods = [(); 2].map(|()| rig.pod().args(["--checkpoint-interval", "1h"]).start());
    wait_for_owners(&pods.each_ref());
    for (index, event) in (0..).zip(rig.traffic.more(1000)) {
        rig.topic.send_record(rig.topic.record().partition(index % 4).payload(event.to_string().as_bytes()));
    }
    rig.topic.flush();
    rig.assert_live(&pods[0]);
    let first_live_day = complete_from(&rig);

    for steps in [&EDITED[..], &STEPS] {
        rig.define(&funnel(steps));
        rig.produce(200);
        rig.wait_until_all_paths_agree(&pods[1], "shop", steps, START);
        wait_until_equal(&first_live_day, || complete_from(&rig));
        wait_until_equal(&json!([]), || pods[0].query(&by_day("realtime"))["warnings"].clone());
    }
}

#[test]
fn without_stored_events_an_edit_says_from_when_it_is_whole() {
    let mut rig = Rig::new(2);
    let pod = rig.pod().args(["--no-history"]).start();
    rig.produce(500);
    rig.assert_live(&pod);

    rig.define(&funnel(&EDITED));
    let later = START + 72 * HOUR;
    wait_until_equal(&Some(day(later)), || complete_from(&rig));
    rig.topic.produce(&rig.traffic.more_from(later, 500));
    pod.wait_until_read(1000);

    assert_eq!(rig.redis.counts(), rig.traffic.recount(&EDITED, later));
    assert!(pod.query(&by_day("realtime"))["warnings"].to_string().contains("complete for entries after"));
}

#[test]
fn a_backfill_sends_outcomes_only_for_windows_that_were_open() {
    let mut rig = Rig::new(4);
    rig.define(&funnel(&["view", "view"]));
    let outcomes = Kafka::shared().topic(1);
    let pod = rig.pod().config(&format!("kafka.outcomes_topic = {:?}", outcomes.name)).start();
    let now = START + 48 * HOUR;
    let before = [
        (1, "cart", START),
        (2, "cart", START),
        (2, "buy", START + 1),
        (3, "cart", now - HOUR),
        (4, "cart", now - HOUR),
        (5, "cart", now - HOUR),
        (5, "buy", now),
    ];
    // The other partitions have no clock of their own, and get these only by the backfill.
    for (user, kind, time) in before {
        let event = rig.traffic.add(user, kind, time).to_string();
        rig.topic.send_record(rig.topic.record().partition(0).payload(event.as_bytes()));
    }
    rig.topic.flush();
    pod.wait_until_read(rig.traffic.sent());

    let mut definition = funnel(&EDITED);
    definition["outcomes"] = true.into();
    rig.define(&definition);
    wait_until_equal(&rig.traffic.recount(&EDITED, START), || rig.redis.counts());
    rig.topic.produce(&[rig.traffic.add(4, "buy", now + 1), rig.traffic.add(6, "view", now + 24 * HOUR)]);

    let expected = [("u3", "dropped"), ("u4", "converted"), ("u5", "converted")];
    let said = |outcome: Value| format!("{} {}", outcome["user_id"], outcome["outcome"]);
    wait_until_equal(&BTreeSet::from(expected.map(|(user, outcome)| format!("{user:?} {outcome:?}"))), || {
        outcomes.read().into_iter().map(|record| said(record.json())).collect()
    });
}

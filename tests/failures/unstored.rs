//! Batch answers while some partitions hold records that no checkpoint has stored.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

use crate::rig::{Rig, wait_for_owners};
use crate::support::{Funneld, wait_for};
use crate::traffic::{HOUR, START, as_keys, by_day};

/// A day that an answer calls closed must be whole.
#[track_caller]
fn assert_closed_days_are_whole(answer: &Value, recount: &BTreeMap<String, u64>) {
    for cohort in answer["cohorts"].as_array().unwrap().iter().filter(|cohort| cohort["window_closed"] == true) {
        let day = cohort["date"].as_str().unwrap().replace('-', "");
        let of_day = |counts: &BTreeMap<String, u64>| -> BTreeMap<String, u64> {
            counts.clone().into_iter().filter(|(key, _)| key.contains(&day)).collect()
        };
        assert_eq!(of_day(&as_keys(answer)), of_day(recount), "as of {}", answer["as_of"]);
    }
}

fn has_warning(answer: &Value) -> bool {
    !answer["warnings"].as_array().unwrap().is_empty()
}

/// Two pods with a partition each, of which the second takes no checkpoint.
fn one_pod_stuck(rig: &Rig) -> [Funneld; 2] {
    let pods = [rig.pod().start(), rig.pod().args(["--checkpoint-interval", "1000h"]).start()];
    wait_for_owners(&pods.each_ref());
    pods
}

#[test]
fn a_first_start_warns_until_every_partition_is_stored() {
    let mut rig = Rig::new(4);
    rig.produce(1000);
    let recount = rig.traffic.counts();
    // The partitions' checkpoints are spread over the interval.
    let pod = rig.pod().args(["--checkpoint-interval", "8s"]).start();
    wait_for("a whole answer with no warning", || {
        let reply = pod.post("/v1/funnels/query", &by_day("batch"));
        if reply.status != 200 {
            return false;
        }
        assert_closed_days_are_whole(&reply.json, &recount);
        assert!(
            has_warning(&reply.json) || as_keys(&reply.json) == recount,
            "a part as the whole: {}",
            reply.json["steps"]
        );
        !has_warning(&reply.json)
    });
}

#[test]
fn a_pod_that_has_stored_nothing_gives_a_warning_and_closes_no_day() {
    let mut rig = Rig::new(2);
    let pods = one_pod_stuck(&rig);
    rig.produce(1000);
    pods[0].wait_until_read(1000);
    wait_for("one partition was stored", || pods[0].status()["records_stored"] != 0);
    for pod in &pods {
        let answer = pod.query(&by_day("batch"));
        assert!(has_warning(&answer));
        assert_closed_days_are_whole(&answer, &rig.traffic.counts());
    }
}

#[test]
fn a_pod_that_stops_storing_holds_as_of_back_to_its_last_checkpoint() {
    let mut rig = Rig::new(2);
    rig.produce(500);
    let mut earlier = rig.pod().start();
    earlier.wait_until_stored(500);
    assert!(earlier.process.stop().success());

    let [healthy, mut stuck] = one_pod_stuck(&rig);
    rig.topic.produce(&rig.traffic.more_from(START + 96 * HOUR, 500));
    healthy.wait_until_read(1000);
    wait_for("one partition was stored", || healthy.status()["records_stored"] != 500);
    for pod in [&healthy, &stuck] {
        let answer = pod.query(&by_day("batch"));
        let as_of: Timestamp = answer["as_of"].as_str().unwrap().parse().unwrap();
        assert!((START..=START + 72 * HOUR).contains(&as_of.as_second()), "as of {as_of}");
        assert_closed_days_are_whole(&answer, &rig.traffic.counts());
    }

    stuck.process.kill();
    wait_for("a whole answer with no warning", || {
        let answer = healthy.query(&by_day("batch"));
        !has_warning(&answer) && as_keys(&answer) == rig.traffic.counts()
    });
}

//! Several processes that share a topic.

use std::{collections::BTreeMap, thread::sleep, time::Duration};

use crate::rig::{Rig, wait_for_owners, while_repeating};
use crate::support::wait_for;
use crate::traffic::{as_keys, by_day};

#[track_caller]
fn assert_none_fell(before: &mut BTreeMap<String, u64>, now: BTreeMap<String, u64>, place: &str) {
    for (key, count) in &*before {
        assert!(now.get(key) >= Some(count), "{key} fell from {count} to {:?} in {place}", now.get(key));
    }
    *before = now;
}

#[test]
fn no_count_falls_while_pods_go_from_one_to_three_to_two() {
    let mut rig = Rig::new(6);
    // Checkpoints are rare, so that a new owner has much to replay.
    let [first, second, third] = [(); 3].map(|()| rig.pod().args(["--checkpoint-interval", "1h"]));
    let first = first.start();
    let Rig { topic, redis, traffic, .. } = &mut rig;
    let mut in_redis = BTreeMap::new();
    let mut in_answers = BTreeMap::new();
    let send_some = || topic.produce(&traffic.more(10));
    let watch_redis = || assert_none_fell(&mut in_redis, redis.counts(), "Redis");
    let watch_answers = || {
        let reply = first.post("/v1/funnels/query", &by_day("realtime"));
        if reply.json["warnings"].as_array().is_some_and(Vec::is_empty) {
            assert_none_fell(&mut in_answers, as_keys(&reply.json), "an answer");
        }
    };
    let scale = || {
        wait_for_owners(&[&first]);
        wait_for("Redis showed counts", || !redis.counts().is_empty());
        let (second, mut third) = (second.start(), third.start());
        wait_for_owners(&[&first, &second, &third]);
        sleep(Duration::from_secs(1));
        third.process.kill();
        wait_for_owners(&[&first, &second]);
        sleep(Duration::from_secs(1));
        second
    };
    let mut second =
        while_repeating(send_some, || while_repeating(watch_redis, || while_repeating(watch_answers, scale)));
    assert!(!in_answers.is_empty());
    rig.assert_live(&second);
    assert!(second.process.stop().success());
    wait_for_owners(&[&first]);
    rig.assert_live(&first);
}

#[test]
fn a_frozen_owner_that_wakes_is_fenced() {
    let mut rig = Rig::new(2);
    let (frozen, other) = (rig.pod().start(), rig.pod().start());
    rig.produce(500);
    wait_for_owners(&[&frozen, &other]);
    rig.assert_live(&frozen);

    frozen.process.freeze();
    rig.produce(500);
    wait_for_owners(&[&other]);
    rig.assert_live(&other);
    let mut shown = rig.redis.counts();
    frozen.process.thaw();
    frozen.process.wait_for("it was fenced", || {
        assert_none_fell(&mut shown, rig.redis.counts(), "Redis");
        frozen.metrics().sum("funneld_store_fenced_total") > 0.0
    });
    rig.produce(500);
    wait_for_owners(&[&frozen, &other]);
    rig.assert_exact(&frozen);
}

#[test]
fn a_partition_moves_from_a_to_b_and_back_to_the_stale_disk_of_a() {
    let mut rig = Rig::new(1);
    let mut a = rig.pod().start();
    rig.produce(500);
    rig.assert_live(&a);
    let mut b = rig.pod().start();
    a.process.kill();
    rig.produce(500);
    wait_for_owners(&[&b]);
    b.wait_until_stored(1000);

    a.restart();
    rig.produce(500);
    assert!(b.process.stop().success());
    wait_for_owners(&[&a]);
    rig.assert_exact(&a);
}

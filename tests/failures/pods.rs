//! Several processes that share a topic.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::{self, sleep},
    time::Duration,
};

use crate::rig::Rig;
use crate::support::{Funneld, wait_for};
use crate::traffic::{as_keys, by_day};

/// Waits until all partitions are counted, by exactly these pods.
#[track_caller]
fn wait_for_owners(pods: &[&Funneld]) {
    let expected: BTreeSet<_> = pods.iter().map(|pod| Some(format!("127.0.0.1:{}", pod.port))).collect();
    pods[0].process.wait_for("the partitions had moved", || {
        let status = pods[0].status();
        let partitions = status["partitions"].as_array().into_iter().flatten();
        let owners = partitions.map(|it| it["owner"].as_str().filter(|_| it["behind"] == false).map(String::from));
        owners.collect::<BTreeSet<_>>() == expected
    });
}

#[track_caller]
fn assert_none_fell(before: &mut BTreeMap<String, u64>, now: BTreeMap<String, u64>, place: &str) {
    for (key, count) in &*before {
        assert!(now.get(key) >= Some(count), "{key} fell from {count} to {:?} in {place}", now.get(key));
    }
    *before = now;
}

/// Ends the load when the test ends, also by a panic.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn no_count_falls_while_pods_go_from_one_to_three_to_two() {
    let mut rig = Rig::new(6);
    // Checkpoints are rare, so that a new owner has much to replay.
    let [first, second, third] = [(); 3].map(|()| rig.pod().args(["--checkpoint-interval", "1h"]));
    let (first, stopped) = (first.start(), AtomicBool::new(false));
    let Rig { topic, redis, traffic, .. } = &mut rig;
    let mut second = thread::scope(|threads| {
        let _stop = Stop(&stopped);
        let repeat = |mut step: Box<dyn FnMut() + Send + '_>| {
            while !stopped.load(Relaxed) {
                step();
                sleep(Duration::from_millis(25));
            }
        };
        let (mut in_redis, mut in_answers) = Default::default();
        let (redis, first) = (&*redis, &first);
        threads.spawn(move || repeat(Box::new(|| topic.produce(&traffic.more(10)))));
        threads.spawn(move || repeat(Box::new(|| assert_none_fell(&mut in_redis, redis.counts(), "Redis"))));
        threads.spawn(move || {
            repeat(Box::new(|| {
                let reply = first.post("/v1/funnels/query", &by_day("realtime"));
                if reply.json["warnings"].as_array().is_some_and(Vec::is_empty) {
                    assert_none_fell(&mut in_answers, as_keys(&reply.json), "an answer");
                }
            }));
            assert!(!in_answers.is_empty());
        });

        wait_for_owners(&[first]);
        wait_for("Redis showed counts", || !redis.counts().is_empty());
        let (second, mut third) = (second.start(), third.start());
        wait_for_owners(&[first, &second, &third]);
        sleep(Duration::from_secs(1));
        third.process.kill();
        wait_for_owners(&[first, &second]);
        sleep(Duration::from_secs(1));
        second
    });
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

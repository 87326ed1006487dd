use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use crate::shop;
use crate::support::{Funneld, Kafka, PATIENCE, Redis, Reply, Scratch, wait_for};

const USERS_PER_ROUND: u64 = 20;

/// As Kubernetes does it: SIGTERM to one pod, a new one under its name, and the next once that is ready.
#[test]
fn three_processes_restart_under_load_and_count_exactly() {
    let (topic, redis, shared) = (Kafka::shared().topic(6), Redis::start(), Scratch::new());
    let mut pods = [0, 1, 2].map(|index| {
        let launch = Funneld::run().topic(&topic).redis(&redis).funnels(&shop::funnel());
        launch.args(["--store", &shared.path("store"), "--instance-id", &format!("pod-{index}")]).start()
    });
    wait_for("each pod to own two partitions", || {
        pods.iter().all(|pod| pod.metrics().values("funneld_lag_records").len() == 2)
    });
    pods[0].wait_until_read(0);

    let requests =
        pods.each_ref().map(|pod| pod.request(reqwest::Method::POST, "/v1/funnels/query").json(&shop::query()));
    let sent = AtomicU64::new(0);
    let longest_gap = thread::scope(|scope| {
        let rollout = scope.spawn(|| {
            for pod in &mut pods {
                let enough = sent.load(Ordering::Relaxed) + 10 * USERS_PER_ROUND;
                wait_for("more traffic", || sent.load(Ordering::Relaxed) >= enough);
                assert!(pod.process.stop().success());
                pod.restart();
                pod.process.wait_for("it was ready", || pod.probe("/readyz").status == 200);
            }
        });
        let (mut answered_at, mut longest_gap, mut highest) = (Instant::now(), Duration::ZERO, [0, 0]);
        loop {
            let users = sent.fetch_add(USERS_PER_ROUND, Ordering::Relaxed);
            topic.produce(&shop::visits(users..users + USERS_PER_ROUND));
            let mut replies = requests.iter().map(|request| Reply::to(request.try_clone().unwrap()));
            if let Some(Reply { json: answer, .. }) = replies.find(|reply| reply.status == 200) {
                longest_gap = longest_gap.max(std::mem::replace(&mut answered_at, Instant::now()).elapsed());
                if answer["warnings"][0].is_null() {
                    let entries = shop::entries(&answer);
                    assert!(entries[0] >= highest[0] && entries[1] >= highest[1], "{highest:?} fell to {entries:?}");
                    highest = entries;
                }
                if rollout.is_finished() {
                    break longest_gap;
                }
            }
            assert!(answered_at.elapsed() < PATIENCE, "no pod answers");
            sleep(Duration::from_millis(20));
        }
    });
    println!("the longest gap between answers was {longest_gap:.2?}");

    let users = sent.into_inner();
    for pod in &pods {
        pod.wait_until_read(users * 3 / 2);
        assert_eq!(shop::entries(&pod.query(&shop::query())), [users, users / 2]);
    }
    assert_eq!(shop::entries_in(&redis), [users, users / 2]);
}

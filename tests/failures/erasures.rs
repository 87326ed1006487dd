//! Erasures while events keep arriving. Every path must lose the same events: those sent before the request.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::Method;
use serde_json::{Value, json};

use crate::rig::{Rig, while_repeating};
use crate::support::{Funneld, Reply, eventually, wait_for};
use crate::traffic::{HOUR, START, STEPS, USERS, funnel};

/// A request that a restart has cut off is made again, which is harmless while the user sends nothing.
fn erase(pod: &Funneld, user: u32) {
    let request = json!({"user_id": format!("u{user}")});
    wait_for("the erasure was accepted", || pod.post("/v1/tenants/default/erasures", &request).status == 202);
}

#[test]
fn on_a_busy_partition_an_erasure_goes_by_what_was_sent_and_not_by_its_clock() {
    let mut rig = Rig::new(1);
    let pod = rig.pod().start();
    let now = jiff::Timestamp::now().as_second();
    let traffic = Mutex::new(&mut rig.traffic);
    let send = |user, time| {
        let visit = Vec::from_iter((time..).zip(STEPS).map(|(time, step)| traffic.lock().add(user, step, time)));
        rig.topic.produce(&visit);
    };
    let keep_busy = || {
        let noise = Vec::from_iter((0..20).map(|_| traffic.lock().add(1000, "noise", now)));
        rig.topic.produce(&noise);
    };
    while_repeating(keep_busy, || {
        for user in 0..10 {
            // This user's clock runs five minutes fast.
            send(user, now + 300);
            erase(&pod, user);
            traffic.lock().erase(user);
        }
        for user in 10..20 {
            send(user, now - 600);
            erase(&pod, user);
            traffic.lock().erase(user);
            send(user, now - 300);
        }
    });
    rig.wait_until_all_paths_agree(&pod, "shop", &STEPS, START);
}

#[test]
fn erasures_edits_and_restarts_under_traffic_leave_every_path_exact() {
    const ROUNDS: i64 = 4;
    const VERSIONS: [&[&str]; 3] = [&["cart", "buy"], &["view", "buy"], &["buy", "view", "cart"]];
    let mut rng = fastrand::Rng::with_seed(13);
    let mut rig = Rig::new(3);
    let mut pods = ["a", "b"].map(|name| rig.pod().args(["--instance-id", name]).start());
    let mut steps = VERSIONS[0];
    assert_eq!(pods[0].post("/v1/tenants/default/funnels", &edited(steps)).status, 201);

    // Each round has three days of its own, and a third of its events are late ones for the round before.
    let round_start = |round: i64| START + round.max(0) * 72 * HOUR;
    let round = AtomicI64::new(0);
    let traffic = Mutex::new(&mut rig.traffic);
    let send_some = || {
        let mut traffic = traffic.lock();
        let round = round.load(Relaxed);
        rig.topic.produce(
            &[traffic.more_from(round_start(round), 2), traffic.more_from(round_start(round - 1), 1)].concat(),
        );
    };
    while_repeating(send_some, || {
        for this_round in 0..ROUNDS {
            round.store(this_round, Relaxed);
            let mut actions = ["erase", "erase", "erase", "edit", "restart", "lose a disk"];
            rng.shuffle(&mut actions);
            for action in actions {
                std::thread::sleep(Duration::from_millis(rng.u64(..600)));
                let pod = &mut pods[rng.usize(..2)];
                match action {
                    "erase" => {
                        // An event that races the request may fall on either side of it, so this user sends none.
                        let user = rng.u32(..USERS);
                        traffic.lock().silent_user = Some(user);
                        erase(pod, user);
                        let mut traffic = traffic.lock();
                        traffic.erase(user);
                        traffic.silent_user = None;
                        rig.topic.produce([&traffic.add(user, "view", round_start(this_round))]);
                    }
                    "edit" if this_round < ROUNDS - 1 => {
                        steps = VERSIONS[(this_round as usize + 1) % VERSIONS.len()];
                        edit(pod, steps);
                    }
                    "lose a disk" => {
                        pod.process.kill();
                        std::fs::remove_dir_all(pod.state_dir()).unwrap();
                        pod.restart();
                    }
                    _ => pod.restart(),
                }
            }
        }
    });
    rig.wait_until_all_paths_agree(&pods[0], "shop", &STEPS, START);
    rig.wait_until_all_paths_agree(&pods[1], "edited", steps, START);
}

fn edited(steps: &[&str]) -> Value {
    let mut edited = funnel(steps);
    edited["funnel_id"] = "edited".into();
    edited
}

/// Returns once every partition counts the new version.
fn edit(pod: &Funneld, steps: &[&str]) {
    let put = || pod.request(Method::PUT, "/v1/tenants/default/funnels/edited").header("If-Match", "*");
    let saved = eventually("the edit", || Some(Reply::to(put().json(&edited(steps)))).filter(|it| it.status == 200));
    let request = json!({"funnel_id": "edited", "source": "realtime"});
    wait_for("the edit was live", || {
        pod.post("/v1/funnels/query", &request).json["funnel_version"] == saved.json["version"]
    });
}

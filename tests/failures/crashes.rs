//! One process that dies, and comes back.

use std::{fs, os::unix::process::ExitStatusExt, thread::sleep, time::Duration};

use crate::rig::Rig;
use crate::support::{PATIENCE, S3, wait_until_equal};
use crate::traffic::{START, funnel};

#[test]
#[cfg_attr(not(debug_assertions), ignore = "a release build has no failpoints")]
fn kill_9_at_each_durability_boundary() {
    let mut rig = Rig::new(2);
    let failpoint = rig.scratch.write("failpoint", "");
    let mut pod = rig.static_pod().envs([("FUNNELD_FAILPOINT_FILE", &failpoint)]).start();
    let running =
        ["announced", "publishing", "checkpoint-cut", "state-uploaded", "events-uploaded", "committed", "cleaning"];
    for boundary in running.into_iter().chain(["fenced", "restored"]) {
        rig.produce(100);
        rig.assert_live(&pod);
        rig.produce(100);
        fs::write(&failpoint, boundary).unwrap();
        if !running.contains(&boundary) {
            pod.process.start();
        }
        assert_eq!(pod.process.wait_for_exit(PATIENCE).signal(), Some(9), "{boundary}");
        fs::write(&failpoint, "").unwrap();
        pod.restart();
    }
    rig.assert_exact(&pod);
}

#[test]
fn kill_9_at_random_moments() {
    let (mut rig, mut rng) = (Rig::new(4), fastrand::Rng::with_seed(1));
    let mut pod = rig.static_pod().start();
    for _ in 0..6 {
        rig.produce(500);
        sleep(Duration::from_millis(rng.u64(..1200)));
        pod.restart();
    }
    rig.assert_exact(&pod);
}

#[test]
fn a_lost_disk_is_restored_from_s3() {
    let (mut rig, s3) = (Rig { store: S3::URL.into(), ..Rig::new(2) }, S3::start());
    let mut pod = rig.static_pod().envs(s3.environment()).start();
    rig.produce(1000);
    pod.wait_until_stored(1000);
    pod.restart();
    rig.assert_live(&pod);
    let with_disk = pod.metrics().sum("funneld_store_restored_bytes_total");

    pod.process.kill();
    fs::remove_dir_all(pod.state_dir()).unwrap();
    rig.produce(100);
    pod.restart();
    rig.assert_exact(&pod);
    assert_eq!(pod.metrics().sum("funneld_records_total"), 100.0, "only what the checkpoints lacked is read");
    assert!(pod.metrics().sum("funneld_store_restored_bytes_total") > with_disk, "the disk serves as a cache");
}

#[test]
fn a_definition_changed_just_before_a_crash() {
    let mut rig = Rig::new(2);
    let mut pod = rig.static_pod().args(["--checkpoint-interval", "1h"]).start();
    rig.produce(500);
    rig.assert_live(&pod);
    assert!(pod.process.stop().success());
    pod.restart();
    rig.produce(500);
    rig.assert_live(&pod);

    // Redis shows the new version whole, and no checkpoint has its backfill.
    let edited = ["cart", "buy"];
    rig.define(&funnel(&edited));
    wait_until_equal(&rig.traffic.recount(&edited, START), || rig.redis.counts());
    pod.restart();
    rig.produce(500);
    pod.wait_until_read(1500);
    assert_eq!(rig.redis.counts(), rig.traffic.recount(&edited, START));
}

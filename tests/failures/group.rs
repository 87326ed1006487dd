//! What can happen to the consumer group.

use crate::rig::{Rig, assert_refused, wait_for_owners};
use crate::support::{Kafka, PATIENCE};

#[test]
fn a_coordinator_outage_longer_than_the_session_ends_no_pod() {
    let mut kafka = Kafka::start();
    let mut rig = Rig::on(kafka.topic(2));
    // Long enough for the broker to be back while commits still wait for it.
    let pod = rig.static_pod().args(["-Xsession.timeout.ms=20000"]).start();
    rig.produce(200);
    pod.wait_until_stored(200);

    kafka.process.kill();
    pod.process.wait_for_log("released");
    kafka.restart();
    rig.produce(200);
    rig.assert_exact(&pod);
}

#[test]
fn a_pod_whose_instance_id_is_taken_ends() {
    let mut rig = Rig::new(2);
    let mut first = rig.static_pod().start();
    rig.produce(200);
    first.wait_until_stored(200);

    let second = rig.static_pod().start();
    assert_refused(&mut first, &["shut this process out of the consumer group"]);
    rig.produce(200);
    rig.assert_exact(&second);
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "a release build has no failpoints")]
fn a_partition_is_not_left_unowned_by_a_pod_that_dies_while_giving_it_up() {
    let mut rig = Rig::new(2);
    let failpoint = rig.scratch.write("failpoint", "");
    let launch = rig.static_pod().args(["--checkpoint-interval", "1000h", "-Xsession.timeout.ms=60000"]);
    let mut first = launch.envs([("FUNNELD_FAILPOINT_FILE", &failpoint)]).start();
    rig.produce(200);
    first.wait_until_read(200);

    // Its next checkpoint is the last one of the partition that it gives up.
    std::fs::write(&failpoint, "checkpoint-cut").unwrap();
    let second = rig.pod().start();
    first.process.wait_for_exit(PATIENCE);
    std::fs::write(&failpoint, "").unwrap();
    first.restart();
    wait_for_owners(&[&first, &second]);
    rig.assert_live(&first);
}

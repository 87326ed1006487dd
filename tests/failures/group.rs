//! What can happen to the consumer group.

use crate::rig::{Rig, assert_refused};
use crate::support::Kafka;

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

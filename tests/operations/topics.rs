//! Topics and Kafka options that are out of the ordinary.

use crate::shop;
use crate::support::{Funneld, Kafka, PATIENCE, Scratch, binary};

#[test]
fn a_compacted_topic_is_refused_by_check_and_at_the_start() {
    for policy in ["compact", "compact,delete"] {
        let topic = Kafka::shared().topic_with(1, &[("cleanup.policy", policy)]);
        topic.produce(&shop::visits(0..10));
        let refusal = format!("topic {} is compacted", topic.name);

        let state = ["--state-dir".to_owned(), Scratch::new().path("state")];
        let checked = binary().arg("check").args(&topic.flags).args(state).output().unwrap();
        assert!(!checked.status.success());
        assert!(String::from_utf8_lossy(&checked.stdout).contains(&refusal));

        let mut pod = Funneld::run().topic(&topic).funnels(&shop::funnel()).spawn();
        assert_eq!(pod.process.wait_for_exit(PATIENCE).code(), Some(1));
        assert!(pod.process.log().contains(&refusal));
    }
}

#[test]
fn messages_may_be_larger_than_a_fetch() {
    let topic = Kafka::shared().topic_with(1, &[("max.message.bytes", "10000000")]);
    let incompressible: String = std::iter::repeat_with(fastrand::alphanumeric).take(6_000_000).collect();
    topic.send("nobody", incompressible);
    topic.produce(&shop::visits(0..10));

    let pod = Funneld::run().topic(&topic).funnels(&shop::funnel()).args(["-Xmessage.max.bytes=10000000"]).start();
    pod.wait_until_read(16);
    assert_eq!(shop::entries(&pod.query(&shop::query())), [10, 5]);
}

#[test]
fn the_newer_group_protocol_is_refused() {
    let topic = Kafka::shared().topic(1);
    let mut pod = Funneld::run().topic(&topic).args(["-Xgroup.protocol=consumer"]).spawn();
    assert_eq!(pod.process.wait_for_exit(PATIENCE).code(), Some(1));
    assert!(pod.process.log().contains("group.protocol is always classic"));
}

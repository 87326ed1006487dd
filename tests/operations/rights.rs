//! Running with the Kafka ACLs that the manual gives, and with fewer.

use crate::shop;
use crate::support::{Funneld, Kafka, Topic, binary, output, wait_for};

/// A topic, and a user of the topic's name who may read it, in the group of that name, and do nothing else.
struct Reader {
    topic: Topic,
    flags: Vec<String>,
}

impl Reader {
    fn new(partitions: i32) -> Self {
        let topic = Kafka::guarded().topic(partitions);
        let name = &topic.name;
        Kafka::guarded().grant(name, &[format!("read topic {name}"), format!("read group {name}")]);
        let flags = [&topic.flags[..], &[format!("-Xsasl.oauthbearer.config=principal={name}")]].concat();
        Self { topic, flags }
    }

    fn check(&self) -> std::process::Command {
        let mut check = binary();
        check.arg("check").args(&self.flags).args(["--state-dir", &Kafka::guarded().scratch.path("none")]);
        check
    }
}

#[test]
fn a_keyed_topic_takes_only_the_right_to_read_and_dead_letters_only_that_to_write() {
    let reader = Reader::new(2);
    let dead_letters = Kafka::guarded().topic(1);
    Kafka::guarded().grant(&reader.topic.name, &[format!("write topic {}", dead_letters.name)]);
    reader.topic.produce(&shop::visits(0..100));
    let findings = output(&mut reader.check());
    assert!(findings.contains("warning  kafka: cannot tell whether topic"), "{findings}");

    reader.topic.send("nobody", "not an event");
    let config = format!("kafka.dead_letter_topic = {:?}", dead_letters.name);
    let launch = Funneld::run().args(&reader.flags).funnels(&shop::funnel()).config(&config);
    let pod = launch.args(["--instance-id", "only"]).start();
    pod.wait_until_read(151);
    assert_eq!(shop::entries(&pod.query(&shop::query())), [100, 50]);
    wait_for("the dead letter", || dead_letters.read().len() == 1);
    let log = pod.process.log();
    assert!(log.contains("DescribeConfigs") && !log.contains("asking for a rebalance"));
}

#[test]
fn without_rights_to_the_exchange_a_partition_waits_names_them_and_loses_nothing() {
    let reader = Reader::new(2);
    let exchange = format!("{}-exchange", reader.topic.name);
    reader.topic.scatter(&shop::visits(0..100));
    let refused = reader.check().output().unwrap();
    let findings = String::from_utf8_lossy(&refused.stdout);
    assert!(!refused.status.success() && findings.contains(&exchange), "{findings}");

    let pod = Funneld::run().args(&reader.flags).funnels(&shop::funnel()).start();
    wait_for("a partition named the topic and the right", || {
        let status = pod.status();
        assert_ne!(status["caught_up"], true);
        let mut reasons = status["partitions"].as_array().into_iter().flatten().filter_map(|it| it["paused"].as_str());
        reasons.any(|reason| reason.contains(&exchange) && reason.contains("Create"))
    });

    let rights = ["create", "read", "write"].map(|operation| format!("{operation} topic {exchange}"));
    Kafka::guarded().grant(&reader.topic.name, &rights);
    pod.wait_until_read(150);
    assert_eq!(shop::entries(&pod.query(&shop::query())), [100, 50]);
    output(&mut reader.check());
}

#[test]
fn an_exchange_that_the_operator_made_takes_no_right_to_create() {
    let reader = Reader::new(2);
    let exchange = Kafka::guarded().topic(2);
    let rights = ["read", "write"].map(|operation| format!("{operation} topic {}", exchange.name));
    Kafka::guarded().grant(&reader.topic.name, &rights);
    reader.topic.scatter(&shop::visits(0..100));

    let config = format!("kafka.exchange_topic = {:?}", exchange.name);
    let pod = Funneld::run().args(&reader.flags).funnels(&shop::funnel()).config(&config).start();
    pod.wait_until_read(150);
    assert_eq!(shop::entries(&pod.query(&shop::query())), [100, 50]);
    assert!(!exchange.read().is_empty());
}

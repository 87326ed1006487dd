//! Topics of any shape, and what can happen to the exchange topic.

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::rig::{Rig, assert_refused, wait_for_owners};
use crate::support::{Kafka, PATIENCE};
use crate::traffic::{START, STEPS};

fn exchange_topic(rig: &Rig) -> String {
    format!("{}-exchange", rig.topic.name)
}

#[test]
fn a_topic_that_is_keyed_by_user_needs_no_exchange() {
    // Java's partitioner and librdkafka's, on a topic that has records at the first start and on one that has none.
    for (partitioner, is_loaded) in
        [("murmur2_random", true), ("murmur2_random", false), ("consistent_random", true), ("consistent_random", false)]
    {
        let mut rig = Rig::new(3);
        let producer: BaseProducer = Kafka::shared().client().set("partitioner", partitioner).create().unwrap();
        let produce = |rig: &mut Rig| {
            for event in rig.traffic.more(300) {
                let record = BaseRecord::to(&rig.topic.name).key(event["user_id"].as_str().unwrap());
                producer.send(record.payload(&event.to_string())).unwrap();
            }
            producer.flush(PATIENCE).unwrap();
        };
        if is_loaded {
            produce(&mut rig);
        }
        let pod = rig.pod().start();
        pod.wait_until_read(rig.traffic.sent());
        produce(&mut rig);
        rig.assert_exact(&pod);
        assert!(!Kafka::shared().has_topic(&exchange_topic(&rig)), "{partitioner}, loaded: {is_loaded}");
    }
}

#[test]
fn topics_are_one_stream_and_may_come_go_and_gain_partitions() {
    let kafka = Kafka::shared();
    let mut rig = Rig::new(2);
    let mut second = kafka.topic(3);
    let mut pods = ["a", "b"].map(|name| rig.pod().args(["--topic", &second.name, "--instance-id", name]).start());
    wait_for_owners(&pods.each_ref());
    rig.produce(300);
    second.produce(&rig.traffic.more(300));
    rig.assert_live(&pods[0]);

    // While the pods run, and then while one is down.
    kafka.add_partitions(&mut rig.topic, 3);
    rig.topic.scatter(&rig.traffic.more(300));
    rig.assert_live(&pods[1]);
    pods[0].process.kill();
    kafka.add_partitions(&mut second, 2);
    second.scatter(&rig.traffic.more(300));
    pods[0].restart();
    rig.assert_live(&pods[0]);

    // A topic that is taken away keeps its counts, and one that is added later is read from its start.
    pods[0].wait_until_stored(rig.traffic.sent());
    drop(pods);
    let third = kafka.topic(1);
    third.produce(&rig.traffic.more(300));
    rig.assert_exact(&rig.pod().args(["--topic", &third.name]).start());
}

#[test]
fn a_deleted_exchange_is_a_named_error_and_its_remedy_ends_exact() {
    let mut rig = Rig::new(2);
    let mut pod = rig.static_pod().start();
    rig.topic.scatter(&rig.traffic.more(300));
    rig.assert_live(&pod);
    pod.wait_until_stored(300);

    Kafka::shared().delete_topic(&exchange_topic(&rig));
    rig.topic.scatter(&rig.traffic.more(300));
    for _ in ["while it runs", "at the next start"] {
        assert_refused(&mut pod, &[&exchange_topic(&rig), "funneld restore --empty"]);
        pod.process.start();
    }
    pod.process.kill();
    assert!(rig.command(&["restore", "--empty"]).status.success());
    pod.restart();
    rig.wait_until_all_paths_agree(&pod, "shop", &STEPS, START);
}

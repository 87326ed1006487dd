//! What can happen to the log.

use std::os::unix::fs::FileExt;

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::Value;

use crate::rig::{Rig, assert_refused};
use crate::support::{Funneld, Kafka, PATIENCE, wait_for};
use crate::traffic::{HOUR, START, Traffic, by_day, day, event};

#[test]
fn a_broker_that_restarts_or_is_down_at_the_start_loses_nothing() {
    let mut kafka = Kafka::start();
    let mut rig = Rig::on(kafka.topic(2));
    rig.produce(500);
    let running = rig.pod().start();
    rig.assert_live(&running);

    kafka.process.stop();
    let starting = rig.pod().start();
    starting.process.wait_for_log("does not answer");
    kafka.restart();
    rig.produce(500);
    rig.assert_live(&running);
    rig.assert_exact(&starting);
}

#[test]
fn aborted_transactions_are_not_counted_and_lag_reaches_zero() {
    let mut rig = Rig::new(1);
    let producer: BaseProducer = Kafka::shared().client().set("transactional.id", &rig.topic.name).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    let begin = |topic: &str, events: Vec<Value>| {
        producer.begin_transaction().unwrap();
        for event in events {
            producer.send(BaseRecord::<(), _>::to(topic).payload(&event.to_string())).unwrap();
        }
        producer.flush(PATIENCE).unwrap();
    };
    begin(&rig.topic.name, rig.traffic.more(200));
    producer.commit_transaction(PATIENCE).unwrap();
    begin(&rig.topic.name, Traffic::new().more(200));
    let mut pod = rig.static_pod().start();
    wait_for("the committed records were read", || pod.status()["records_read"] == 200);

    producer.abort_transaction(PATIENCE).unwrap();
    wait_for("both markers were passed", || pod.status()["partitions"][0]["offset"] == 402);
    pod.restart();
    rig.assert_exact(&pod);
    assert_eq!(pod.status()["partitions"][0]["lag"], 0);
}

#[test]
fn a_first_start_at_a_time_says_from_when_it_is_complete() {
    let rig = Rig::new(1);
    for (user, time) in [("early", START + HOUR), ("late", START + 30 * HOUR), ("later", START + 50 * HOUR)] {
        let event = event(user, "view", time).to_string();
        rig.topic.send_record(rig.topic.record().payload(event.as_bytes()).timestamp(time * 1000));
    }
    rig.topic.flush();
    let pod = rig.pod().args(["--start", "2024-04-07T03:00:00Z"]).start();
    pod.wait_until_read(2);
    assert_eq!(rig.redis.call::<String>(&["GET", "funnel:default:shop:complete_from"]), day(START + 48 * HOUR));
    pod.wait_until_stored(2);
    for source in ["realtime", "auto", "batch"] {
        let answer = pod.query(&by_day(source));
        assert_eq!(answer["steps"][0]["entries"], 2);
        assert!(answer["warnings"].to_string().contains("2024-04-07"), "{source}: {}", answer["warnings"]);
    }
}

#[test]
fn a_first_start_at_the_end_stays_there_after_a_crash() {
    let rig = Rig::new(2);
    rig.topic.produce(&Traffic::new().more(100));
    let mut pod = rig.static_pod().args(["--start", "latest", "--checkpoint-interval", "1h"]).start();
    pod.wait_until_read(0);
    wait_for("first checkpoints", || {
        String::from_utf8_lossy(&rig.command(&["checkpoints"]).stdout).lines().count() == 3
    });
    pod.process.kill();
    rig.topic.produce(&Traffic::new().more(30));
    pod.restart();
    pod.wait_until_read(30);
    assert!(pod.query(&by_day("realtime"))["warnings"].to_string().contains("complete for entries after"));
}

/// A pod that counted 100 records, and then refused to go on without the 50 that Kafka deleted.
fn refused_at_a_gap() -> (Rig, Funneld) {
    let mut rig = Rig::new(1);
    let mut pod = rig.static_pod().start();
    rig.produce(100);
    pod.wait_until_read(100);
    assert!(pod.process.stop().success());
    rig.topic.produce(&Traffic::new().more(50));
    Kafka::shared().delete_records(&rig.topic);

    pod.process.start();
    assert_refused(&mut pod, &["needs offset 100", "50 records are gone", "--accept-gap"]);
    (rig, pod)
}

#[test]
fn a_gap_in_the_log_can_be_accepted_and_answers_say_so() {
    let (mut rig, _) = refused_at_a_gap();
    rig.topic.produce(&rig.traffic.more_from(START + 96 * HOUR, 70));
    let mut pod = rig.static_pod().args(["--accept-gap"]).start();
    pod.wait_until_read(170);
    assert!(pod.process.stop().success());

    let pod = rig.static_pod().start();
    pod.wait_until_read(170);
    assert_eq!(rig.redis.counts(), rig.traffic.counts());
    assert!(rig.redis.call::<String>(&["GET", "funnel:default:shop:complete_from"]) >= day(START + 72 * HOUR));
    for source in ["realtime", "batch"] {
        let warnings = pod.query(&by_day(source))["warnings"].to_string();
        assert!(warnings.contains("complete for entries after"), "{source}: {warnings}");
    }
}

#[test]
fn a_gap_in_the_log_can_be_left_behind_with_an_empty_store() {
    let (mut rig, mut pod) = refused_at_a_gap();
    assert!(rig.command(&["restore", "--empty"]).status.success());
    rig.traffic = Traffic::new();
    rig.produce(70);
    pod.restart();
    pod.wait_until_read(70);
    assert_eq!(rig.redis.counts(), rig.traffic.counts());
    assert!(pod.query(&by_day("realtime"))["warnings"].to_string().contains("complete for entries after"));

    let list = |words: &[&str]| -> Value {
        serde_json::from_slice(&rig.command(&[&["checkpoints", "--format", "json"], words].concat()).stdout).unwrap()
    };
    let earlier = list(&["--generation", list(&[])["replaces"][0].as_str().unwrap()]);
    assert_eq!(earlier["checkpoints"].as_array().unwrap().last().unwrap()["manifest"]["progress"]["next_offset"], 100);
}

#[test]
fn a_log_that_was_cut_back_is_a_named_error_also_once_it_has_grown_again() {
    let mut kafka = Kafka::start();
    let mut rig = Rig::on(kafka.topic(1));
    let mut pod = rig.static_pod().start();
    let log = kafka.scratch.path(&format!("data/{}-0/00000000000000000000.log", rig.topic.name));
    rig.produce(100);
    let kept = std::fs::metadata(&log).unwrap().len();
    rig.produce(100);
    pod.wait_until_stored(200);
    assert!(pod.process.stop().success());

    kafka.process.kill();
    std::fs::File::options().write(true).open(&log).unwrap().set_len(kept).unwrap();
    kafka.restart();
    pod.process.start();
    assert_refused(&mut pod, &["up to offset 200", "ends at 100", "cut back"]);

    let producer: BaseProducer = kafka.client().create().unwrap();
    (0..150).for_each(|_| producer.send(BaseRecord::<(), _>::to(&rig.topic.name).payload("{}")).unwrap());
    producer.flush(PATIENCE).unwrap();
    pod.process.start();
    assert_refused(&mut pod, &["up to offset 200", "has other records there", "cut back"]);
}

#[test]
fn a_damaged_record_holds_its_partition_up_and_is_never_skipped() {
    let kafka = Kafka::shared();
    let mut rig = Rig::new(1);
    let log = kafka.scratch.path(&format!("data/{}-0/00000000000000000000.log", rig.topic.name));
    rig.produce(100);
    // The byte that says which format the next batch has. No checksum covers it.
    let at = std::fs::metadata(&log).unwrap().len() + 16;
    rig.produce(1);
    rig.produce(100);
    let log = std::fs::File::options().write(true).open(log).unwrap();
    log.write_all_at(&[9], at).unwrap();

    let pod = rig.pod().start();
    pod.process.wait_for_log("paused: Kafka");
    assert_eq!(pod.status()["records_read"], 100);
    log.write_all_at(&[2], at).unwrap();
    rig.assert_exact(&pod);
}

#[test]
fn a_re_created_topic_is_a_named_error() {
    let (kafka, mut rig) = (Kafka::shared(), Rig::new(2));
    let mut pod = rig.static_pod().start();
    rig.produce(100);
    pod.wait_until_stored(100);
    pod.process.kill();
    kafka.delete_topic(&rig.topic.name);
    rig.topic = kafka.named_topic(&rig.topic.name, 2);
    rig.traffic = Traffic::new();
    rig.topic.produce(&rig.traffic.more_from(START + 24 * HOUR, 300));

    pod.process.start();
    assert_refused(&mut pod, &["was re-created", "--start-over"]);
    rig.assert_exact(&rig.static_pod().args(["--start-over"]).start());
}

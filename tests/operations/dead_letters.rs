use serde_json::json;

use crate::shop;
use crate::support::{Funneld, Kafka, eventually};

#[test]
fn rejected_records_arrive_whole_with_reason_partition_and_offset() {
    let (topic, dead_letters) = (Kafka::shared().topic(2), Kafka::shared().topic(1));
    let oversized = json!({"user_id": "ana", "event_type": "cart", "padding": "x".repeat(1 << 20)}).to_string();
    let rejected: [(&str, &[u8]); 6] = [
        ("malformed", b"{\"user_id\": \xff"),
        ("no_user", br#"{"event_type": "cart"}"#),
        ("too_large", oversized.as_bytes()),
        ("no_type", br#"{"user_id": "ana"}"#),
        ("bad_time", br#"{"user_id": "ana", "event_type": "cart", "timestamp": "soon"}"#),
        ("malformed", b"not JSON"),
    ];
    let good = shop::event("ana", "cart", "10:00").to_string();
    for (_, record) in rejected {
        for value in [good.as_bytes(), record] {
            topic.send_record(topic.record().partition(1).key(b"ana").payload(value));
        }
    }
    topic.flush();

    let config = format!("kafka.dead_letter_topic = {:?}", dead_letters.name);
    let launch = Funneld::run().topic(&topic).funnels(&shop::funnel()).config(&config);
    let funneld = launch.args(["--checkpoint-interval", "1s"]).start();
    funneld.wait_until_stored(12);
    assert_eq!(shop::entries(&funneld.query(&shop::query())), [6, 0]);
    assert_eq!(funneld.metrics().sum(r#"funneld_rejected_total{reason="malformed"}"#), 2.0);

    let letters = dead_letters.read();
    assert_eq!(letters.len(), rejected.len());
    for (index, (letter, (reason, record))) in letters.iter().zip(rejected).enumerate() {
        let origin = ["reason", "partition", "offset", "size"].map(|name| letter.headers[name].as_str());
        assert_eq!(origin, [reason, "1", &(2 * index + 1).to_string(), &record.len().to_string()]);
        // A record that is too large for funneld is too large for a default topic too, and is cut short.
        assert!(letter.value == record || reason == "too_large" && record.starts_with(&letter.value), "{reason}");
    }
}

#[test]
fn a_dead_letter_outlives_a_crash_while_its_topic_is_missing() {
    let topic = Kafka::shared().topic(1);
    let late_topic = format!("{}-dead-letters", topic.name);
    topic.send("ana", "not JSON");
    topic.flush();

    let config = format!("kafka.dead_letter_topic = {late_topic:?}");
    let launch = Funneld::run().topic(&topic).funnels(&shop::funnel()).config(&config);
    let mut funneld = launch.args(["--checkpoint-interval", "100ms", "-Xtopic.metadata.propagation.max.ms=1"]).spawn();
    funneld.process.wait_for_log(&late_topic);
    funneld.process.kill();

    let dead_letters = Kafka::shared().named_topic(&late_topic, 1);
    funneld.restart();
    assert_eq!(eventually("the dead letter", || dead_letters.read().pop()).value, b"not JSON");
}

#[test]
fn a_dead_letter_is_sent_again_once_its_topic_exists_and_checkpoints_go_on() {
    let topic = Kafka::shared().topic(1);
    let late_topic = format!("{}-dead-letters", topic.name);
    topic.send("ana", "not JSON");
    topic.flush();

    let config = format!("kafka.dead_letter_topic = {late_topic:?}");
    let launch = Funneld::run().topic(&topic).funnels(&shop::funnel()).config(&config);
    let funneld = launch.args(["--checkpoint-interval", "100ms", "-Xtopic.metadata.propagation.max.ms=1"]).spawn();
    funneld.process.wait_for_log("dead letters are waiting");

    let dead_letters = Kafka::shared().named_topic(&late_topic, 1);
    assert_eq!(eventually("the dead letter", || dead_letters.read().pop()).value, b"not JSON");
    funneld.wait_until_stored(1);
}

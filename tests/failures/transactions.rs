//! Records that an open transaction withholds.

use std::time::{Duration, Instant};

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::json;

use crate::support::{Funneld, Kafka, PATIENCE, wait_for};
use crate::traffic::{HOUR, START, event};

#[test]
fn an_open_transaction_is_lag_and_no_window_passes_meanwhile() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(2);
    let outcomes = kafka.topic(1);
    let send = |partition, user, event_type, time| {
        let payload = event(user, event_type, time).to_string();
        topic.send_record(topic.record().partition(partition).payload(payload.as_bytes()));
        topic.flush();
    };
    let sent = || {
        let all = outcomes.read().into_iter().map(|record| record.json());
        let mut sent =
            Vec::from_iter(all.map(|it| [&it["user_id"], &it["outcome"]].map(|word| word.as_str().unwrap()).join(" ")));
        sent.sort();
        sent.dedup();
        sent
    };
    let funnel = json!({"funnel_id": "cart", "steps": [{"event_type": "cart"}, {"event_type": "buy"}],
                        "conversion_window": "1h", "outcomes": true});
    let config = format!("kafka.outcomes_topic = {:?}", outcomes.name);
    let launch = Funneld::run().topic(&topic).funnels(&funnel).config(&config);
    let mut pod = launch.args(["--checkpoint-interval", "300ms", "--instance-id", "only"]).start();
    send(0, "ana", "cart", START);
    send(1, "bob", "cart", START);
    pod.wait_until_read(2);

    let mut upstream = kafka.client();
    upstream.set("transactional.id", &topic.name).set("transaction.timeout.ms", "600000");
    let upstream: BaseProducer = upstream.create().unwrap();
    upstream.init_transactions(PATIENCE).unwrap();
    upstream.begin_transaction().unwrap();
    let purchase = event("ana", "buy", START + 60).to_string();
    upstream.send(BaseRecord::<(), _>::to(&topic.name).partition(0).payload(&purchase)).unwrap();
    upstream.flush(PATIENCE).unwrap();
    send(1, "eve", "view", START + 3 * HOUR);

    // In a pod that saw the transaction begin, and in one that finds it open.
    for restarts in [false, true] {
        if restarts {
            pod.restart();
        }
        wait_for("the withheld record was lag", || {
            let status = pod.status();
            status["records_read"] == 3 && status["partitions"][0]["lag"].as_i64() > Some(0)
        });
        // Long enough for several checkpoints, and for any timer to fire.
        let began = Instant::now();
        while began.elapsed() < Duration::from_secs(3) {
            assert_eq!(pod.status()["caught_up"], false);
            assert!(!sent().contains(&"ana dropped".to_owned()));
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    upstream.commit_transaction(PATIENCE).unwrap();
    pod.wait_until_read(4);
    wait_for("both attempts had an outcome", || sent().len() >= 2);
    assert_eq!(sent(), ["ana converted", "bob dropped"]);
}

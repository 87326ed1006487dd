use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::shop;
use crate::support::{Funneld, Kafka, PATIENCE};

#[test]
fn records_are_read_in_every_codec() {
    let topic = Kafka::shared().topic(1);
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        let producer: BaseProducer = Kafka::shared().client().set("compression.codec", codec).create().unwrap();
        let mut event = shop::event(&format!("user-{codec}"), "cart", "10:00");
        // A batch that would not shrink is sent uncompressed.
        event["padding"] = "x".repeat(10_000).into();
        producer.send(BaseRecord::to(&topic.name).key(codec).payload(&event.to_string())).unwrap();
        producer.flush(PATIENCE).unwrap();
    }
    let funneld = Funneld::run().topic(&topic).funnels(&shop::funnel()).start();
    funneld.wait_until_read(5);
    assert_eq!(shop::entries(&funneld.query(&shop::query())), [5, 0]);
}

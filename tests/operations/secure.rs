use crate::shop;
use crate::support::{Certificate, Funneld, Kafka, Redis};

#[test]
fn counts_from_kafka_with_scram_over_tls_into_redis_with_tls_and_a_password() {
    let certificate = Certificate::new();
    let (kafka, redis) = (Kafka::secure(&certificate), Redis::secure(&certificate));
    let topic = kafka.topic(2);
    topic.produce(&shop::visits(0..10));

    let config = format!("redis.ca_file = {:?}", certificate.authority);
    let funneld = Funneld::run().topic(&topic).redis(&redis).config(&config).funnels(&shop::funnel()).start();
    funneld.wait_until_read(15);

    assert_eq!(shop::entries(&funneld.query(&shop::query())), [10, 5]);
    assert_eq!(shop::entries_in(&redis), [10, 5]);
    for shown in [funneld.process.log(), funneld.status().to_string(), funneld.metrics().0] {
        assert!(!shown.contains("kafka-secret") && !shown.contains("redis-secret"), "a password is in {shown}");
    }
}

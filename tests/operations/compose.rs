use std::fs;

use reqwest::Method;
use serde_json::json;

use crate::support::{Funneld, Kafka, Redis, Reply, Scratch, repository, wait_for};

/// Follows docs/deploy.md, with flags in place of the containers' addresses and mounts.
#[test]
fn the_configuration_in_compose_counts_the_documented_event() {
    let (kafka, redis, scratch) = (Kafka::shared(), Redis::start(), Scratch::new());
    let [events, ..] = ["events", "dead-letters", "outcomes"].map(|name| kafka.named_topic(name, 4));
    events.produce(&[json!({"user_id": "ana", "event_type": "add_to_cart"})]);

    let (folder, token) = (repository("config/compose/funneld").display().to_string(), "0123456789abcdef");
    let config = fs::read_to_string(format!("{folder}/funneld.toml")).unwrap().replace("/etc/funneld", &folder);
    let config = config.replace("/run/secrets/admin-token", &scratch.write("admin-token", token));
    let funneld = Funneld::run().config(&config).args(["--brokers", &kafka.address]).redis(&redis).start();

    let request = funneld.request(Method::POST, "/v1/funnels/query").bearer_auth(token);
    let request = request.body(r#"{"funnel_id": "checkout"}"#);
    wait_for("the entry", || Reply::to(request.try_clone().unwrap()).json["steps"][0]["count"] == 1);
}

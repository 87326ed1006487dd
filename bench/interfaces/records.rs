//! From launch until Redis shows a loaded topic, with 20 funnels: 1,000 records, and 3M.

use axum::http::Uri;
use serde_json::{Value, json};

use super::dialects::{self, Dialect, FRAMED, PRESETS};
use super::{Table, kinds_of_funnel, sizes, with};
use crate::Options;
use crate::feed::catch_up;
use crate::report::{Report, timed};
use crate::support::{Funneld, Kafka, Redis, Topic};
use crate::traffic::Traffic;

const LIVE_ONLY: &str = "history.enabled = false";

pub fn run(options: &Options, _: &mut Report) {
    let (rig, mut table) =
        (Rig { sizes: sizes(options, 3_000_000), kafka: Kafka::start(), redis: Redis::start() }, Table::default());
    let (plain, as_is) = (rig.load(dialects::plain), json!({}));
    table.row("JSON, loose order", rig.read(&plain, &as_is, LIVE_ONLY));
    let expected = rig.redis.counts();

    let (_server, registry) = start_registry();
    let framed = FRAMED.map(|(name, dialect)| (name, dialect, format!("registry.url = '{registry}'")));
    let presets = PRESETS.map(|(name, dialect)| (name, dialect, format!("preset = '{name}'")));
    for (name, dialect, settings) in framed.into_iter().chain(presets) {
        let config = format!("{LIVE_ONLY}\n[events]\ndefault_tenant = 't0'\n{settings}");
        table.row(name, rig.read(&rig.load(dialect), &as_is, &config));
        assert!(rig.redis.counts() == expected, "{name} is counted otherwise than JSON");
    }
    for (name, changes) in kinds_of_funnel() {
        table.row(name, rig.read(&plain, &changes, LIVE_ONLY));
    }
    table.row("events stored", rig.read(&plain, &as_is, ""));
    let config = format!("{LIVE_ONLY}\nkafka.outcomes_topic = '{}'", rig.kafka.topic(8).name);
    table.row("outcomes of every funnel", rig.read(&plain, &json!({"outcomes": true}), &config));
}

struct Rig {
    sizes: [Traffic; 2],
    kafka: Kafka,
    redis: Redis,
}

impl Rig {
    fn load(&self, dialect: Dialect) -> [Topic; 2] {
        self.sizes.map(|traffic| {
            let topic = self.kafka.topic(8);
            traffic.stream().for_each(|event| topic.send(event.key(), dialect(&event)));
            topic.flush();
            topic
        })
    }

    /// The seconds for each topic, with `changes` made to every funnel.
    fn read(&self, topics: &[Topic; 2], changes: &Value, config: &str) -> [f64; 2] {
        let loose = |funnel| with(funnel, &json!({"order_mode": "loose"}));
        let funnels = self.sizes[0].funnels();
        let funnels = funnels.as_array().unwrap().iter().map(|funnel| with(&loose(funnel), changes)).collect();
        [0, 1].map(|size| {
            self.redis.call::<()>(&["FLUSHALL"]);
            // A group that has read the topic before would refuse a new store.
            let group = fastrand::u64(..).to_string();
            let flags = ["--brokers", &self.kafka.address, "--topic", &topics[size].name, "--group", &group];
            let launch = Funneld::run().args(flags).redis(&self.redis).funnels(&funnels).config(config);
            let (seconds, _funneld) = timed(|| {
                let funneld = launch.start();
                catch_up(&funneld, self.sizes[size].events);
                funneld
            });
            seconds
        })
    }
}

/// A stand-in for a schema registry, and its URL.
fn start_registry() -> (tokio::runtime::Runtime, String) {
    let server = tokio::runtime::Runtime::new().unwrap();
    let listener = server.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let answer = async |uri: Uri| dialects::schema(uri.path()).to_string();
    server.spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    (server, url)
}

//! A copy of what a release left behind, with a topic that stands where the release's stood.

use std::fs;
use std::process::Command;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};
use xxhash_rust::xxh3::xxh3_64;

use crate::recorded::Recorded;
use crate::support::{Funneld, Kafka, Launch, Redis, Scratch, Topic, free_port, output, repository};

pub const PARTITIONS: i32 = 2;

pub struct Fixture {
    pub events: Topic,
    pub outcomes: Topic,
    /// Empty until [`Fixture::restore_redis`].
    pub redis: Redis,
    /// The events that the release had read. They are in the topic.
    pub earlier: Vec<Value>,
    pub later: Vec<Value>,
    pub recorded: Recorded,
    folder: Scratch,
}

impl Fixture {
    pub fn open(archive: &str) -> Self {
        let folder = Scratch::new();
        let archive = repository("tests/upgrade").join(archive);
        output(Command::new("tar").args(["-xz", "-C", &folder.path(""), "-f"]).arg(archive));
        let fixture = Self {
            events: Kafka::shared().topic(PARTITIONS),
            outcomes: Kafka::shared().topic(1),
            redis: Redis::start(),
            earlier: read(&folder.path("earlier.json")),
            later: read(&folder.path("later.json")),
            recorded: read(&folder.path("recorded.json")),
            folder,
        };
        fixture.events.produce(&fixture.earlier);
        fixture.point_the_store_at_the_topic();
        fixture
    }

    pub fn path(&self, name: &str) -> String {
        self.folder.path(name)
    }

    pub fn pod(&self, config: &str) -> Launch {
        pod(&self.events, &self.outcomes, &self.redis, &self.path("store"), config)
            .args(["--checkpoint-interval", "500ms"])
    }

    pub fn restore_redis(&self) {
        for command in &self.recorded.redis {
            self.redis.call::<()>(&Vec::from_iter(command.iter().map(String::as_str)));
        }
    }

    /// Nothing can then be counted anew from Kafka.
    pub fn empty_the_topic(&self) {
        Kafka::shared().delete_records(&self.events);
    }

    fn point_the_store_at_the_topic(&self) {
        #[derive(Serialize, Deserialize)]
        struct Envelope {
            format: u32,
            nonce: String,
            checksum: String,
            body: Box<RawValue>,
        }
        let names = &self.recorded.names;
        let topic_id = Kafka::shared().topic_id(&self.events);
        let nobody = format!("127.0.0.1:{}", free_port());
        for folder in ["identity", "documents/*", "generations/*/manifests/*"] {
            for path in glob::glob(&self.path(&format!("store/{folder}/*.json"))).unwrap().map(Result::unwrap) {
                let mut envelope: Envelope = read(path.to_str().unwrap());
                let body = (envelope.body.get().replace(&names.topic, &self.events.name))
                    .replace(&names.topic_id, &topic_id)
                    .replace(&names.advertised, &nobody);
                envelope.checksum = format!("{:016x}", xxh3_64(body.as_bytes()));
                envelope.body = RawValue::from_string(body).unwrap();
                fs::write(path, serde_json::to_vec(&envelope).unwrap()).unwrap();
            }
        }
    }
}

/// The settings that the release and today's binary both run with.
pub fn pod(events: &Topic, outcomes: &Topic, redis: &Redis, store: &str, config: &str) -> Launch {
    let config = format!("kafka.outcomes_topic = {:?}\n{config}", outcomes.name);
    Funneld::run().topic(events).redis(redis).config(&config).args(["--store", store, "--instance-id", "only"])
}

fn read<T: DeserializeOwned>(path: &str) -> T {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

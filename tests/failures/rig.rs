//! A topic, a Redis and a store, with the traffic that was sent through them.

use std::collections::BTreeSet;
use std::process::Output;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Funneld, Kafka, Launch, PATIENCE, Redis, Scratch, Topic, binary, wait_until_equal};
use crate::traffic::{STEPS, Traffic, as_keys, by_day, day, funnel};

pub struct Rig {
    pub topic: Topic,
    pub redis: Redis,
    pub scratch: Scratch,
    pub store: String,
    pub traffic: Traffic,
}

impl Rig {
    pub fn new(partitions: i32) -> Self {
        Self::on(Kafka::shared().topic(partitions))
    }

    pub fn on(topic: Topic) -> Self {
        let scratch = Scratch::new();
        let rig = Self { topic, redis: Redis::start(), store: scratch.path("store"), scratch, traffic: Traffic::new() };
        rig.define(&funnel(&STEPS));
        rig
    }

    pub fn define(&self, funnels: &Value) {
        self.scratch.write("funnels.json", funnels.to_string());
    }

    pub fn produce(&mut self, count: usize) {
        self.topic.produce(&self.traffic.more(count));
    }

    pub fn flags(&self) -> Vec<String> {
        let funnels = self.scratch.path("funnels.json");
        let own = ["--store", &self.store, "--redis", &self.redis.url, "--funnels", &funnels];
        let quick = ["-Xsession.timeout.ms=4000", "-Xheartbeat.interval.ms=300"];
        own.into_iter().chain(quick).map(String::from).chain(self.topic.flags.clone()).collect()
    }

    /// A pod that checkpoints twice a second.
    pub fn pod(&self) -> Launch {
        Funneld::run().args(self.flags()).envs([("FUNNELD_CHECKPOINT_INTERVAL", "500ms")])
    }

    /// One that takes its partitions straight back when it restarts.
    pub fn static_pod(&self) -> Launch {
        self.pod().args(["--instance-id", "only"])
    }

    /// Runs `funneld checkpoints` or `funneld restore` on the store.
    pub fn command(&self, words: &[&str]) -> Output {
        binary().args(words).args(["--store", &self.store]).output().unwrap()
    }

    /// Once all is read, Redis and the live path equal the recount.
    #[track_caller]
    pub fn assert_live(&self, pod: &Funneld) {
        let expected = self.traffic.counts();
        // Between the status and the query, a partition may move.
        let answer = crate::support::eventually("an answer with no warning", || {
            pod.wait_until_read(self.traffic.sent());
            let reply = pod.post("/v1/funnels/query", &by_day("realtime"));
            reply.json["warnings"].as_array()?.is_empty().then_some(reply.json)
        });
        assert_eq!(as_keys(&answer), expected, "the live path");
        assert_eq!(self.redis.counts(), expected, "Redis");
    }

    /// So do the stored events. The batch path keeps its answer for a while, so this is for a test's end.
    #[track_caller]
    pub fn assert_exact(&self, pod: &Funneld) {
        self.assert_live(pod);
        pod.wait_until_stored(self.traffic.sent());
        assert_eq!(as_keys(&pod.query(&by_day("batch"))), self.traffic.counts(), "the batch path");
    }

    /// Waits until the live path, the batch path and Redis equal the recount, for entries from the day of `since` on.
    #[track_caller]
    pub fn wait_until_all_paths_agree(&self, pod: &Funneld, funnel_id: &str, steps: &[&str], since: i64) {
        pod.wait_until_read(self.traffic.sent());
        let expected = self.traffic.recount_as(funnel_id, steps, since);
        assert!(!expected.is_empty());
        for source in ["Redis", "realtime", "batch"] {
            let request = json!({"funnel_id": funnel_id, "cohort_by": "entry_date", "source": source});
            wait_until_equal(&(source, Some(expected.clone())), || {
                let mut counts = match source {
                    "Redis" => Some(self.redis.counts()),
                    _ => Some(pod.post("/v1/funnels/query", &request))
                        .filter(|it| it.status == 200)
                        .map(|it| as_keys(&it.json)),
                };
                if let Some(counts) = &mut counts {
                    counts.retain(|key, _| {
                        let parts = Vec::from_iter(key.split(':'));
                        parts[2] == funnel_id && parts[6] >= day(since).as_str()
                    });
                }
                (source, counts)
            });
        }
    }
}

/// Waits until all partitions are counted, by exactly these pods.
#[track_caller]
pub fn wait_for_owners(pods: &[&Funneld]) {
    let expected: BTreeSet<_> = pods.iter().map(|pod| Some(format!("127.0.0.1:{}", pod.port))).collect();
    pods[0].process.wait_for("the partitions had moved", || {
        let status = pods[0].status();
        let partitions = status["partitions"].as_array().into_iter().flatten();
        let owners = partitions.map(|it| it["owner"].as_str().filter(|_| it["behind"] == false).map(String::from));
        owners.collect::<BTreeSet<_>>() == expected
    });
}

/// Runs `step` many times a second on another thread, until `body` returns or panics.
pub fn while_repeating<T>(mut step: impl FnMut() + Send, body: impl FnOnce() -> T) -> T {
    std::thread::scope(|threads| {
        let (_running, stopped) = mpsc::channel::<()>();
        threads.spawn(move || {
            while stopped.recv_timeout(Duration::from_millis(25)) == Err(RecvTimeoutError::Timeout) {
                step();
            }
        });
        body()
    })
}

/// The process ends with an error that holds each of `words`.
#[track_caller]
pub fn assert_refused(pod: &mut Funneld, words: &[&str]) {
    assert_eq!(pod.process.wait_for_exit(PATIENCE).code(), Some(1));
    let log = pod.process.log();
    let error = log.rsplit("\nerror: ").next().unwrap();
    assert!(words.iter().all(|word| error.contains(word)), "expected {words:?} in: {error}");
}

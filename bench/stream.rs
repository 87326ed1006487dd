//! Throughput from a loaded topic to counts in Redis. Both sides checkpoint every 10 s and store no events.
//! funneld's clock starts at its launch, Flink's only at its first record.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::feed::{catch_up, produce};
use crate::report::{Report, percentile, timed};
use crate::support::{Funneld, Kafka, Process, Redis, Scratch, Topic, classpath, java, output, repository};
use crate::traffic::{DAY, START, Traffic, timestamp};
use crate::{BUDGET_MIB, MEMORY_ALLOWANCE, Options, usage};

const FLINK_JARS: &str = "bench/flink/flink.xml";

pub fn standard(options: &Options, report: &mut Report) {
    beside_flink(Traffic::standard(options.seed, options.scaled(30_000_000)), 2.0, report);
}

pub fn wide(options: &Options, report: &mut Report) {
    beside_flink(Traffic::wide(options.seed, options.scaled(10_000_000)), 1.5, report);
}

pub fn large(options: &Options, report: &mut Report) {
    let standard = Traffic::standard(options.seed, options.scaled(30_000_000));
    let (standard_rate, _) = Course::new(standard).run_funneld("funneld, standard traffic", report);

    let course = Course::new(Traffic::large(options.seed, options.scaled(110_000_000)));
    let (rate, funneld) = course.run_funneld("funneld", report);
    report.at_least("share of the standard rate", rate / standard_rate, "x", 0.5);

    let month = json!({"start": timestamp(START), "end": timestamp(START + 30 * DAY)});
    let milliseconds = Vec::from_iter((0..course.traffic.funnels_per_tenant).map(|id| {
        let query = json!({
            "tenant_id": "t0", "funnel_id": format!("f{id}"), "time_range": month,
            "count_by": "users", "segment_by": "country", "source": "realtime",
        });
        timed(|| funneld.query(&query)).0 * 1000.0
    }));
    report.at_most("30 days, users by country, median", percentile(&milliseconds, 50), "ms", 50.0);
    report.figure("30 days, users by country, slowest", percentile(&milliseconds, 100), "ms");
}

fn beside_flink(traffic: Traffic, target: f64, report: &mut Report) {
    let course = Course::new(traffic);
    let flink_rate = ["rocksdb", "hashmap"].map(|backend| course.run_flink(backend, report));
    let theirs = course.redis.counts();
    let (rate, _funneld) = course.run_funneld("funneld", report);
    report.at_least("funneld over the faster Flink", rate / flink_rate[0].max(flink_rate[1]), "x", target);
    // The Flink job takes a user's tied events in an arbitrary order, which moves a few counts.
    report.at_most("entries counted differently", difference(&course.redis.counts(), &theirs) * 1e6, "per 1M", 100.0);
}

/// How far two sets of entry counts are apart, as a share of the second.
fn difference(ours: &BTreeMap<String, u64>, theirs: &BTreeMap<String, u64>) -> f64 {
    let keys = BTreeSet::from_iter(ours.keys().chain(theirs.keys()).filter(|key| !key.ends_with(":users")));
    let apart: u64 =
        keys.into_iter().map(|key| ours.get(key).unwrap_or(&0).abs_diff(*theirs.get(key).unwrap_or(&0))).sum();
    apart as f64 / theirs.values().sum::<u64>() as f64
}

/// A loaded topic and a Redis, for one contestant after another.
struct Course {
    traffic: Traffic,
    funnels: Value,
    topic: Topic,
    redis: Redis,
    kafka: Kafka,
}

impl Course {
    fn new(traffic: Traffic) -> Self {
        let kafka = Kafka::start();
        let topic = kafka.topic(8);
        produce(&topic, traffic.stream());
        Self { traffic, funnels: traffic.funnels(), topic, redis: Redis::start(), kafka }
    }

    fn run_funneld(&self, name: &str, report: &mut Report) -> (f64, Funneld) {
        self.redis.call::<()>(&["FLUSHALL"]);
        let launch = Funneld::run().topic(&self.topic).redis(&self.redis).funnels(&self.funnels);
        let (seconds, funneld) = timed(|| {
            let funneld = launch.args(["--no-history", "--checkpoint-interval", "10s"]).start();
            catch_up(&funneld, self.traffic.events);
            funneld
        });
        let rate = self.rate(name, seconds, &funneld.process, report);
        report.at_most("  peak memory", usage::peak_memory_mib(&funneld.process), "MiB", BUDGET_MIB * MEMORY_ALLOWANCE);
        (rate, funneld)
    }

    fn run_flink(&self, backend: &str, report: &mut Report) -> f64 {
        self.redis.call::<()>(&["FLUSHALL"]);
        let scratch = Scratch::new();
        let classes = scratch.path("classes");
        let classpath = format!("{classes}:{}", classpath(FLINK_JARS));
        let mut compile = Command::new("javac");
        output(
            compile
                .args(["-cp", &classpath, "-d", &classes, "-sourcepath", ".", "FunnelJob.java"])
                .current_dir(repository("bench/flink")),
        );

        let mut command = java(&classpath);
        command.args(["-Xms4g", "-Xmx8g", "-XX:+UseParallelGC", "FunnelJob", &self.kafka.address, &self.topic.name]);
        command.args([&self.redis.port.to_string(), &scratch.write("funnels.json", self.funnels.to_string())]);
        command.args([backend, &scratch.path("state")]);
        let mut job = Process::spawn(command);
        while !job.has_exited() {
            std::thread::sleep(Duration::from_millis(20));
        }

        let log = job.log();
        let starts = log.lines().filter_map(|line| line.strip_prefix("reading since ")?.parse().ok());
        let seconds = Timestamp::now().duration_since(timestamp(starts.min().expect(&log))).as_secs_f64();
        let rate = self.rate(&format!("Flink, state in {backend}"), seconds, &job, report);
        assert!(job.wait_for_exit(Duration::ZERO).success(), "{log}");
        rate
    }

    fn rate(&self, name: &str, seconds: f64, process: &Process, report: &Report) -> f64 {
        let events = self.traffic.events as f64;
        report.figure(name, events / seconds, "events/s");
        report.figure("  CPU for an event", usage::cpu_seconds(process) / events * 1e9, "ns");
        events / seconds
    }
}

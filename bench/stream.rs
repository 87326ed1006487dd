//! Throughput from a loaded topic to counts in Redis. Both sides checkpoint every 10 s.
//! Only in `settled` does funneld store its events, which Flink never does. funneld's clock starts at its launch,
//! Flink's only at its first record.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::feed::{catch_up, produce, produce_identified};
use crate::report::{Report, percentile, timed};
use crate::support::{Funneld, Kafka, Process, Redis, Scratch, Topic, classpath, java, output, repository};
use crate::traffic::{DAY, START, Traffic, timestamp};
use crate::{BUDGET_MIB, MEMORY_ALLOWANCE, Options, usage};

const FLINK_JARS: &str = "bench/flink/flink.xml";
const PARTITIONS: i32 = 8;
const NO_HISTORY: &str = "history.enabled = false";
/// The default settings, but for how long compaction is put off.
const PROMPT_COMPACTION: &str = "history.compact_after = '10s'";
/// Longer than a checkpoint interval and that delay together, so that a process with work left does some of it.
const IDLE_PERIOD: Duration = Duration::from_secs(25);

pub fn standard(options: &Options, report: &mut Report) {
    beside_flink(Traffic::standard(options.seed, options.scaled(30_000_000)), 2.0, report);
}

pub fn settled(options: &Options, report: &mut Report) {
    let course = Course::new(Traffic::standard(options.seed, options.scaled(30_000_000)));
    let flink = course.run_flink("hashmap", report);
    let (speed, funneld) = course.run_funneld("funneld", PROMPT_COMPACTION, report);
    report.at_least("funneld over Flink, until Redis shows all", speed.rate / flink.rate, "x", 2.0);

    let cpu_seconds = cpu_seconds_once_idle(&funneld.process);
    report.figure("CPU for an event, once idle", cpu_seconds / course.traffic.events as f64 * 1e9, "ns");
    report.at_least("funneld over Flink, in CPU time", flink.cpu_seconds / cpu_seconds, "x", 1.5);
    let peak = usage::peak_memory_mib(&funneld.process);
    report.at_most("peak memory, with compaction", peak, "MiB", BUDGET_MIB * MEMORY_ALLOWANCE);
}

/// Waits for a period in which the process uses under a second.
fn cpu_seconds_once_idle(process: &Process) -> f64 {
    loop {
        let before = usage::cpu_seconds(process);
        std::thread::sleep(IDLE_PERIOD);
        let after = usage::cpu_seconds(process);
        if after - before < 1.0 {
            return after;
        }
    }
}

pub fn web(options: &Options, report: &mut Report) {
    beside_flink(Traffic::web(options.seed, options.scaled(30_000_000)), 1.5, report);
}

pub fn wide(options: &Options, report: &mut Report) {
    beside_flink(Traffic::wide(options.seed, options.scaled(10_000_000)), 1.5, report);
}

pub fn large(options: &Options, report: &mut Report) {
    let standard = Traffic::standard(options.seed, options.scaled(30_000_000));
    let (standard, _) = Course::new(standard).run_funneld("funneld, standard traffic", NO_HISTORY, report);

    let course = Course::new(Traffic::large(options.seed, options.scaled(110_000_000)));
    let (speed, funneld) = course.run_funneld("funneld", NO_HISTORY, report);
    report.at_least("share of the standard rate", speed.rate / standard.rate, "x", 0.5);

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
    let flink_rate = ["rocksdb", "hashmap"].map(|backend| course.run_flink(backend, report).rate);
    let theirs = course.redis.counts();
    let (speed, _funneld) = course.run_funneld("funneld", NO_HISTORY, report);
    report.at_least("funneld over the faster Flink", speed.rate / flink_rate[0].max(flink_rate[1]), "x", target);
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

struct Speed {
    /// Events a second.
    rate: f64,
    cpu_seconds: f64,
}

/// A loaded topic and a Redis, for one contestant after another.
struct Course {
    traffic: Traffic,
    funnels: Value,
    topic: Topic,
    /// What Flink reads in its place, if the traffic has visitors.
    identified: Option<Topic>,
    redis: Redis,
    kafka: Kafka,
}

impl Course {
    fn new(traffic: Traffic) -> Self {
        let kafka = Kafka::start();
        let topic = kafka.topic(PARTITIONS);
        produce(&topic, traffic.stream());
        let identified = traffic.has_visitors.then(|| kafka.topic(PARTITIONS));
        if let Some(identified) = &identified {
            produce_identified(identified, traffic.stream());
        }
        Self { traffic, funnels: traffic.funnels(), topic, identified, redis: Redis::start(), kafka }
    }

    fn run_funneld(&self, name: &str, config: &str, report: &mut Report) -> (Speed, Funneld) {
        self.redis.call::<()>(&["FLUSHALL"]);
        let launch = Funneld::run().topic(&self.topic).redis(&self.redis).funnels(&self.funnels);
        let (seconds, funneld) = timed(|| {
            let funneld = launch.config(config).args(["--checkpoint-interval", "10s"]).start();
            catch_up(&funneld, self.traffic.events);
            funneld
        });
        let speed = self.speed(name, seconds, &funneld.process, report);
        report.at_most("  peak memory", usage::peak_memory_mib(&funneld.process), "MiB", BUDGET_MIB * MEMORY_ALLOWANCE);
        (speed, funneld)
    }

    fn run_flink(&self, backend: &str, report: &mut Report) -> Speed {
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

        let topic = self.identified.as_ref().unwrap_or(&self.topic);
        let mut command = java(&classpath);
        command.args([
            "-Xms4g",
            "-Xmx8g",
            "-XX:-UseSerialGC",
            "-XX:+UseParallelGC",
            "FunnelJob",
            &self.kafka.address,
            &topic.name,
        ]);
        command.args([&self.redis.port.to_string(), &scratch.write("funnels.json", self.funnels.to_string())]);
        command.args([backend, &scratch.path("state")]);
        let mut job = Process::spawn(command);
        while !job.has_exited() {
            std::thread::sleep(Duration::from_millis(20));
        }

        let log = job.log();
        let starts = log.lines().filter_map(|line| line.strip_prefix("reading since ")?.parse().ok());
        let seconds = Timestamp::now().duration_since(timestamp(starts.min().expect(&log))).as_secs_f64();
        let speed = self.speed(&format!("Flink, state in {backend}"), seconds, &job, report);
        assert!(job.wait_for_exit(Duration::ZERO).success(), "{log}");
        speed
    }

    fn speed(&self, name: &str, seconds: f64, process: &Process, report: &Report) -> Speed {
        let events = self.traffic.events as f64;
        let speed = Speed { rate: events / seconds, cpu_seconds: usage::cpu_seconds(process) };
        report.figure(name, speed.rate, "events/s");
        report.figure("  CPU for an event", speed.cpu_seconds / events * 1e9, "ns");
        speed
    }
}

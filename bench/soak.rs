//! A long run at a light rate with everything on: Kafka, Redis, stored events and queries.
//!
//! Flat means that the peak of the last third is close to that of the middle third, when everything has filled.

use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::feed::{catch_up, paced, produce};
use crate::report::{Report, percentile};
use crate::support::{Funneld, Kafka, Redis, Scratch};
use crate::traffic::Traffic;
use crate::{Options, usage};

const EVENTS_PER_SECOND: u64 = 3000;
const DAYS: u64 = 100;
const SAMPLE: Duration = Duration::from_secs(5);

/// Older checkpoints are kept by the wall clock, which this run's events outpace. So are replaced files of stored
/// events, for an hour, which is why their size is not judged.
const CONFIG: &str = r#"
    live = { retention = "10d", memory_budget = "256MiB", checkpoint_interval = "10s" }
    history = { retention = "12d" }
    store = { keep_checkpoints = "1m" }
"#;

pub fn run(options: &Options, report: &mut Report) {
    let per_day = options.scaled(30 * 60) * EVENTS_PER_SECOND / DAYS;
    let traffic = Traffic::steady(options.seed, per_day, DAYS.cast_signed());
    let (kafka, redis) = (Kafka::start(), Redis::start());
    let topic = kafka.topic(4);
    let scratch = Scratch::new();
    let store = scratch.path("store");
    let launch = Funneld::run().topic(&topic).redis(&redis).funnels(&traffic.funnels());
    let funneld = launch.config(CONFIG).args(["--store", &store]).start();
    funneld.wait_until_read(0);

    let gauges: [(&str, &str, &dyn Fn() -> f64); 6] = [
        ("memory", "MiB", &|| usage::memory_mib(&funneld.process)),
        ("RocksDB", "MiB", &|| funneld.metrics().sum("funneld_state_bytes") / f64::from(1 << 20)),
        ("local disk", "MiB", &|| usage::disk_mib(&funneld.state_dir(), &[])),
        ("checkpoints in the store", "MiB", &|| usage::disk_mib(store.as_ref(), &["--exclude=events"])),
        ("open files", "", &|| usage::open_files(&funneld.process)),
        ("Redis keys", "", &|| redis.call(&["DBSIZE"])),
    ];
    let mut samples = gauges.map(|_| Vec::new());
    thread::scope(|scope| {
        let producer = scope.spawn(|| produce(&topic, paced(traffic.stream(), EVENTS_PER_SECOND)));
        while !producer.is_finished() {
            thread::sleep(SAMPLE);
            let funnel = format!("f{}", samples[0].len() as u64 % traffic.funnels_per_tenant);
            funneld
                .query(&json!({"tenant_id": "t0", "funnel_id": funnel, "segment_by": "country", "source": "realtime"}));
            samples.iter_mut().zip(gauges).for_each(|(samples, (_, _, read))| samples.push(read()));
        }
    });
    catch_up(&funneld, traffic.events);

    for (samples, (name, unit, _)) in samples.iter().zip(gauges) {
        let third = samples.len() / 3;
        let [middle, last] = [&samples[third..2 * third], &samples[2 * third..]].map(|part| percentile(part, 100));
        report.figure(&format!("{name}, peak of the last third"), last, unit);
        report.at_most("  over that of the middle third", last / middle, "x", 1.15);
    }
}

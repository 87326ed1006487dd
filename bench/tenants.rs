//! Many small tenants on many partitions, with default settings.

use std::thread::sleep;
use std::time::Duration;

use crate::feed::{catch_up, produce};
use crate::report::{Report, timed};
use crate::support::{Funneld, Kafka, Redis};
use crate::traffic::Traffic;
use crate::{BUDGET_MIB, Options, usage};

/// Two rounds of checkpoints.
const IDLE: Duration = Duration::from_secs(60);

pub fn run(options: &Options, report: &mut Report) {
    let standard = Traffic::standard(options.seed, options.scaled(5_000_000));
    let traffic = Traffic { tenants: 1000, funnels_per_tenant: 10, ..standard };
    let (kafka, redis) = (Kafka::start(), Redis::start());
    let topic = kafka.topic(64);
    produce(&topic, traffic.stream());

    let funneld = Funneld::run().topic(&topic).redis(&redis).funnels(&traffic.funnels()).start();
    let (seconds, ()) = timed(|| catch_up(&funneld, traffic.events));
    report.figure("rate, with events stored", traffic.events as f64 / seconds, "events/s");

    funneld.wait_until_stored(traffic.events);
    sleep(IDLE / 2);
    let before = usage::cpu_seconds(&funneld.process);
    sleep(IDLE);
    let idle = (usage::cpu_seconds(&funneld.process) - before) / IDLE.as_secs_f64();
    report.at_most("peak memory", usage::peak_memory_mib(&funneld.process), "MiB", BUDGET_MIB);
    report.at_most("CPU when idle", idle * 100.0, "% core", 2.0);
}

//! What a checkpoint costs its partition, and the object store.

use crate::Options;
use crate::feed::{EventFile, catch_up, produce, wait_for_checkpoint};
use crate::report::Report;
use crate::support::{Funneld, Kafka, Metrics};
use crate::traffic::{Event, START, Traffic};

pub fn run(options: &Options, report: &mut Report) {
    report.at_most("longest stall at full speed, no more than", longest_stall(options) * 1000.0, "ms", 250.0);
    let [light, heavy] = [10, 100_000].map(|history| upload_for_one_event(options.seed, history));
    report.figure("upload for one event of a user with 10", light, "bytes");
    report.figure("upload for one event of a user with 100,000", heavy, "bytes");
    report.at_most("  the second over the first", heavy / light, "x", 2.0);
}

fn longest_stall(options: &Options) -> f64 {
    let traffic = Traffic::standard(options.seed, options.scaled(20_000_000));
    let kafka = Kafka::start();
    let topic = kafka.topic(8);
    produce(&topic, traffic.stream());
    let funneld =
        Funneld::run().topic(&topic).funnels(&traffic.funnels()).args(["--checkpoint-interval", "10s"]).start();
    catch_up(&funneld, traffic.events);
    funneld.wait_until_stored(traffic.events);
    highest_bucket(&funneld.metrics(), "funneld_checkpoint_stall_seconds")
}

/// The bound of the first bucket that holds all of a histogram's observations.
fn highest_bucket(metrics: &Metrics, histogram: &str) -> f64 {
    let (all, prefix) = (metrics.sum(&format!("{histogram}_count")), format!("{histogram}_bucket{{le=\""));
    let mut buckets = metrics.0.lines().filter_map(|line| line.strip_prefix(&prefix)?.split_once("\"} "));
    buckets.find(|(_, count)| count.parse() == Ok(all)).expect("the histogram is not exported").0.parse().unwrap()
}

fn upload_for_one_event(seed: u64, history: u64) -> f64 {
    let traffic = Traffic::standard(seed, history);
    let event = |index: u64, action| Event::new(index, 0, action, START + index.cast_signed() * 1000);
    let mut file = EventFile::new();
    file.append((0..).zip(traffic.stream()).map(|(index, like)| event(index, like.action)));
    let funneld = file.follower().funnels(&traffic.funnels()).args(["--checkpoint-interval", "1s"]).start();
    let uploaded = |events| {
        catch_up(&funneld, events);
        wait_for_checkpoint(&funneld);
        funneld.metrics().sum("funneld_store_uploaded_bytes_total")
    };
    let before = uploaded(history);
    let entry = traffic.funnels()[0]["steps"][0]["event_type"].as_str().unwrap().replace("action_", "");
    file.append([event(history, entry.parse().unwrap())].into_iter());
    uploaded(history + 1) - before
}

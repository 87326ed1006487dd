//! The time from handing an event to the producer until it is counted, under steady load and default settings.
//!
//! Probe events go to each partition in turn. Those of partition `p` are dated `p + 1` days before the traffic,
//! so that day's count says exactly which of them are visible.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use funneld::live::Partitioner;
use serde_json::{Value, json};

use crate::Options;
use crate::feed::{catch_up, paced, produce};
use crate::report::{Report, percentile, timed};
use crate::support::{Funneld, Kafka, Redis, Topic};
use crate::traffic::{DAY, START, Traffic, timestamp};

const EVENTS_PER_SECOND: u64 = 100_000;
const PROBES_PER_SECOND: u64 = 100;
const PARTITIONS: usize = 8;
const POLL: Duration = Duration::from_millis(20);

/// How many probes of each partition are counted.
type Counted = [usize; PARTITIONS];

pub fn run(options: &Options, report: &mut Report) {
    let seconds = options.scaled(45);
    measure("40 funnels", Traffic::standard(options.seed, seconds * EVENTS_PER_SECOND), 1000.0, report);
    measure("1,000 funnels", Traffic::wide(options.seed, seconds * EVENTS_PER_SECOND), 5000.0, report);
}

fn measure(name: &str, traffic: Traffic, target_ms: f64, report: &mut Report) {
    let (kafka, redis) = (Kafka::start(), Redis::start());
    let topic = kafka.topic(PARTITIONS as i32);
    let mut funnels = traffic.funnels();
    let probe = json!({"funnel_id": "probe", "conversion_window": "1h", "steps": [{"event_type": "probe"}]});
    funnels.as_array_mut().unwrap().push(probe);
    let funneld = Funneld::run().topic(&topic).redis(&redis).funnels(&funnels).start();
    funneld.wait_until_read(0);

    let probes = traffic.events / EVENTS_PER_SECOND * PROBES_PER_SECOND;
    let finished = AtomicBool::new(false);
    thread::scope(|scope| {
        let in_redis = scope.spawn(|| watch(&finished, counted_in_redis(&redis)));
        let in_api = scope.spawn(|| watch(&finished, || counted_in_api(&funneld)));
        let sent = scope.spawn(|| send_probes(&topic, probes));
        let (seconds, ()) = timed(|| produce(&topic, paced(traffic.stream(), EVENTS_PER_SECOND)));
        let sent = sent.join().unwrap();
        catch_up(&funneld, traffic.events + probes);
        finished.store(true, Ordering::Relaxed);

        report.at_least(&format!("{name}: load held"), traffic.events as f64 / seconds, "events/s", 98_000.0);
        for (place, seen) in [("Redis", in_redis), ("the API", in_api)] {
            let seen = seen.join().unwrap();
            let delay = |(index, &sent): (usize, &Instant)| seen[index % PARTITIONS][index / PARTITIONS] - sent;
            let delays = Vec::from_iter(sent.iter().enumerate().map(|probe| delay(probe).as_secs_f64() * 1000.0));
            report.figure(&format!("{name}: to {place}, median"), percentile(&delays, 50), "ms");
            report.at_most(&format!("{name}: to {place}, p99"), percentile(&delays, 99), "ms", target_ms);
        }
    });
}

fn probe_time(partition: usize) -> jiff::Timestamp {
    timestamp(START - (partition as i64 + 1) * DAY)
}

fn send_probes(topic: &Topic, count: u64) -> Vec<Instant> {
    let send = |index: usize| {
        let partition = index % PARTITIONS;
        // A user who is at home there, so that the probe takes the way of the keyed traffic.
        let mut users = (0..).map(|variant| format!("probe-{index}-{variant}"));
        let user = users.find(|id| Partitioner::Murmur2.partition_of(id, PARTITIONS as u32) as usize == partition);
        let event = json!({"user_id": user, "event_type": "probe", "timestamp": probe_time(partition)}).to_string();
        let sent = Instant::now();
        topic.send_record(topic.record().partition(partition as i32).payload(event.as_bytes()));
        sent
    };
    paced(0..count as usize, PROBES_PER_SECOND).map(send).collect()
}

/// When each probe of each partition was first seen.
fn watch(finished: &AtomicBool, mut counted: impl FnMut() -> Counted) -> [Vec<Instant>; PARTITIONS] {
    let mut seen: [Vec<Instant>; PARTITIONS] = Default::default();
    loop {
        let is_last = finished.load(Ordering::Relaxed);
        for (times, count) in seen.iter_mut().zip(counted()) {
            assert!(count >= times.len(), "a count went down");
            times.resize(count, Instant::now());
        }
        if is_last {
            return seen;
        }
        thread::sleep(POLL);
    }
}

fn counted_in_redis(redis: &Redis) -> impl FnMut() -> Counted {
    let key = |partition| format!("funnel:default:probe:step:0:date:{}", probe_time(partition).strftime("%Y%m%d"));
    let (keys, mut connection) = (Vec::from_iter((0..PARTITIONS).map(key)), redis.connection());
    move || {
        let counts: [Option<usize>; PARTITIONS] = redis::cmd("MGET").arg(&keys).query(&mut connection).unwrap();
        counts.map(Option::unwrap_or_default)
    }
}

fn counted_in_api(funneld: &Funneld) -> Counted {
    let answer = funneld.query(&json!({"funnel_id": "probe", "cohort_by": "entry_date", "source": "realtime"}));
    std::array::from_fn(|partition| {
        let date = Value::from(probe_time(partition).strftime("%F").to_string());
        let cohort = answer["cohorts"].as_array().into_iter().flatten().find(|cohort| cohort["date"] == date);
        cohort.map_or(0, |cohort| cohort["steps"][0]["entries"].as_u64().unwrap() as usize)
    })
}

//! The time from handing a sign-in to the producer until Redis shows it, under steady web traffic and default settings.
//!
//! Each probe is a visitor who enters anonymously and then signs in, which is the funnel's second step. Probes run in
//! lanes, one at a time in each. Those of lane `n` are dated `n + 1` days before the traffic, so each lane has its own keys.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::Options;
use crate::feed::{paced, produce};
use crate::report::{Report, percentile, timed};
use crate::support::{Funneld, Kafka, PATIENCE, Redis, Topic};
use crate::traffic::{DAY, START, Traffic, timestamp};

const EVENTS_PER_SECOND: u64 = 100_000;
const PARTITIONS: i32 = 8;
const LANES: i64 = 16;
const POLL: Duration = Duration::from_millis(20);

pub fn run(options: &Options, report: &mut Report) {
    let traffic = Traffic::web(options.seed, options.scaled(45) * EVENTS_PER_SECOND);
    let kafka = Kafka::start();
    let topic = kafka.topic(PARTITIONS);
    let redis = Redis::start();
    let mut funnels = traffic.funnels();
    let steps = json!([{"event_type": "visit"}, {"event_type": "sign_in"}]);
    funnels.as_array_mut().unwrap().push(json!({"funnel_id": "probe", "conversion_window": "1h", "steps": steps}));
    let funneld = Funneld::run().topic(&topic).redis(&redis).funnels(&funnels).start();
    // The exchange topic is created at the first link, which is not what is timed here.
    let link =
        |id| json!({"anonymous_id": format!("first-{id}"), "user_id": id, "event_type": "link", "timestamp": START});
    topic.scatter(&Vec::from_iter((0..PARTITIONS).map(link)));
    funneld.wait_until_read(PARTITIONS as u64);

    let finished = AtomicBool::new(false);
    let probe = |lane| probe_until(&finished, lane, &topic, &redis);
    thread::scope(|scope| {
        let lanes = Vec::from_iter((0..LANES).map(|lane| scope.spawn(move || probe(lane))));
        let (seconds, ()) = timed(|| produce(&topic, paced(traffic.stream(), EVENTS_PER_SECOND)));
        finished.store(true, Ordering::Relaxed);
        let delays = Vec::from_iter(lanes.into_iter().flat_map(|lane| lane.join().unwrap()));

        report.at_least("load held", traffic.events as f64 / seconds, "events/s", 98_000.0);
        report.figure("sign-ins timed", delays.len() as f64, "");
        report.figure("to Redis, median", percentile(&delays, 50), "ms");
        report.at_most("to Redis, p99", percentile(&delays, 99), "ms", 1000.0);
    });
}

/// The milliseconds that each sign-in of one lane took.
fn probe_until(finished: &AtomicBool, lane: i64, topic: &Topic, redis: &Redis) -> Vec<f64> {
    let time = START - (lane + 1) * DAY;
    let key = format!("funnel:default:probe:step:1:date:{}", timestamp(time).strftime("%Y%m%d"));
    let mut connection = redis.connection();
    let mut converted = || redis::cmd("GET").arg(&key).query::<Option<usize>>(&mut connection).unwrap().unwrap_or(0);
    let mut rng = fastrand::Rng::with_seed(lane.cast_unsigned());
    let send = |partition, event: Value| {
        topic.send_record(topic.record().partition(partition).payload(event.to_string().as_bytes()));
    };
    let mut delays = Vec::new();
    while !finished.load(Ordering::Relaxed) {
        let [device, user] = ["device", "user"].map(|kind| format!("{kind}-{lane}-{}", delays.len()));
        send(rng.i32(0..PARTITIONS), json!({"anonymous_id": device, "event_type": "visit", "timestamp": time}));
        // The pause also keeps sign-ins from falling into step with the rounds of publishing.
        thread::sleep(Duration::from_millis(rng.u64(..500)));
        let sign_in = json!({"anonymous_id": device, "user_id": user, "event_type": "sign_in", "timestamp": time + 1});
        let sent = std::time::Instant::now();
        send(rng.i32(0..PARTITIONS), sign_in);
        while converted() <= delays.len() {
            assert!(sent.elapsed() < PATIENCE, "a sign-in never showed");
            thread::sleep(POLL);
        }
        delays.push(sent.elapsed().as_secs_f64() * 1000.0);
    }
    delays
}

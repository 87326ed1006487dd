//! Makes the archives, with the release that `FUNNELD_BINARY` names.

use std::ops::Range;
use std::process::Command;

use serde_json::{Value, json};

use crate::fixture::{self, PARTITIONS};
use crate::recorded::{Answers, Names, Recorded, last_outcomes};
use crate::support::{Funneld, Kafka, Redis, Scratch, binary, free_port, output, repository, wait_for};

const FORMAT: &str = "format-1";
/// 2024-04-06, in seconds.
const START: i64 = 1_712_361_600;
const HOUR: i64 = 3600;

#[test]
#[ignore = "needs a released binary"]
fn make_the_archives() {
    make("history", true);
    make("no-history", false);
}

fn make(name: &str, has_history: bool) {
    let archive = repository(&format!("tests/upgrade/{FORMAT}/{name}.tar.gz"));
    assert!(!archive.exists(), "{} is never made again", archive.display());
    let kafka = Kafka::shared();
    let events = kafka.named_topic(&format!("{FORMAT}-{name}-events"), PARTITIONS);
    let redis = Redis::start();
    let folder = Scratch::new();
    let store = folder.path("store");
    let advertised = format!("127.0.0.1:{}", free_port());
    let start = |outcomes, interval: &str, config: &str| {
        let config = format!("history.enabled = {has_history}\nlive.advertise = {advertised:?}\n{config}");
        fixture::pod(&events, outcomes, &redis, &store, &config).args(["--checkpoint-interval", interval]).start()
    };
    let mut rng = fastrand::Rng::with_seed(1);
    let mut earlier = Vec::new();
    let mut send = |pod: &Funneld, batch: Vec<Value>| {
        events.produce(&batch);
        earlier.extend(batch);
        pod.wait_until_read(earlier.len() as u64);
        if has_history {
            pod.wait_until_stored(earlier.len() as u64);
        }
    };

    // Two days of events, which are sorted, and an import from before the live days.
    let early_outcomes = kafka.topic(1);
    let mut pod = start(&early_outcomes, "500ms", "history.compact_after = '0s'");
    funnels().iter().for_each(|funnel| create(&pod, funnel));
    send(&pod, [shopping(&mut rng, 0..48, 300), sign_ins(0..6, 0), filler()].concat());
    let imported: String = shopping(&mut rng, -1440..-1416, 60).iter().map(|event| format!("{event}\n")).collect();
    let imported = folder.write("import.ndjson", imported);
    if has_history {
        output(binary().args(["import", &imported, "--store", &store]));
        wait_for("compaction", || !pod.get("/v1/tenants/default/files").text.contains("/recent/"));
    }
    erase(&pod, "u3");
    assert!(pod.process.stop().success());

    // A funnel that is added, and a third day, whose files stay recent. The erased user comes back.
    let mut pod = start(&early_outcomes, "500ms", "");
    create(&pod, &json!({"funnel_id": "added", "steps": steps(&["view", "buy"]), "conversion_window": "2h"}));
    let open_carts = ["buys-later", "never-buys", "u5"].map(|user| event(user, "cart", START + 72 * HOUR - 1));
    send(&pod, [shopping(&mut rng, 48..72, 150), sign_ins(6..9, 50), open_carts.to_vec()].concat());
    assert!(pod.process.stop().success());

    // An erasure that no checkpoint reflects, and a crash.
    let mut pod = start(&early_outcomes, "1h", "");
    pod.wait_until_read(earlier.len() as u64);
    erase(&pod, "u5");
    let requests = requests(has_history);
    let before = Answers::record(&pod, &redis, &requests);
    let funnels = pod.get("/v1/tenants/default/funnels").json;
    pod.process.kill();
    let redis_commands = commands_that_rebuild(&redis);
    let kept = Scratch::new();
    output(Command::new("cp").arg("-a").arg(pod.state_dir()).args([&store, &imported, &kept.path("")]));

    // The release goes on: with late events, with copies of earlier ones, and far enough for every window to pass.
    let copies = earlier.iter().filter(|event| event["event_id"].is_string()).step_by(7).cloned().collect();
    let last = vec![event("buys-later", "buy", START + 72 * HOUR + 60), event("last", "ping", START + 120 * HOUR)];
    let later = [shopping(&mut rng, 40..96, 200), sign_ins(9..12, 80), copies, last].concat();
    let outcomes = kafka.topic(1);
    let pod = start(&outcomes, "500ms", "");
    pod.wait_until_read(earlier.len() as u64);
    events.produce(&later);
    pod.wait_until_read((earlier.len() + later.len()) as u64);
    // Nothing tells when the last timer has fired, or when the last checkpoint is taken without history.
    std::thread::sleep(std::time::Duration::from_secs(10));
    let after = Answers::record(&pod, &redis, &requests);

    let outcomes = last_outcomes(&outcomes);
    let of = |user: &str| outcomes.values().find(|outcome| outcome["user_id"] == user).unwrap()["outcome"].clone();
    assert_eq!([of("buys-later"), of("never-buys")], ["converted", "dropped"]);
    let names = Names { topic: events.name.clone(), topic_id: kafka.topic_id(&events), advertised: advertised.clone() };
    let recorded = Recorded { names, funnels, redis: redis_commands, before, after, outcomes };
    kept.write("recorded.json", serde_json::to_string_pretty(&recorded).unwrap());
    kept.write("earlier.json", json!(earlier).to_string());
    kept.write("later.json", json!(later).to_string());
    std::fs::create_dir_all(archive.parent().unwrap()).unwrap();
    let members = ["store", "state", "import.ndjson", "earlier.json", "later.json", "recorded.json"];
    output(Command::new("tar").args(["-cz", "-C", &kept.path(""), "-f"]).arg(archive).args(members));
}

fn steps(event_types: &[&str]) -> Vec<Value> {
    event_types.iter().map(|event_type| json!({"event_type": event_type})).collect()
}

fn funnels() -> [Value; 4] {
    let dear = json!({"event_type": "buy", "filters": [{"field": "price", "op": "gte", "value": 20}]});
    [
        json!({"funnel_id": "shop", "steps": steps(&["view", "cart", "buy"]), "conversion_window": "6h",
               "segments": ["country"]}),
        json!({"funnel_id": "cart", "steps": steps(&["cart", "buy"]), "conversion_window": "3h", "outcomes": true}),
        json!({"funnel_id": "item", "steps": [{"event_type": "view"}, dear], "conversion_window": "1d",
               "order_mode": "strict", "hold_constant": ["sku"], "exclusions": [{"event_type": "cart"}],
               "timezone": "America/New_York"}),
        json!({"tenant_id": "web", "funnel_id": "join", "steps": steps(&["visit", "signup"]),
               "conversion_window": "1d"}),
    ]
}

fn requests(has_history: bool) -> Vec<Value> {
    let since = |start: &str| json!({"start": start, "end": "2024-04-12T00:00:00Z"});
    let live_days = since("2024-04-06T00:00:00Z");
    let in_new_york = json!({"start": "2024-04-05T04:00:00Z", "end": "2024-04-12T04:00:00Z"});
    let mut requests = Vec::new();
    for source in if has_history { &["realtime", "batch"][..] } else { &["realtime"] } {
        requests.extend([
            json!({"source": source, "funnel_id": "shop", "time_range": live_days, "cohort_by": "entry_date"}),
            json!({"source": source, "funnel_id": "shop", "time_range": live_days, "segment_by": "country",
                   "count_by": "users"}),
            json!({"source": source, "funnel_id": "cart", "time_range": live_days}),
            json!({"source": source, "funnel_id": "item", "time_range": in_new_york, "cohort_by": "entry_date"}),
            json!({"source": source, "funnel_id": "added", "time_range": since("2024-04-09T00:00:00Z")}),
        ]);
    }
    if has_history {
        requests.extend([
            // With no range, the import counts too.
            json!({"source": "batch", "funnel_id": "shop", "segment_by": "sku"}),
            json!({"source": "auto", "funnel_id": "added", "time_range": live_days}),
            json!({"source": "auto", "tenant_id": "web", "funnel_id": "join", "count_by": "users"}),
            json!({"source": "batch", "funnel": {"steps": steps(&["ping", "ping"]), "conversion_window": "1h"}}),
        ]);
    }
    requests
}

fn event(user: &str, event_type: &str, time: i64) -> Value {
    json!({"user_id": user, "event_type": event_type, "timestamp": time})
}

/// Events of these hours from the start, in no order. Half of them have an id.
fn shopping(rng: &mut fastrand::Rng, hours: Range<i64>, count: usize) -> Vec<Value> {
    let make = |_| {
        let time = START + rng.i64(hours.start * HOUR..hours.end * HOUR - 1);
        let event_type = rng.choice(["view", "cart", "buy"]).unwrap();
        let mut event = event(&format!("u{}", rng.u32(..12)), event_type, time);
        event["country"] = json!(rng.choice(["US", "US", "US", "DE", "DE", "JP"]));
        event["properties"] = json!({"sku": rng.choice(["hat", "hat", "cup"]), "price": rng.u32(5..50)});
        if rng.bool() {
            event["event_id"] = json!(format!("e{}", rng.u32(..)));
        }
        event
    };
    (0..count).map(make).collect()
}

/// Anonymous visitors, of whom two in three sign up.
fn sign_ins(visitors: Range<i64>, hour: i64) -> Vec<Value> {
    let mut events = Vec::new();
    for visitor in visitors {
        let device = format!("device-{visitor}");
        let time = START + hour * HOUR + visitor * 100;
        events.push(json!({"tenant_id": "web", "anonymous_id": device, "event_type": "visit", "timestamp": time}));
        if visitor % 3 > 0 {
            events.push(json!({"tenant_id": "web", "anonymous_id": device, "user_id": format!("member-{visitor}"),
                               "event_type": "signup", "timestamp": time + 60}));
        }
    }
    events
}

/// Enough events of one partition and day for a file in that day's own folder.
fn filler() -> Vec<Value> {
    (0..4200).map(|second| event("monitor", "ping", START + second)).collect()
}

fn create(pod: &Funneld, funnel: &Value) {
    let tenant = funnel["tenant_id"].as_str().unwrap_or("default");
    let reply = pod.post(&format!("/v1/tenants/{tenant}/funnels"), funnel);
    assert_eq!(reply.status, 201, "{}", reply.text);
    let request = json!({"tenant_id": tenant, "funnel_id": funnel["funnel_id"], "source": "realtime"});
    wait_for("the funnel was live", || pod.post("/v1/funnels/query", &request).status == 200);
}

fn erase(pod: &Funneld, user: &str) {
    let entries = || pod.query(&json!({"funnel_id": "shop", "source": "realtime"}))["steps"][0]["entries"].clone();
    let before = entries();
    assert_eq!(pod.post("/v1/tenants/default/erasures", &json!({"user_id": user})).status, 202);
    wait_for("the user was gone", || entries() != before);
    // Redis follows within a heartbeat, and no status tells of it.
    std::thread::sleep(std::time::Duration::from_secs(5));
}

fn commands_that_rebuild(redis: &Redis) -> Vec<Vec<String>> {
    let rebuild = |key: String| {
        let (command, arguments) = match redis.call::<String>(&["TYPE", &key]).as_str() {
            "hash" => ("HSET", redis.call(&["HGETALL", &key])),
            "zset" => {
                let members_and_scores: Vec<String> = redis.call(&["ZRANGE", &key, "0", "-1", "WITHSCORES"]);
                ("ZADD", members_and_scores.into_iter().rev().collect())
            }
            _ => ("SET", vec![redis.call(&["GET", &key])]),
        };
        [vec![command.to_owned(), key], arguments].concat()
    };
    redis.call::<Vec<String>>(&["KEYS", "*"]).into_iter().map(rebuild).collect()
}

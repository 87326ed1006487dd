//! Each kind of Redis, and what can happen to it. Events come from a file.

use std::{collections::BTreeMap, fs::File, io::Write};

use serde_json::{Value, json};

use crate::proxy::Proxy;
use crate::rig::assert_refused;
use crate::support::{
    Certificate, Funneld, Launch, Process, Redis, Scratch, binary, free_port, wait_for, wait_until_equal,
};
use crate::traffic::{HOUR, START, STEPS, Traffic, day, funnel};

/// The permissions that the manual gives.
const ACL: &str = "ACL SETUSER funneld on >secret ~funnel:* +@read +@write +@scripting +@connection +time";
const COMPLETE_FROM: &str = "funnel:default:shop:complete_from";

struct Feed {
    scratch: Scratch,
    traffic: Traffic,
}

impl Feed {
    fn new() -> Self {
        let mut feed = Self { scratch: Scratch::new(), traffic: Traffic::new() };
        feed.define(&funnel(&STEPS));
        feed.append(START);
        feed
    }

    fn define(&self, funnels: &Value) {
        self.scratch.write("funnels.json", funnels.to_string());
    }

    fn append(&mut self, start: i64) {
        let lines: String = self.traffic.more_from(start, 300).iter().map(|event| format!("{event}\n")).collect();
        let mut file = File::options().create(true).append(true).open(self.scratch.path("events.ndjson")).unwrap();
        file.write_all(lines.as_bytes()).unwrap();
    }

    fn pod(&self, url: &str) -> Launch {
        let [events, funnels] = ["events.ndjson", "funnels.json"].map(|name| self.scratch.path(name));
        Funneld::run().args(["--events", &events, "--funnels", &funnels, "--redis", url])
    }

    #[track_caller]
    fn wait_until_shown(&self, redis: &Redis) {
        wait_until_equal(&self.traffic.counts(), || redis.counts());
    }
}

fn run(redis: &Redis, command: &str) {
    redis.call::<()>(&command.split(' ').collect::<Vec<_>>());
}

#[test]
fn a_wipe_a_rollback_and_single_lost_keys_are_mended_with_no_new_input() {
    let (mut feed, mut redis) = (Feed::new(), Redis::start());
    let pod = feed.pod(&redis.url).start();
    feed.wait_until_shown(&redis);
    run(&redis, "SAVE");
    feed.append(START);
    feed.wait_until_shown(&redis);

    redis.restart();
    feed.wait_until_shown(&redis);
    let key = format!("funnel:default:shop:step:0:date:{}", day(START));
    for loss in [
        "FLUSHALL".to_owned(),
        format!("DEL {key}"),
        format!("SET {key} 1"),
        format!("DEL {key} funnel:default:shop:parts"),
    ] {
        run(&redis, &loss);
        feed.wait_until_shown(&redis);
    }
    assert!(pod.metrics().sum("funneld_redis_repairs_total") > 0.0);
    assert_eq!(redis.call::<i64>(&["TTL", &key]), -1);
}

#[test]
fn a_lost_reply_counts_nothing_twice() {
    let (mut feed, redis) = (Feed::new(), Redis::start());
    let proxy = Proxy::to(redis.port, r#""days":{"2024"#);
    let pod = feed.pod(&format!("redis://127.0.0.1:{}", proxy.port)).start();
    feed.wait_until_shown(&redis);
    proxy.lose(2);
    feed.append(START);
    wait_for("the replies were lost", || proxy.has_lost_them());
    pod.wait_until_read(600);
    assert_eq!(redis.counts(), feed.traffic.counts());
    assert_eq!(pod.metrics().sum("funneld_redis_failures_total"), 2.0);
}

#[test]
fn a_redis_that_is_down_at_the_start_stops_nothing() {
    let (feed, mut redis) = (Feed::new(), Redis::start());
    redis.process.kill();
    let pod = feed.pod(&redis.url).start();
    wait_for("all was read", || pod.status()["records_read"] == 300);
    assert_eq!(pod.status()["caught_up"], false);
    assert!(pod.process.log().contains(&format!("cannot publish to Redis at {}", redis.url)));
    redis.restart();
    pod.wait_until_read(300);
    assert_eq!(redis.counts(), feed.traffic.counts());
}

#[test]
fn an_offset_that_the_log_no_longer_reaches_silences_no_one_for_ever() {
    let (mut feed, redis) = (Feed::new(), Redis::start());
    let mut pod = feed.pod(&redis.url).start();
    feed.wait_until_shown(&redis);
    pod.process.kill();
    run(&redis, "HSET funnel:{funneld}:marker offset:0 1000000");
    feed.append(START);
    pod.restart();
    feed.wait_until_shown(&redis);
}

#[test]
fn expired_days_and_deleted_funnels_are_removed() {
    let (mut feed, redis) = (Feed::new(), Redis::start());
    let mut pod = feed.pod(&redis.url).args(["--retention", "4d"]).start();
    feed.wait_until_shown(&redis);
    feed.append(START + 48 * HOUR);
    pod.wait_until_read(600);
    assert_eq!(redis.call::<String>(&["GET", COMPLETE_FROM]), day(START + 24 * HOUR));
    assert_eq!(redis.counts(), feed.traffic.recount(&STEPS, START + 24 * HOUR));

    // No process sees this funnel go.
    pod.process.kill();
    feed.define(&json!({"funnel_id": "other", "steps": [{"event_type": "none"}], "conversion_window": "1h"}));
    pod.restart();
    wait_until_equal(&vec!["funnel:default:shop:parts".to_owned()], || redis.call(&["KEYS", "funnel:default:shop:*"]));
    assert!(redis.call::<i64>(&["TTL", "funnel:default:shop:parts"]) > 0);
}

#[test]
fn a_prefix_that_someone_else_has_written_under_is_refused() {
    let (feed, redis) = (Feed::new(), Redis::start());
    let theirs = "funnel:acme:f:step:0:date:20240406";
    redis.call::<()>(&["SET", theirs, "5"]);
    assert_refused(&mut feed.pod(&redis.url).args(["--start-over"]).spawn(), &[theirs, "redis.prefix"]);

    feed.pod(&redis.url).config("[redis]\nprefix = 'shadow'").start().wait_until_read(300);
    assert_eq!(redis.call::<Vec<String>>(&["KEYS", "funnel:*"]), [theirs]);
    let (key, count) = feed.traffic.counts().pop_first().unwrap();
    assert_eq!(redis.call::<u64>(&["GET", &key.replace("funnel:", "shadow:")]), count);
}

#[test]
fn tls_with_an_acl_user() {
    let (feed, certificate) = (Feed::new(), Certificate::new());
    let redis = Redis::secure(&certificate);
    run(&redis, ACL);
    let pod = |password| {
        let trust = format!("[redis]\nca_file = '{}'", certificate.authority);
        feed.pod(&format!("rediss://funneld:{password}@127.0.0.1:{}/0", redis.port)).config(&trust)
    };
    let mut denied = pod("mistaken").spawn();
    assert_refused(&mut denied, &["cannot publish to Redis at rediss://127.0.0.1"]);
    assert!(!denied.process.log().contains("mistaken"), "a password is never logged");

    let _pod = pod("secret").start();
    feed.wait_until_shown(&redis);
}

#[test]
fn sentinel_leads_to_the_new_master() {
    let (mut feed, mut master, port) =
        (Feed::new(), Redis::with_options(&["--repl-diskless-sync-delay", "0"]), free_port());
    let replica = Redis::with_options(&["--replicaof", "127.0.0.1", &master.port.to_string()]);
    [&master, &replica].into_iter().for_each(|redis| run(redis, &format!("{ACL} +role")));
    wait_for("the replica was in step", || replica.call::<String>(&["INFO"]).contains("master_link_status:up"));
    let settings = format!(
        "bind 127.0.0.1\nport {port}\nrequirepass sentinel-secret\nsentinel monitor main 127.0.0.1 {} 1
         sentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 4000",
        master.port
    );
    let mut command = Redis::program();
    command.args([&feed.scratch.write("sentinel.conf", settings), "--sentinel"]);
    let sentinel = Process::spawn(command);
    sentinel.wait_for_log("+slave");

    let url = format!("redis+sentinel://funneld:secret@127.0.0.1:{},127.0.0.1:{port}/main", free_port());
    let _pod = feed.pod(&url).config("[redis]\nsentinel_password = 'sentinel-secret'").start();
    feed.wait_until_shown(&master);
    master.process.kill();
    feed.append(START);
    sentinel.wait_for_log("+switch-master");
    feed.wait_until_shown(&replica);
}

/// Like [`Redis::counts`], for servers that refuse to read keys of several slots at once.
fn counts_in_slots(nodes: &[Redis]) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    for node in nodes {
        for key in node.call::<Vec<String>>(&["KEYS", "funnel:*:step:*"]) {
            if let Some(count @ 1..) = node.call(&["GET", &key]) {
                counts.insert(key, count);
            }
        }
    }
    counts
}

/// A cluster's only node, reached as a single server, confines scripts to one slot as sharded Redis Enterprise does.
#[test]
fn a_single_address_that_confines_scripts_is_published_to() {
    let nodes = [Redis::with_options(&["--cluster-enabled", "yes", "--cluster-port", &free_port().to_string()])];
    let [redis] = &nodes;
    run(redis, "CLUSTER ADDSLOTSRANGE 0 16383");
    wait_for("the node was up", || redis.call::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok"));
    let url = format!("redis://funneld:secret@127.0.0.1:{}", redis.port);
    let mut feed = Feed::new();
    let state = feed.scratch.path("none");
    let check = || binary().args(["check", "--redis", &url, "--state-dir", &state]).output().unwrap().status;
    run(redis, ACL);
    assert!(!check().success(), "the user may not write stamps");
    run(redis, "ACL SETUSER funneld ~{funnel:*");
    assert!(check().success());

    let other = json!({"funnel_id": "other", "steps": [{"event_type": "none"}], "conversion_window": "1h"});
    feed.define(&json!([funnel(&STEPS), other]));
    let pod = feed.pod(&url).start();
    pod.wait_until_read(300);
    assert_eq!(counts_in_slots(&nodes), feed.traffic.counts());
    run(redis, "FLUSHALL");
    feed.append(START);
    wait_until_equal(&feed.traffic.counts(), || counts_in_slots(&nodes));
    feed.define(&other);
    wait_until_equal(&BTreeMap::new(), || counts_in_slots(&nodes));
}

#[test]
fn a_cluster_mends_each_node_and_follows_edits() {
    let bus_ports = [(); 3].map(|()| free_port().to_string());
    let nodes =
        bus_ports.each_ref().map(|bus| Redis::with_options(&["--cluster-enabled", "yes", "--cluster-port", bus]));
    for (node, slots) in nodes.iter().zip(["0 5000", "5001 11000", "11001 16383"]) {
        run(node, &format!("{ACL} +cluster|slots ~{{funnel:*"));
        run(node, &format!("CLUSTER ADDSLOTSRANGE {slots}"));
        run(node, &format!("CLUSTER MEET 127.0.0.1 {} {}", nodes[0].port, bus_ports[0]));
    }
    let is_up = |node: &Redis| node.call::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok");
    wait_for("the cluster formed", || nodes.iter().all(is_up));
    let counts = || counts_in_slots(&nodes);

    let mut feed = Feed::new();
    let pod = feed.pod(&format!("redis+cluster://funneld:secret@127.0.0.1:{}", nodes[1].port)).start();
    pod.wait_until_read(300);
    assert_eq!(counts(), feed.traffic.counts());
    for (wipes, node) in (1..).zip(&nodes) {
        run(node, "FLUSHALL");
        wait_for("the wipe was noticed", || pod.metrics().sum("funneld_redis_repairs_total") >= f64::from(wipes));
        pod.wait_until_read(300);
        wait_until_equal(&feed.traffic.counts(), counts);
    }

    feed.define(&funnel(&["cart", "buy"]));
    wait_until_equal(&feed.traffic.recount(&["cart", "buy"], START), counts);
    feed.append(START + 96 * HOUR);
    pod.wait_until_read(600);
    assert_eq!(counts(), feed.traffic.recount(&["cart", "buy"], START));
}

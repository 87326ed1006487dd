//! The batch path of a real process, on Kafka.

use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};

use crate::events::{START, script};
use crate::support::{Funneld, Kafka, Launch, PATIENCE, S3, Scratch, Topic, eventually, output, wait_until_equal};

const QUERY: &str = "/v1/funnels/query";

fn launch(topic: &Topic, config: &str) -> Launch {
    let funnel =
        json!({"funnel_id": "f", "steps": [{"event_type": "a"}, {"event_type": "b"}], "conversion_window": "1h"});
    Funneld::run().topic(topic).funnels(&funnel).config(config).args(["--checkpoint-interval", "300ms"])
}

fn entrants(users: std::ops::Range<i64>) -> Vec<Value> {
    users
        .map(|user| json!({"user_id": format!("u{user}"), "event_type": "a", "timestamp": START + user, "plan": "pro"}))
        .collect()
}

fn entries(pod: &Funneld, source: &str) -> Value {
    pod.query(&json!({"funnel_id": "f", "source": source}))["steps"][0]["entries"].clone()
}

fn duckdb(sql: &str) -> String {
    let program = "import duckdb, sys; duckdb.execute('SET enable_progress_bar = false'); print(*duckdb.sql(sys.argv[1]).fetchall()[0])";
    output(Command::new("python3").args(["-c", program, sql])).trim().to_owned()
}

#[test]
fn duckdb_counts_each_record_once_after_crashes_and_compactions() {
    let (topic, scratch) = (Kafka::shared().topic(2), Scratch::new());
    let store = scratch.path("store");
    let launch = || {
        let quick_takeover = ["-X", "session.timeout.ms=2000", "-X", "heartbeat.interval.ms=300"];
        launch(&topic, "history.compact_after = '0s'").args(["--store", &store]).args(quick_takeover)
    };
    for (round, failpoint) in (0..).zip(["events-uploaded", "committed", "committed", "events-uploaded"]) {
        topic.produce(&entrants(round * 3000..(round + 1) * 3000));
        launch()
            .envs([("FUNNELD_FAILPOINT_FILE", scratch.write("failpoint", failpoint))])
            .spawn()
            .process
            .wait_for_exit(PATIENCE);
    }
    let mut pod = launch().start();
    pod.wait_until_stored(12_000);
    topic.produce(&entrants(12_000..13_000));
    pod.wait_until_read(13_000);
    pod.restart();
    pod.wait_until_stored(13_000);

    let files = eventually("compaction", || {
        let listed = pod.get("/v1/tenants/default/files").json["files"].as_array()?.clone();
        let paths: Vec<_> = listed.iter().map(|name| format!("'{store}/{}'", name.as_str().unwrap())).collect();
        Some(paths.join(", ")).filter(|paths| !paths.contains("/recent/"))
    });
    pod.process.stop();
    let options = "union_by_name = true, hive_partitioning = false";
    let listed = format!("read_parquet([{files}], {options})");
    let sql =
        format!(r#"SELECT count(*), count(DISTINCT user_id), min("field.plan"), min(body->>'plan') FROM {listed}"#);
    assert_eq!(duckdb(&sql), "13000 13000 pro pro");
    let all = format!("read_parquet('{store}/generations/*/events/**/*.parquet', {options})");
    assert_eq!(duckdb(&format!(r#"SELECT count(DISTINCT (topic, partition, "offset", ordinal)) FROM {all}"#)), "13000");
}

#[test]
fn a_job_on_s3_ends_and_answers_the_repeated_query_while_events_keep_arriving() {
    let (topic, s3) = (Kafka::shared().topic(2), S3::start());
    let config = "batch.patience = '0s'\nhistory.compact_after = '0s'";
    let pod = launch(&topic, config).args(["--store", S3::URL]).envs(s3.environment()).start();
    topic.produce(&entrants(0..100));
    pod.wait_until_stored(100);

    let query = json!({"funnel_id": "f", "segment_by": "plan"});
    let accepted = pod.post(QUERY, &query);
    assert_eq!(accepted.status, 202, "{}", accepted.text);
    let mut produced = 100;
    let mut produce_one = || {
        topic.produce(&entrants(produced..produced + 1));
        produced += 1;
        produced
    };
    let job = eventually("the job", || {
        produce_one();
        let job = pod.get(&format!("/v1/funnels/jobs/{}", accepted.json["job_id"].as_str().unwrap())).json;
        (job["status"] == "completed").then_some(job)
    });
    let produced = produce_one();
    pod.wait_until_stored(produced as u64);
    let again = pod.post(QUERY, &query);
    assert_eq!((again.status, &again.json), (200, &job["result"]));
    wait_until_equal(&json!(produced), || pod.post(QUERY, &query).json["segments"][0]["steps"][0]["entries"].clone());
}

#[test]
fn an_erasure_reaches_both_paths_and_survives_a_replay_of_the_whole_topic() {
    let (topic, scratch) = (Kafka::shared().topic(2), Scratch::new());
    let store = ["--store".to_owned(), scratch.path("store")];
    let mut pod = launch(&topic, "").args(&store).start();
    topic.produce(&script("ana:a@0 ana:b@1 bob:a@0"));
    pod.wait_until_stored(3);
    assert_eq!(entries(&pod, "batch"), 2);

    let erasure = pod.post("/v1/tenants/default/erasures", &json!({"user_id": "ana"}));
    assert_eq!(erasure.status, 202, "{}", erasure.text);
    assert_eq!(entries(&pod, "batch"), 1);
    wait_until_equal(&json!(1), || entries(&pod, "realtime"));
    topic.produce(&script("ana:a@5"));
    pod.wait_until_stored(4);
    pod.process.stop();

    std::fs::remove_dir_all(scratch.path("store/generations")).unwrap();
    let pod = launch(&topic, "").args(&store).start();
    pod.wait_until_stored(4);
    for source in ["realtime", "batch"] {
        let steps = &pod.query(&json!({"funnel_id": "f", "source": source}))["steps"];
        assert_eq!([&steps[0]["entries"], &steps[1]["entries"]], [2, 0], "{source}");
    }
}

#[test]
fn a_range_that_reaches_a_time_when_history_was_off_gets_a_warning() {
    let (topic, scratch) = (Kafka::shared().topic(1), Scratch::new());
    let count = |users: std::ops::Range<i64>, flags: &[&str]| {
        topic.produce(&entrants(users.clone()));
        let pod = launch(&topic, "").args(["--store", &scratch.path("store")]).args(flags).start();
        pod.wait_until_read(users.end as u64);
        pod
    };
    count(0..10, &[]).process.stop();
    count(10..20, &["--no-history"]).process.stop();
    let pod = count(20..30, &[]);
    pod.wait_until_stored(30);

    let answer = pod.query(&json!({"funnel_id": "f", "source": "batch"}));
    assert_eq!((&answer["steps"][0]["entries"], entries(&pod, "auto")), (&json!(20), json!(30)));
    assert!(answer["warnings"].to_string().contains("History was off"), "{answer}");
}

/// In KiB.
fn resident_memory(pod: &Funneld) -> u64 {
    let metrics = pod.probe("/metrics").text;
    let bytes = metrics.lines().find_map(|line| line.strip_prefix("process_resident_memory_bytes ")).unwrap();
    bytes.parse::<f64>().unwrap() as u64 >> 10
}

#[test]
fn unread_downloads_of_a_list_share_it() {
    let scratch = Scratch::new();
    let event = |n| format!("{}\n", json!({"user_id": format!("{n:04000}"), "event_type": "a", "timestamp": START}));
    let file = scratch.write("events.ndjson", (0..5000).map(event).collect::<String>());
    let funnel = json!({"funnel_id": "f", "steps": [{"event_type": "a"}], "conversion_window": "1h"});
    let pod = Funneld::run().funnels(&funnel).args(["--events", &file, "--checkpoint-interval", "300ms"]).start();
    pod.wait_until_stored(5000);
    let who = json!({"query": {"funnel_id": "f"}, "step": 0});
    let download = || pod.request(Method::POST, "/v1/funnels/users.csv").json(&who).send().unwrap();
    let whole = eventually("the list", || Some(download()).filter(|reply| reply.status() == 200)).text().unwrap();
    assert_eq!(whole.lines().count(), 5001);

    let before = resident_memory(&pod);
    let mut unread: Vec<_> = (0..24).map(|_| download()).collect();
    assert!(unread.iter().all(|reply| reply.status() == 200));
    let grown = resident_memory(&pod).saturating_sub(before);
    assert!(grown < 150 << 10, "24 downloads of 20 MB took {grown} KiB");
    assert_eq!(unread.remove(0).text().unwrap(), whole);
}

#[test]
fn a_live_answer_over_its_limit_is_refused_or_left_to_the_batch_path() {
    let scratch = Scratch::new();
    let event = |n: i64| {
        let event = json!({"user_id": n, "event_type": "a", "timestamp": START + n / 800 * 3_600_000, "shop": n % 800});
        format!("{event}\n")
    };
    let file = scratch.write("events.ndjson", (0..8000).map(event).collect::<String>());
    let steps: Vec<_> = (0..32).map(|step| json!({"event_type": if step == 0 { "a" } else { "b" }})).collect();
    let funnel = json!({"funnel_id": "f", "steps": steps, "conversion_window": "1h", "segments": ["shop"]});
    let pod = Funneld::run().funnels(&funnel).args(["--events", &file]).config("batch.patience = '0s'").start();
    pod.wait_until_read(8000);
    let ask = |source| {
        pod.post(QUERY, &json!({"funnel_id": "f", "segment_by": "shop", "cohort_by": "entry_hour", "source": source}))
    };
    let refused = ask("realtime");
    assert_eq!(refused.status, 422);
    assert!(refused.text.contains("over the limit of 209715 rows of steps or 64.0 MiB"), "{}", refused.text);
    assert_eq!(ask("auto").status, 202);
}

#[test]
fn one_call_erases_a_list_and_the_erasures_come_in_pages() {
    const ERASURES: &str = "/v1/tenants/default/erasures";
    let topic = Kafka::shared().topic(2);
    let pod = launch(&topic, "").start();
    topic.produce(&script("7:a@0 ~7:a@0 8:a@0 ~9:a@0 ana:a@0 bob:a@0"));
    pod.wait_until_stored(6);
    let first = pod.post(ERASURES, &json!({"user_ids": [7, "8"], "anonymous_ids": [9]})).json;
    let second = pod.post(ERASURES, &json!({"user_id": "ana"})).json;
    assert_eq!([&first["ids_erased"], &entries(&pod, "batch")], [3, 2]);
    wait_until_equal(&json!(2), || entries(&pod, "realtime"));

    let page = pod.get(&format!("{ERASURES}?limit=1")).json;
    assert_eq!(page["erasures"][0]["erasure_id"], second["erasure_id"]);
    let page = pod.get(&format!("{ERASURES}?limit=1&before={}", page["next"])).json;
    assert_eq!([&page["erasures"][0]["erasure_id"], &page["next"]], [&first["erasure_id"], &Value::Null]);
    for refused in [pod.get(&format!("{ERASURES}?limit=0")), pod.post(ERASURES, &json!({"user_ids": []}))] {
        assert_eq!(refused.status, 400, "{}", refused.text);
    }
}

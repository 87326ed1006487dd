//! ClickHouse as a source and as a sink, against its real engine.

use std::process::Command;

use serde_json::{Value, json};

use crate::rig::{Outcome, SHOP, STEPS, funneld, ndjson, users};
use crate::support::{Funneld, Process, Reply, Scratch, binary, free_port, repository, wait_until_equal};

struct ClickHouse {
    url: String,
    process: Process,
    scratch: Scratch,
}

impl ClickHouse {
    fn start() -> Self {
        let (port, mut server) = (free_port(), Command::new("python3"));
        server.arg(repository("tests/inputs/clickhouse.py")).arg(port.to_string());
        let process = Process::spawn(server);
        process.wait_for_port(port);
        Self { url: format!("http://127.0.0.1:{port}"), process, scratch: Scratch::new() }
    }

    fn ask(&self, statement: &str) -> Reply {
        Reply::to(
            reqwest::blocking::Client::builder().no_proxy().build().unwrap().post(&self.url).body(statement.to_owned()),
        )
    }

    #[track_caller]
    fn execute(&self, statement: &str) {
        let reply = self.ask(statement);
        assert_eq!(reply.status, 200, "{}", reply.text);
    }

    fn toml(&self, keys: &str) -> String {
        format!("[clickhouse]\nurl = '{}'\n{keys}\n", self.url)
    }

    fn analyze(&self, keys: &str, words: &[&str]) -> Outcome {
        let config = self.scratch.write("funneld.toml", self.toml(keys));
        Outcome::of(binary().args(["analyze", "--clickhouse", "--config", &config]).args(words), b"")
    }
}

/// With anonymous visits, copies, fast clocks, missing times and other tenants.
fn traffic() -> Vec<Value> {
    let mut random = fastrand::Rng::with_seed(1);
    let event = |_| {
        let (time, user) = (1_712_000_000_000 + random.i64(0..20 * 86_400_000), random.u32(..60));
        let spelled = |time| jiff::Timestamp::from_millisecond(time).unwrap().to_string();
        let event = json!({
            "tenant_id": (["acme", "acme", "zeta", ""][random.usize(..4)]),
            "user_id": (random.u8(..3) > 0).then(|| format!("u{user}")),
            "anonymous_id": if random.bool() { format!("d{}", user + random.u32(..2)) } else { ["", "null"][random.usize(..2)].into() },
            "event_type": (["view", "cart", "buy", "help", "it's\t\\"][random.usize(..5)]),
            "event_id": random.u64(..).to_string(),
            "timestamp": (random.u8(..9) > 0).then(|| spelled(time + [0, 0, 0, 3_000_000_000][random.usize(..4)])),
            "received_at": spelled(time + 500),
            "properties": json!({"plan": (["pro", "free"][random.usize(..2)])}).to_string(),
        });
        vec![event; random.usize(1..3)]
    };
    (0..1500).flat_map(event).collect()
}

#[test]
fn a_table_gives_the_answers_of_a_file() {
    let (server, rows) = (ClickHouse::start(), ndjson(&traffic()));
    let file = server.scratch.write("events", &rows);
    server.execute(
        "CREATE TABLE typed (tenant_id LowCardinality(String), user_id Nullable(String), anonymous_id String, event_id UInt64,
         event_type LowCardinality(String), timestamp Nullable(DateTime64(3)), received_at DateTime64(6, 'Asia/Kolkata'),
         properties String) ENGINE = MergeTree ORDER BY (tenant_id, event_type)",
    );
    server.execute(&format!(
        "INSERT INTO typed SETTINGS date_time_input_format = 'best_effort' FORMAT JSONEachRow\n{rows}"
    ));
    server.execute(
        "CREATE VIEW `odd `` names` AS SELECT tenant_id, user_id AS `who?`, anonymous_id, event_id, event_type, received_at,
         toUnixTimestamp64Milli(timestamp) AS ts, map('plan', JSONExtractString(properties, 'plan')) AS properties FROM typed",
    );
    let questions: [&[&str]; 4] = [
        &["--steps", "view,cart,buy", "--tenant", "acme", "--segment-by", "plan"],
        &[
            "--steps",
            "view,it's\t\\",
            "--tenant",
            "default",
            "--window",
            "1d",
            "--from",
            "2024-04-08",
            "--to",
            "2024-04-10",
        ],
        &["--steps", "view,cart", "--tenant", "zeta", "--order-mode", "consecutive", "--did", "buy"],
        &["--steps", "view,x') OR 1 = 1 --", "--tenant", "acme"],
    ];
    let answer = |outcome: Outcome| {
        let mut response = outcome.json();
        response["warnings"]
            .as_array_mut()
            .unwrap()
            .retain(|warning| !warning.as_str().unwrap().starts_with("Rejected"));
        response["computed_at"].take();
        response
    };
    for question in questions.map(|words| [words, &["--format", "json"]].concat()) {
        let expected = answer(Outcome::of(binary().args(["analyze", &file]).args(&question), b""));
        assert!(users(&expected)[0] > 5);
        for keys in ["events_table = 'default.typed'", "events_table = 'odd ` names'\nuser_column = 'who?'"] {
            assert_eq!(answer(server.analyze(keys, &question)), expected, "{keys} {question:?}");
        }
    }
    let log = server.process.log();
    let narrowed =
        log.lines().find(|line| line.contains("`typed` WHERE") && line.contains("fromUnixTimestamp64Milli(toInt64("));
    assert!(narrowed.unwrap().split(' ').next().unwrap().parse::<u32>().unwrap() < 100, "{log}");
    assert!(!log.contains("OR 1 = 1"));

    server.analyze("events_table = 'absent'", &["--steps", "a"]).assert_refused("UNKNOWN_TABLE");
    let config = server.scratch.write("funneld.toml", server.toml("events_table = 'typed'"));
    assert!(funneld(&format!("check --config {config}")).stdout.contains("the table of events can be read"));
}

#[test]
fn each_night_rewrites_the_results() {
    let server = ClickHouse::start();
    server.execute(
        "CREATE TABLE events (user_id String, event_type String, timestamp DateTime('UTC'), plan String) ENGINE = Log",
    );
    server.execute(&format!("INSERT INTO events FORMAT CSVWithNames\n{SHOP}"));
    let keys = "events_table = 'events'\nresults_table = 'funnel_results'\nresults_range = '9000d'";
    assert_eq!(server.analyze(keys, &STEPS.split(' ').collect::<Vec<_>>()).users(), [3, 2, 1]);

    let night = |steps: &[&str], segments: Value, expected: &str| {
        let steps: Vec<_> = steps.iter().map(|name| json!({"event_type": name})).collect();
        let funnel = json!({"funnel_id": "f", "steps": steps, "conversion_window": "7d", "segments": segments});
        let results = || {
            let columns = "segment_key, cohort_date, toHour(time_range_end), groupArray(user_count)";
            let rows = "SELECT * FROM funnel_results FINAL ORDER BY step_index";
            server.ask(&format!("SELECT {columns} FROM ({rows}) GROUP BY ALL ORDER BY ALL")).text
        };
        // The night must begin after the process is up, however long that takes.
        let pod =
            (2..).map(|power| jiff::Timestamp::now() + jiff::SignedDuration::from_secs(1 << power)).find_map(|at| {
                let config = format!("{}[batch]\nnightly_at = '{}'", server.toml(keys), at.strftime("%T"));
                let pod = Funneld::run()
                    .args(["--events", &server.scratch.write("live", "")])
                    .funnels(&funnel)
                    .config(&config)
                    .start();
                pod.wait_until_read(0);
                (jiff::Timestamp::now() + jiff::SignedDuration::from_secs(2) < at).then_some(pod)
            });
        wait_until_equal(&expected.to_owned(), results);
        drop(pod);
    };
    let totals = "\t2024-04-06\t0\t[2,1,1]\n\t2024-04-13\t0\t[1,1,0]\n";
    let segments = "{\"plan\":\"free\"}\t2024-04-13\t0\t[1,1,0]\n{\"plan\":\"pro\"}\t2024-04-06\t0\t[2,1,1]\n";
    night(&["view", "cart", "buy"], json!(["plan"]), &format!("{totals}{segments}"));
    night(&["buy", "view"], json!([]), "\t2024-04-06\t0\t[1,1]\n\t2024-04-07\t0\t[1,0]\n");
}

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use regex::Regex;
use serde_json::{Value, json};

use crate::shop;
use crate::support::{Funneld, Kafka, Process, Redis, Reply, Scratch, free_port, output, repository, wait_until_equal};

const ALERTS: &str = "config/helm/monitoring/alerts.yaml";
const DASHBOARD: &str = "config/helm/monitoring/dashboard.json";
const RUNBOOK: &str = "docs/runbook.md";

fn read(path: &str) -> String {
    fs::read_to_string(repository(path)).unwrap()
}

/// The first group of each match.
fn find_all(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

/// A funneld that has counted 15 events, stored them and answered a query.
fn healthy(redis: &Redis) -> Funneld {
    let topic = Kafka::shared().topic(2);
    topic.produce(&shop::visits(0..10));
    let launch = Funneld::run().topic(&topic).redis(redis).funnels(&shop::funnel());
    let funneld = launch.args(["--checkpoint-interval", "1s"]).start();
    funneld.wait_until_read(15);
    funneld.wait_until_stored(15);
    funneld.query(&shop::query());
    funneld
}

#[test]
fn every_metric_that_alerts_dashboard_or_runbook_name_is_exported() {
    let named = find_all(r"\b((funneld|process)_\w+)", &[ALERTS, DASHBOARD, RUNBOOK].map(read).concat());
    assert!(named.len() > 20, "{named:?}");
    let redis = Redis::start();
    let funneld = healthy(&redis);
    wait_until_equal(&BTreeSet::new(), || {
        let metrics = funneld.metrics();
        named.iter().filter(|name| metrics.values(name).is_empty()).collect()
    });
}

#[test]
fn every_alert_links_to_its_entry_in_the_runbook() {
    let (rules, runbook) = (read(ALERTS), read(RUNBOOK));
    let alerts = find_all(r"alert: (\w+)", &rules);
    assert_eq!(find_all(r"(?m)^#+ (Funneld\w+)$", &runbook), alerts);
    let anchors = Vec::from_iter(alerts.iter().map(|alert| alert.to_lowercase()));
    assert_eq!(find_all(r"runbook_url: docs/runbook.md#(\w+)", &rules), anchors);
}

#[test]
#[ignore = "run by scripts/test-deployment"]
fn promtool_accepts_the_rules_and_their_tests_pass() {
    output(Command::new("promtool").args(["check", "rules"]).arg(repository(ALERTS)));
    output(Command::new("promtool").args(["test", "rules"]).arg(repository("tests/operations/alerts.yaml")));
    output(
        Command::new("promtool")
            .args(["check", "config", "--syntax-only"])
            .arg(repository("config/compose/prometheus.yaml")),
    );
}

#[test]
#[ignore = "run by scripts/test-deployment"]
fn prometheus_scrapes_funneld_fills_every_panel_and_raises_no_alert() {
    let redis = Redis::start();
    let funneld = healthy(&redis);
    let prometheus = Prometheus::scraping(&funneld);
    wait_until_equal(&json!("15"), || prometheus.query("sum(funneld_records_total)")[0]["value"][1].clone());

    let dashboard: Value = serde_json::from_str(&read(DASHBOARD)).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().filter_map(|panel| panel["targets"].as_array());
    let expression =
        |target: &Value| target["expr"].as_str().unwrap().replace("$job", "funneld").replace("$__rate_interval", "1m");
    let expressions = Vec::from_iter(targets.flatten().map(expression));
    assert!(expressions.len() > 10);
    wait_until_equal(&Vec::new(), || expressions.iter().filter(|it| prometheus.query(it)[0].is_null()).collect());

    wait_until_equal(&json!([]), || prometheus.query("ALERTS"));
    drop(redis);
    wait_until_equal(&json!("FunneldRedisDown"), || prometheus.query("ALERTS")[0]["metric"]["alertname"].clone());
}

struct Prometheus {
    address: String,
    _process: Process,
    _scratch: Scratch,
}

impl Prometheus {
    fn scraping(funneld: &Funneld) -> Self {
        let (scratch, address) = (Scratch::new(), format!("127.0.0.1:{}", free_port()));
        let targets = [format!("127.0.0.1:{}", funneld.metrics_port)];
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [repository(ALERTS)],
            "scrape_configs": [{"job_name": "funneld", "static_configs": [{"targets": targets}]}],
        });
        let mut command = Command::new("prometheus");
        command.args(["--config.file", &scratch.write("prometheus.yaml", config.to_string())]);
        command.args(["--storage.tsdb.path", &scratch.path("data"), "--web.listen-address", &address]);
        Self { address, _process: Process::spawn(command), _scratch: scratch }
    }

    /// The series of an instant query; `null` if it failed.
    fn query(&self, expression: &str) -> Value {
        let endpoint = format!("http://{}/api/v1/query", self.address);
        let url = url::Url::parse_with_params(&endpoint, [("query", expression)]).unwrap();
        Reply::get(url.as_str()).json.pointer("/data/result").cloned().unwrap_or_default()
    }
}

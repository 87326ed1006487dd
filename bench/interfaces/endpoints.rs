//! A process that holds 1,000 events, and one that holds 10M, sorted. Each figure is the median of three calls.
//! Batch questions differ in their window, so none is answered from the cache.

use reqwest::Method;
use serde_json::{Value, json};

use super::{Table, sizes, with};
use crate::Options;
use crate::clickhouse::funnel;
use crate::feed::{EventFile, catch_up};
use crate::report::{Report, median, timed};
use crate::support::{Browser, Funneld, Reply};
use crate::traffic::Traffic;

const QUERY: &str = "/v1/funnels/query";
const FUNNELS: &str = "/v1/tenants/t0/funnels";

pub fn run(options: &Options, _: &mut Report) {
    let pods = sizes(options, 10_000_000).map(start);
    let pods = pods.each_ref().map(|(pod, _)| pod);
    live(pods);
    batch(pods);
    page(pods);
    others(pods);
}

fn start(traffic: Traffic) -> (Funneld, EventFile) {
    let mut file = EventFile::new();
    file.append(traffic.stream());
    let launch =
        Funneld::run().args(["--events", &file.path, "--checkpoint-interval", "2s"]).funnels(&traffic.funnels());
    let pod = launch.config("history.compact_after = '1s'\nbatch.patience = '20s'").start();
    catch_up(&pod, file.events);
    pod.wait_until_stored(file.events);
    let unsorted = || pod.get("/v1/tenants/t0/files").text.matches("/recent/").count();
    while let before @ 1.. = unsorted() {
        pod.process.wait_for("compaction went on", || unsorted() < before);
    }
    (pod, file)
}

/// The seconds that each pod takes. `call` is given a number that it has not had before.
fn time(pods: [&Funneld; 2], call: impl Fn(&Funneld, u64) -> Reply) -> [f64; 2] {
    let mut serial = 0..;
    pods.map(|pod| {
        let (seconds, reply) = median(|| timed(|| call(pod, serial.next().unwrap())));
        assert!((200..300).contains(&reply.status), "{}", reply.text);
        seconds
    })
}

fn live(pods: [&Funneld; 2]) {
    let (mut table, query) = (Table::default(), json!({"tenant_id": "t0", "funnel_id": "f0", "source": "realtime"}));
    for (name, changes) in [
        ("live query", json!({})),
        ("  users by country", json!({"count_by": "users", "segment_by": "country"})),
        ("  by date", json!({"cohort_by": "entry_date"})),
        ("  by hour", json!({"cohort_by": "entry_hour"})),
        ("  by country and date", json!({"segment_by": "country", "cohort_by": "entry_date"})),
    ] {
        table.row(name, time(pods, |pod, _| pod.post(QUERY, &with(&query, &changes))));
    }
}

fn batch(pods: [&Funneld; 2]) {
    let mut table = Table::default();
    let query = |serial: u64| json!({"tenant_id": "t0", "funnel": funnel(86_400 + serial), "count_by": "users"});
    for (name, changes) in [
        ("batch query", json!({})),
        ("  by country", json!({"segment_by": "country"})),
        ("  by date", json!({"cohort_by": "entry_date"})),
        (
            "  filtered on a field with no column",
            json!({"filters": [{"field": "path", "op": "contains", "value": "7"}]}),
        ),
        ("  of an audience by behaviour", json!({"audience": {"did": [{"event_type": "action_9"}]}})),
        ("  of an audience by trait", json!({"audience": {"traits": [{"field": "plan", "op": "not_exists"}]}})),
        ("  sampled", json!({"sample": 0.1})),
    ] {
        table.row(name, time(pods, |pod, serial| pod.post(QUERY, &with(&query(serial), &changes))));
    }
    table.row("  repeated", time(pods, |pod, _| pod.post(QUERY, &query(0))));
    for (first, path) in [(10, "users"), (20, "users.csv"), (30, "journeys")] {
        let body = |serial| json!({"query": query(first + serial), "step": 1, "outcome": "dropped"});
        table.row(path, time(pods, |pod, serial| pod.post(&format!("/v1/funnels/{path}"), &body(serial))));
    }
}

/// From a reload until the view shows what it is for.
fn page(pods: [&Funneld; 2]) {
    let (mut table, browser) = (Table::default(), Browser::open(&pods[0].url("/")));
    let range = "tenant=t0&id=f0&from=2024-07-01&to=2024-07-14";
    for (name, view, shown) in [
        ("page: today", "today?tenant=t0".to_owned(), ".bars .count"),
        ("  one funnel", format!("funnel?{range}"), ".bars .count"),
        ("  the editor's preview", format!("edit?{range}"), "#preview .bars .count"),
        ("  operations", "operations?tenant=t0".to_owned(), "table td"),
    ] {
        let open = |pod: &Funneld| {
            browser.visit("about:blank");
            timed(|| {
                browser.visit(&pod.url(&format!("/#{view}")));
                browser.wait_for_text(shown, "");
            })
        };
        table.row(name, pods.map(|pod| median(|| open(pod)).0));
    }
}

fn others(pods: [&Funneld; 2]) {
    let mut table = Table::default();
    let tenant = ["funnels", "funnels/f0", "suggestions", "files"].map(|path| format!("tenants/t0/{path}"));
    for path in ["status", "session", "rejections", "openapi.json"].into_iter().chain(tenant.iter().map(String::as_str))
    {
        table.row(&format!("GET {path}"), time(pods, |pod, _| pod.get(&format!("/v1/{path}"))));
    }
    table.row("GET /metrics", time(pods, |pod, _| pod.probe("/metrics")));

    let draft = |serial: u64, window| with(&funnel(window), &json!({"funnel_id": format!("new{serial}")}));
    let change = |pod: &Funneld, method, serial, body: &Value| {
        Reply::to(pod.request(method, &format!("{FUNNELS}/new{serial}")).header("If-Match", "*").json(body))
    };
    table.row("create a funnel", time(pods, |pod, serial| pod.post(FUNNELS, &draft(serial, 60))));
    table.row("replace it", time(pods, |pod, serial| change(pod, Method::PUT, serial, &draft(serial, 120))));
    table.row("delete it", time(pods, |pod, serial| change(pod, Method::DELETE, serial, &Value::Null)));
    let erase =
        |pod: &Funneld, serial| pod.post("/v1/tenants/t0/erasures", &json!({"user_id": format!("user_{serial}")}));
    table.row("erase a user", time(pods, erase));
}

//! The HTTP API, against the real binary.

#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code, reason = "the benchmark uses the rest")]
#[path = "../../bench/usage.rs"]
mod usage;

mod access;
mod commands;
mod config;
mod connections;
mod funnels;
mod fuzz;
mod questions;
mod refusals;
mod set_aside;
mod sizes;
mod suggestions;

use reqwest::Method;
use serde_json::{Value, json};
use support::{Funneld, Launch, Reply, Scratch, eventually};

const QUERY: &str = "/v1/funnels/query";
const FUNNELS: &str = "/v1/tenants/acme/funnels";

/// In each of two tenants twelve users visit, and every third buys. All that is globex's has "globex" in it.
fn events() -> Vec<Value> {
    let mut events = Vec::new();
    for (tenant, n) in ["acme", "globex"].into_iter().flat_map(|tenant| (0..12).map(move |n| (tenant, n))) {
        for (minute, event_type) in ["visit", if n % 3 == 0 { "buy" } else { "leave" }].into_iter().enumerate() {
            events.push(json!({
                "tenant_id": tenant, "user_id": format!("{tenant}-{n:02}"), "event_type": event_type,
                "timestamp": format!("2024-04-06T10:{minute:02}:{n:02}Z"),
                "properties": {"plan": format!("{tenant} plan {}", n % 2), "email": format!("{n}@{tenant}.example")},
            }));
        }
    }
    events
}

fn funnel(tenant: &str, id: &str) -> Value {
    let steps = json!([{"event_type": "visit"}, {"event_type": "buy"}]);
    json!({"tenant_id": tenant, "funnel_id": id, "conversion_window": "1h", "steps": steps})
}

/// A pod that reads `events`, with the funnel `filed` in each tenant, and 4 GiB of address space.
fn launch(events: &[Value]) -> (Launch, Scratch) {
    launch_with(events, &json!([funnel("acme", "filed"), funnel("globex", "filed")]))
}

fn launch_with(events: &[Value], funnels: &Value) -> (Launch, Scratch) {
    let scratch = Scratch::new();
    let path = scratch.write("events.ndjson", events.iter().map(|event| format!("{event}\n")).collect::<String>());
    let launch = Funneld::run().args(["--events", &path, "--checkpoint-interval", "1s"]).ulimit("-v 4194304");
    (launch.funnels(funnels), scratch)
}

/// The same, once it has read and stored them.
fn start(events: &[Value]) -> (Funneld, Scratch) {
    let (launch, scratch) = launch(events);
    let pod = launch.start();
    pod.wait_until_stored(events.len() as u64);
    (pod, scratch)
}

/// The reply to a question, once it is no longer a job.
fn ask(pod: &Funneld, path: &str, body: &Value) -> Reply {
    eventually("a batch job", || Some(pod.post(path, body)).filter(|reply| reply.status != 202))
}

/// Prints the figure too, for `--nocapture`.
#[track_caller]
fn assert_peak_memory(pod: &Funneld, what: &str, limit_mib: f64) {
    let peak = usage::peak_memory_mib(&pod.process);
    println!("{what}: {peak:.0} MiB at the peak");
    assert!(peak < limit_mib, "{what}: {peak:.0} MiB");
}

fn edit(pod: &Funneld, method: Method, path: &str, etag: &str, body: &Value) -> Reply {
    Reply::to(pod.request(method, path).header("If-Match", etag).json(body))
}

#[track_caller]
fn assert_refused(reply: &Reply, status: u16, code: &str, words: &str) {
    let error = &reply.json["error"];
    assert_eq!((reply.status, error["code"].as_str()), (status, Some(code)), "{}", reply.text);
    assert!(error["message"].as_str().unwrap().contains(words), "{}", reply.text);
}

fn counts(answer: &Value) -> Vec<i64> {
    answer["steps"].as_array().unwrap().iter().map(|step| step["count"].as_i64().unwrap()).collect()
}

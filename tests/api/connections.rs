//! Callers that connect and then stall.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Funneld, PATIENCE, Reply, eventually};
use crate::{QUERY, assert_refused, events, funnel, launch, launch_with, usage};

const ADMIN: &str = "secret-of-the-admin";
const ACME: &str = "secret-of-acme-reader";
const GLOBEX: &str = "secret-of-globex-reader";

fn tokens() -> String {
    format!(
        r#"api.tokens = [
            {{ role = "admin", token = "{ADMIN}" }},
            {{ role = "read", tenant = "acme", token = "{ACME}" }},
            {{ role = "read", tenant = "globex", token = "{GLOBEX}" }},
        ]"#
    )
}

fn get(pod: &Funneld, token: &str, path: &str) -> Reply {
    Reply::to(pod.request(Method::GET, path).bearer_auth(token))
}

fn connect(port: u16) -> TcpStream {
    let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// Sends a request's head, and reads no more than the first status of the reply.
fn begin(pod: &Funneld, token: &str, route: &str, headers: &str) -> (TcpStream, String) {
    let mut socket = connect(pod.port);
    let head = format!("{route} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n{headers}\r\n");
    socket.write_all(head.as_bytes()).unwrap();
    let mut status = [0; 12];
    socket.read_exact(&mut status).unwrap();
    (socket, String::from_utf8_lossy(&status[9..]).into_owned())
}

/// A query that has its slot, and whose body of `length` bytes the pod is waiting for.
fn begin_upload(pod: &Funneld, token: &str, length: usize) -> TcpStream {
    let headers = format!("Expect: 100-continue\r\nConnection: close\r\nContent-Length: {length}\r\n");
    let (socket, status) = begin(pod, token, "POST /v1/funnels/query", &headers);
    assert_eq!(status, "100");
    socket
}

fn rest_of(mut socket: TcpStream) -> String {
    let mut text = String::new();
    socket.read_to_string(&mut text).unwrap();
    text
}

#[test]
fn idle_connections_are_cheap_and_starve_neither_checkpoints_nor_callers_nor_probes() {
    let (launch, scratch) = launch(&events());
    let pod = launch.ulimit("-n 512").start();
    pod.wait_until_stored(events().len() as u64);
    let query = json!({"tenant_id": "acme", "funnel_id": "filed"}).to_string();
    let mut in_use = begin_upload(&pod, "", query.len());

    let before = usage::memory_mib(&pod.process);
    let _idle: Vec<_> = (0..300).flat_map(|_| [pod.port, pod.metrics_port].map(connect)).collect();
    assert_eq!([pod.get("/v1/session").status, pod.probe("/healthz").status], [200, 200]);
    let grown = usage::memory_mib(&pod.process) - before;
    println!("600 idle connections, of which 192 stay open: {grown:.1} MiB");
    assert!(grown < 30.0, "{grown} MiB");
    assert!(pod.metrics().sum("funneld_http_connections_shed_total") >= 400.0);

    let mut file = std::fs::File::options().append(true).open(scratch.path("events.ndjson")).unwrap();
    writeln!(file, "{}", events()[0]).unwrap();
    pod.wait_until_stored(events().len() as u64 + 1);
    in_use.write_all(query.as_bytes()).unwrap();
    assert!(rest_of(in_use).contains("200 OK"));
}

#[test]
fn a_connection_that_sends_no_request_is_closed_and_a_body_that_never_comes_times_out() {
    let (launch, _scratch) = launch(&events());
    let pod = launch.config("api = { idle_timeout = '1s', timeout = '1s' }\nbatch.patience = '0s'").start();
    let silent = connect(pod.port);
    let mut half_sent = connect(pod.metrics_port);
    write!(half_sent, "GET /healthz HTTP/1.1\r\n").unwrap();
    let (kept_alive, _) = begin(&pod, "", "GET /v1/session", "");
    let upload = begin_upload(&pod, "", 9);

    assert_eq!([silent, half_sent].map(rest_of), ["", ""]);
    assert!(rest_of(kept_alive).contains("admin"));
    let answer = rest_of(upload);
    assert!(answer.contains("504") && answer.contains("api.timeout"), "{answer}");
}

#[test]
fn one_tokens_unfinished_uploads_hold_up_no_other_token() {
    let (launch, _scratch) = launch(&events());
    let pod = launch.config(&format!("{}\napi.timeout = '1h'", tokens())).start();
    let mut uploads: Vec<_> = (0..128).map(|_| begin_upload(&pod, ACME, 1 << 20)).collect();
    for upload in &mut uploads {
        upload.write_all(&[b' '; 40_000]).unwrap();
    }
    assert_refused(&get(&pod, ACME, "/v1/session"), 429, "busy", "api.max_requests");
    assert_eq!(get(&pod, ADMIN, "/v1/status").status, 200);
    let large = format!("{}{}", json!({"funnel_id": "filed"}), " ".repeat(100_000));
    let ask = || Reply::to(pod.request(Method::POST, QUERY).bearer_auth(GLOBEX).body(large.clone())).status;
    assert_eq!(eventually("the partition to open", || Some(ask()).filter(|status| ![202, 503].contains(status))), 200);

    drop(uploads);
    pod.process.wait_for("the slots were free", || get(&pod, ACME, "/v1/session").status == 200);
}

#[test]
fn a_strangers_body_is_refused_unread_and_headers_are_bounded() {
    let (launch, _scratch) = launch(&events());
    let pod = launch.config(&tokens()).start();
    for route in ["POST /v1/internal/peer", "POST /v1/funnels/query"] {
        let (_, status) = begin(&pod, "a-guess", route, "Expect: 100-continue\r\nContent-Length: 4000000\r\n");
        assert_eq!(status, "401", "{route}");
    }
    let padded = |bytes| begin(&pod, ADMIN, "GET /v1/session", &format!("Padding: {}\r\n", "x".repeat(bytes))).1;
    assert_eq!([65_000, 65_536].map(padded), ["200", "431"]);
}

/// Funnels of acme whose list is 12 MB long, which is more than a socket buffers.
fn long_list() -> Value {
    let padded = |n| {
        let mut funnel = funnel("acme", &format!("f{n}"));
        funnel["steps"][0]["filters"] = json!([{"field": "a", "op": "in", "value": vec!["x".repeat(8000); 100]}]);
        funnel
    };
    (0..15).map(padded).collect()
}

#[test]
fn a_tokens_unread_answers_are_bounded_in_size() {
    let (launch, _scratch) = launch_with(&events(), &long_list());
    let pod = launch.config(&format!("{}\napi.timeout = '1h'", tokens())).start();
    let unread: Vec<_> = (0..8).map(|_| begin(&pod, ACME, "GET /v1/tenants/acme/funnels", "")).collect();
    let statuses: Vec<_> = unread.iter().map(|(_, status)| status).collect();
    assert_eq!(statuses, ["200", "200", "200", "200", "200", "200", "429", "429"]);
    assert_eq!(get(&pod, ADMIN, "/v1/tenants/acme/funnels").json["funnels"].as_array().unwrap().len(), 15);
}

#[test]
fn an_unread_answer_loses_its_connection_and_its_slot() {
    let (launch, _scratch) = launch_with(&events(), &long_list());
    let pod = launch.config("api = { timeout = '3s', max_requests = 1 }").start();
    let (unread, _) = eventually("the list to be under way", || {
        Some(begin(&pod, "", "GET /v1/tenants/acme/funnels", "")).filter(|(_, status)| status == "200")
    });
    pod.process.wait_for("the only slot was free", || pod.get("/v1/session").status == 200);
    assert!(!rest_of(unread).ends_with("}]}"));
}

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use reqwest::Method;
use serde_json::json;

use crate::support::{Reply, eventually};
use crate::{assert_refused, events, launch, start};

#[test]
fn every_refusal_has_one_shape_and_names_its_cause() {
    let (pod, _scratch) = start(&events());
    let raw = |body: &[u8]| Reply::to(pod.request(Method::POST, "/v1/funnels/query").body(body.to_vec()));
    assert_refused(&pod.get("/v1/nothing"), 404, "not_found", "openapi.json");
    assert_refused(&pod.get("/v1/funnels/query"), 405, "method_not_allowed", "method");
    assert_refused(&pod.get("/v1/tenants/%ff/funnels"), 400, "invalid", "UTF-8");
    assert_refused(&pod.get("/v1/tenants/a:b/funnels"), 400, "invalid", "tenant_id");
    assert_refused(&pod.get("/v1/funnels/jobs/..%2Fidentity"), 404, "not_found", "job");
    assert_refused(&raw(b"{"), 400, "invalid", "not JSON");
    assert_refused(&raw(&[b'['; 100_000]), 400, "invalid", "recursion");
    assert_refused(&raw(br#"{"funel_id": "filed"}"#), 400, "invalid", "funel_id");
    assert_refused(&raw(br#"{"tenant_id": "acme", "funnel_id": "none"}"#), 404, "not_found", "none");
    assert_eq!(raw("\u{feff}{\"tenant_id\": \"acme\", \"funnel_id\": \"filed\"}".as_bytes()).status, 200);

    let query =
        json!({"tenant_id": "acme", "funnel_id": "filed", "filters": [{"field": "a", "op": "regex", "value": "("}]});
    assert_eq!(pod.post("/v1/funnels/query", &query).json["error"]["field"], "filters[0].value");
    let query = json!({"tenant_id": "acme", "funnel_id": "filed", "segment_by": "plan", "source": "realtime"});
    assert_refused(&pod.post("/v1/funnels/query", &query), 422, "unanswerable", "plan");
}

#[test]
fn size_concurrency_and_time_are_limited() {
    let (launch, _scratch) = launch(&events());
    let pod = launch.config("[api]\nmax_body = '64KiB'\nmax_requests = 1\ntimeout = '3s'").start();
    assert_refused(&pod.post("/v1/funnels/query", &json!("x".repeat(70_000))), 413, "too_large", "api.max_body");

    // A body that never comes holds the only slot until its time is up.
    let mut stalled = eventually("a request to take the slot", || {
        let mut socket = TcpStream::connect(("127.0.0.1", pod.port)).unwrap();
        let head =
            "POST /v1/funnels/query HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n";
        socket.write_all(head.as_bytes()).unwrap();
        let mut status = [0; 12];
        socket.read_exact(&mut status).unwrap();
        (&status == b"HTTP/1.1 100").then_some(socket)
    });
    assert_refused(&pod.get("/v1/session"), 429, "busy", "api.max_requests");
    assert_eq!(pod.probe("/healthz").status, 200);
    let mut answer = String::new();
    stalled.read_to_string(&mut answer).unwrap();
    assert!(answer.contains("504") && answer.contains("api.timeout"), "{answer}");
    assert_eq!(pod.get("/v1/session").status, 200);
}

use reqwest::Method;
use serde_json::json;

use crate::support::Reply;
use crate::{assert_refused, edit, events, funnel, start};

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
fn every_route_refuses_a_query_parameter_that_it_does_not_know() {
    let (pod, _scratch) = start(&events());
    pod.post("/v1/tenants/acme/funnels", &funnel("acme", "made"));
    let document = pod.get("/v1/openapi.json").json;
    for (pattern, methods) in document["paths"].as_object().unwrap() {
        let path = pattern.replace("{tenant}", "acme").replace("{funnel}", "made").replace(['{', '}'], "");
        for method in methods.as_object().unwrap().keys() {
            let method = method.to_uppercase().parse().unwrap();
            let reply = edit(&pod, method, &format!("{path}?dry_run=true"), "*", &json!({}));
            assert_refused(&reply, 400, "invalid", "dry_run: unknown query parameter");
        }
    }
    assert_refused(&pod.get("/v1/openapi.json?format=yaml"), 400, "invalid", "format");
    assert_eq!(pod.get("/v1/tenants/acme/funnels/made?").status, 200);
}

use std::collections::BTreeSet;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Funneld, PATIENCE, Reply, Scratch, binary, eventually, free_port};
use crate::{assert_refused, events, funnel, launch, start};

const ADMIN: &str = "secret-of-the-admin";
const READER: &str = "secret-of-acme-reader";
const WRITER: &str = "secret-of-acme-writer";
const STRANGER: &str = "secret-of-globex-writer";

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Needs {
    AnyToken,
    Read,
    Write,
    Admin,
}

fn guarded() -> (Funneld, Scratch) {
    let (launch, scratch) = launch(&events());
    let file = scratch.write("token", format!("{WRITER}\n"));
    let config = format!(
        r#"batch.patience = "0s"
        api.tokens = [
            {{ role = "admin", token = "{ADMIN}" }},
            {{ role = "read", tenant = "acme", token = "{READER}" }},
            {{ role = "write", tenant = "acme", token_file = "{file}" }},
            {{ role = "write", tenant = "globex", token = "{STRANGER}" }},
        ]"#
    );
    let pod = launch.config(&config).envs([("RUST_LOG", "funneld=trace")]).start();
    let stored = || call(&pod, Some(ADMIN), "GET /v1/status", &Value::Null).json["records_stored"] == events().len();
    pod.process.wait_for("the events were stored", stored);
    (pod, scratch)
}

fn call(pod: &Funneld, token: Option<&str>, route: &str, body: &Value) -> Reply {
    let (method, path) = route.split_once(' ').unwrap();
    let request = pod.request(method.parse().unwrap(), path).header("If-Match", "*");
    let request = if body.is_null() { request } else { request.json(body) };
    let request = token.into_iter().fold(request, |request, token| request.bearer_auth(token));
    eventually("a batch job", || {
        Some(Reply::to(request.try_clone().unwrap()))
            .filter(|reply| reply.json["job_id"].is_null() || reply.status != 202)
    })
}

#[test]
fn every_route_refuses_those_whom_it_is_not_for() {
    let (pod, _scratch) = guarded();
    let query = json!({"tenant_id": "acme", "funnel_id": "filed"});
    let who = json!({"query": query, "step": 0});
    let none = Value::Null;
    let routes = [
        ("GET /v1/session", &none, Needs::AnyToken),
        ("POST /v1/funnels/query", &query, Needs::Read),
        ("POST /v1/funnels/users", &who, Needs::Read),
        ("POST /v1/funnels/users.csv", &who, Needs::Read),
        ("POST /v1/funnels/journeys", &who, Needs::Read),
        ("GET /v1/funnels/jobs/{job_id}", &none, Needs::Read),
        ("DELETE /v1/funnels/jobs/{job_id}", &none, Needs::Read),
        ("GET /v1/tenants/{tenant}/suggestions", &none, Needs::Read),
        ("GET /v1/tenants/{tenant}/funnels", &none, Needs::Read),
        ("POST /v1/tenants/{tenant}/funnels", &funnel("acme", "made"), Needs::Write),
        ("GET /v1/tenants/{tenant}/funnels/{funnel}", &none, Needs::Read),
        ("PUT /v1/tenants/{tenant}/funnels/{funnel}", &funnel("acme", "made"), Needs::Write),
        ("DELETE /v1/tenants/{tenant}/funnels/{funnel}", &none, Needs::Write),
        ("POST /v1/tenants/{tenant}/erasures", &json!({"user_id": "acme-01"}), Needs::Write),
        ("GET /v1/tenants/{tenant}/erasures", &none, Needs::Read),
        ("GET /v1/tenants/{tenant}/erasures/{erasure_id}", &none, Needs::Read),
        ("GET /v1/tenants/{tenant}/files", &none, Needs::Admin),
        ("GET /v1/status", &none, Needs::Admin),
        ("GET /v1/rejections", &none, Needs::Admin),
    ];
    let document = pod.get("/v1/openapi.json").json;
    let documented = document["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        methods.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    assert_eq!(documented.collect::<BTreeSet<_>>(), routes.iter().map(|route| route.0.to_owned()).collect());

    let job = job_of_acme(&pod);
    for (pattern, body, needs) in routes {
        let parts = [("{tenant}", "acme"), ("{funnel}", "made"), ("{erasure_id}", "1"), ("{job_id}", &job)];
        let route = parts.iter().fold(pattern.to_owned(), |route, (name, value)| route.replace(name, value));
        let status = |token| {
            let reply = call(&pod, token, &route, body);
            assert!(token != Some(STRANGER) || !reply.text.contains("acme"), "{route}: {}", reply.text);
            reply.status
        };
        assert_eq!(status(None), 401, "{route}");
        assert_eq!(status(Some("secret-of-the-admiN")), 401, "{route}");
        // Another tenant's job is not even known to exist.
        let hidden = if pattern.contains("jobs") { 404 } else { 403 };
        assert_eq!(status(Some(STRANGER)), if needs == Needs::AnyToken { 200 } else { hidden }, "{route}");
        for (token, grants) in [(READER, Needs::Read), (WRITER, Needs::Write), (ADMIN, Needs::Admin)] {
            let reply = call(&pod, Some(token), &route, body);
            if grants >= needs {
                assert!((200..300).contains(&reply.status), "{route}: {}", reply.text);
                assert!(token == ADMIN || !reply.text.contains("globex"), "{route}: {}", reply.text);
                break;
            }
            assert_eq!(reply.status, 403, "{route}");
        }
    }
    assert_eq!(call(&pod, Some(STRANGER), "GET /v1/tenants/globex/erasures/1", &none).status, 404);
    for token in [None, Some(ADMIN)] {
        assert_eq!(call(&pod, token, "POST /v1/internal/peer", &none).status, 401);
    }
    let log = pod.process.log();
    assert!(!log.contains("secret-of") && !log.contains("acme-01"));
    for deed in ["created funnel acme/made", "replaced funnel acme/made", "deleted funnel acme/made", "began erasure 1"]
    {
        assert!(log.lines().any(|line| line.contains(deed) && line.contains("by=write, api.tokens[2]")), "{deed}");
    }
    for fact in [env!("CARGO_PKG_VERSION"), "events.ndjson", &pod.url("/"), "state/store"] {
        assert!(log.contains(fact), "{fact}");
    }
    let metrics = pod.probe("/metrics").text;
    assert!(metrics.contains("funneld_http_requests_total") && !metrics.contains("acme"), "{metrics}");
}

fn job_of_acme(pod: &Funneld) -> String {
    let query = json!({"tenant_id": "acme", "funnel_id": "filed", "source": "batch"});
    let request = pod.request(Method::POST, "/v1/funnels/query").bearer_auth(READER);
    Reply::to(request.json(&query)).json["job_id"].as_str().unwrap().to_owned()
}

#[test]
fn a_query_is_of_its_tokens_tenant_unless_it_names_one_anywhere() {
    let (pod, _scratch) = guarded();
    let ask = |query| call(&pod, Some(STRANGER), "POST /v1/funnels/query", &query);
    assert!(ask(json!({"funnel_id": "filed", "segment_by": "plan"})).text.contains("globex plan 1"));
    assert_refused(&ask(json!({"funnel": funnel("acme", "x")})), 403, "forbidden", "globex");
    assert_refused(&ask(json!({"tenant_id": "globex", "funnel": funnel("acme", "x")})), 400, "invalid", "tenant_id");
    let smuggled = call(&pod, Some(STRANGER), "POST /v1/tenants/globex/funnels", &funnel("acme", "x"));
    assert_refused(&smuggled, 400, "invalid", "as in the path");
}

#[test]
fn with_no_tokens_only_local_pages_are_answered() {
    let (pod, _scratch) = start(&events());
    let with = |name, value: &str| Reply::to(pod.request(Method::GET, "/v1/status").header(name, value));
    for host in ["localhost:1", "127.0.0.1", "[::1]:8080"] {
        assert_eq!(with("Host", host).status, 200, "{host}");
    }
    assert_eq!(with("Origin", &pod.url("")).status, 200);
    for (name, value) in [
        ("Host", "shop.example"),
        ("Host", "localhost.example"),
        ("Origin", "http://shop.example"),
        ("Origin", "http://127.0.0.1:1"),
        ("Origin", "null"),
    ] {
        assert_refused(&with(name, value), 403, "forbidden", "api.tokens");
    }
}

#[test]
fn an_open_address_or_a_faulty_token_stops_the_start() {
    let scratch = Scratch::new();
    let events = scratch.write("events.ndjson", "");
    let open = binary()
        .args([
            "run",
            "--events",
            &events,
            "--state-dir",
            &scratch.path("state"),
            "--listen",
            &format!("0.0.0.0:{}", free_port()),
        ])
        .output()
        .unwrap();
    assert!(!open.status.success() && String::from_utf8_lossy(&open.stderr).contains("api.tokens"), "{open:?}");

    for (token, complaint) in [
        (r#"role = "admin", token = "secret-of""#, "16 or more"),
        (r#"role = "read", token = "secret-of-no-tenant""#, "needs a `tenant`"),
        (r#"role = "admin", tenant = "acme", token = "secret-of-one-tenant""#, "covers every tenant"),
        (r#"role = "root", token = "secret-of-no-known-role""#, "api.tokens[0].role: unknown variant"),
        (r#"role = "admin", token = "secret-of-a-broken-line"#, "funneld.toml"),
    ] {
        let mut pod =
            Funneld::run().args(["--events", &events]).config(&format!("api.tokens = [{{ {token} }}]")).spawn();
        assert!(!pod.process.wait_for_exit(PATIENCE).success());
        let log = pod.process.log();
        assert!(log.contains(complaint) && !log.contains("secret-of"), "{log}");
    }
}

//! Each size that a caller controls, at its limit and past it. Every pod here has 4 GiB of address space.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Funneld, Reply};
use crate::{FUNNELS, QUERY, ask, assert_peak_memory, assert_refused, counts, events, funnel, launch_with, start};

fn names(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|n| format!("{prefix}{n}")).collect()
}

fn filter(field: &str, op: &str, value: impl Into<Value>) -> Value {
    json!({"field": field, "op": op, "value": value.into()})
}

fn dotted(parts: usize) -> String {
    vec!["x"; parts].join(".")
}

/// Filters for which every event of acme passes, at a limit or with `over` more, and the words of the refusal.
fn filter_lists(over: usize) -> Vec<(Vec<Value>, &'static str)> {
    let regexes =
        |count, each: &dyn Fn(usize) -> String| (0..count).map(|n| filter("a", "not_regex", each(n))).collect();
    vec![
        (vec![filter(&"x".repeat(512 + over), "neq", 1)], "in a field's name are over the limit of 512"),
        (vec![filter(&dotted(64 + over), "neq", 1)], "dotted parts in a field's name are over the limit of 64"),
        (vec![filter("a", "not_contains", "x".repeat(8192 + over))], "bytes are over the limit of 8192"),
        (vec![filter("a", "neq", 1); 100 + over], "over the limit of 100"),
        (
            vec![filter("a", "not_in", names("v", 50_000)), filter("b", "not_in", Vec::from_iter(0..50_000 + over))],
            "values in all filters are over the limit of 100000",
        ),
        (regexes(16 + over, &|n| format!("{n:x<1024}")), "in all regexes are over the limit of 16384"),
        (regexes(1, &|_| format!(r"\w{{{}}}", 20 + 20 * over)), "regex is over the limit of 1 MiB"),
        (regexes(7 + over, &|n| format!(r"{n}\w{{20}}$")), "together over the limit of 8 MiB"),
    ]
}

/// Keys of a definition, likewise.
fn definitions(over: usize) -> Vec<(Value, &'static str)> {
    let steps = |first: Value| json!({"steps": [first, {"event_type": "buy"}]});
    let types = |more: Vec<String>| steps(json!({"event_type": ([more, vec!["visit".to_owned()]].concat())}));
    let filtered = |(filters, words)| (steps(json!({"event_type": "visit", "filters": filters})), words);
    let mut cases = vec![
        (types(names("t", 1998 + over)), "in all steps and exclusions are over the limit of 2000"),
        (types(vec!["t".repeat(1024 + over)]), "bytes are over the limit of 1024"),
        (json!({"name": "n".repeat(1024 + over)}), "bytes are over the limit of 1024"),
        (json!({"created_at": "n".repeat(1024 + over)}), "bytes are over the limit of 1024"),
        (json!({"segments": [names("s", 16 + over)]}), "fields are over the limit of 16"),
        (json!({"segments": [dotted(64 + over)]}), "over the limit of 64"),
        (json!({"hold_constant": vec!["tenant_id"; 16 + over]}), "fields are over the limit of 16"),
        (json!({"aggregate_by": vec!["user_id"; 16 + over]}), "fields are over the limit of 16"),
    ];
    cases.extend(filter_lists(over).into_iter().map(filtered));
    cases
}

/// Keys of a query, likewise.
fn queries(over: usize) -> Vec<(Value, &'static str)> {
    let did_not = |behaviours: Value| json!({"audience": {"did_not": behaviours}});
    let mut cases = vec![
        (json!({"segment_by": names("s", 16 + over)}), "fields are over the limit of 16"),
        (json!({"segment_by": dotted(64 + over)}), "over the limit of 64"),
        (json!({"audience": {"traits": [filter(&dotted(64 + over), "neq", 1)]}}), "over the limit of 64"),
        (did_not(vec![json!({"event_type": "t"}); 32 + over].into()), "over the limit of 32"),
        (did_not(json!([{"event_type": names("t", 2000 + over)}])), "in all behaviours are over the limit of 2000"),
    ];
    cases.extend(filter_lists(over).into_iter().map(|(filters, words)| (json!({"filters": filters}), words)));
    cases
}

fn merged(mut base: Value, keys: &Value) -> Value {
    base.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    base
}

fn query_of(id: &str) -> Value {
    json!({"tenant_id": "acme", "funnel_id": id})
}

#[track_caller]
fn assert_counts(pod: &Funneld, query: &Value, expected: [i64; 2]) {
    assert_eq!(counts(&pod.query(query)), expected);
}

#[test]
fn one_past_a_limit_is_refused_by_name() {
    let (pod, _scratch) = start(&events());
    for (keys, words) in definitions(1) {
        let funnel = merged(funnel("acme", "over"), &keys);
        assert_refused(&pod.post(FUNNELS, &funnel), 400, "invalid", words);
        assert_refused(&pod.post(QUERY, &json!({"funnel": funnel})), 400, "invalid", words);
    }
    for (keys, words) in queries(1) {
        let query = merged(query_of("filed"), &keys);
        assert_refused(&pod.post(QUERY, &query), 400, "invalid", words);
        assert_refused(&pod.post("/v1/funnels/users", &json!({"query": query, "step": 0})), 400, "invalid", words);
    }
    let far_past = merged(query_of("filed"), &json!({"segment_by": dotted(30_000)}));
    assert_refused(&pod.post(QUERY, &far_past), 400, "invalid", "over the limit of 512");
    assert!(pod.post(QUERY, &json!({"x".repeat(1 << 20): 1})).text.len() < 5000);
    assert_peak_memory(&pod, "refusals", 300.0);
}

#[test]
fn at_each_limit_both_paths_count() {
    let cases = definitions(0).into_iter().enumerate();
    let funnels: Vec<_> = cases.map(|(n, (keys, _))| merged(funnel("acme", &format!("f{n}")), &keys)).collect();
    let (launch, _scratch) = launch_with(&events(), &json!(funnels));
    let pod = launch.start();
    pod.wait_until_stored(events().len() as u64);
    for funnel in &funnels {
        for source in ["realtime", "batch"] {
            let query = json!({"tenant_id": "acme", "funnel_id": funnel["funnel_id"], "source": source});
            assert_counts(&pod, &query, [12, 4]);
        }
    }
    for (keys, _) in queries(0) {
        assert_counts(&pod, &merged(query_of("f2"), &keys), [12, 4]);
    }
    assert_peak_memory(&pod, "every limit", 400.0);
}

#[test]
fn many_event_types_and_a_long_list_take_their_sum_and_not_their_product() {
    let mut wide = funnel("acme", "wide");
    let types = [names("t", 499), vec!["visit".to_owned()]].concat();
    let plans = [names("p", 99_999), vec!["acme plan 0".to_owned()]].concat();
    wide["steps"][0] = json!({"event_type": types, "filters": [filter("plan", "in", plans)]});
    let (launch, _scratch) = launch_with(&events(), &wide);
    let pod = launch.start();
    pod.wait_until_stored(events().len() as u64);
    for source in ["realtime", "batch"] {
        assert_counts(&pod, &merged(query_of("wide"), &json!({"source": source})), [6, 2]);
    }
    assert_peak_memory(&pod, "500 event types and 100,000 values", 250.0);
}

#[test]
fn a_regex_is_held_once_through_a_thousand_funnels_and_other_tenants_edits() {
    let with_regex = |n| {
        let mut funnel = funnel("acme", &format!("f{n}"));
        let filters = [filter("plan", "regex", r"^\w{4} \w{4} \d$"), filter("email", "neq", format!("{n}@"))];
        funnel["steps"][0]["filters"] = json!(filters);
        funnel
    };
    let (launch, _scratch) = launch_with(&events(), &(0..1000).map(with_regex).collect());
    let pod = launch.start();
    pod.wait_until_read(events().len() as u64);
    for id in ["a", "b", "c"] {
        assert_eq!(pod.post("/v1/tenants/globex/funnels", &funnel("globex", id)).status, 201);
        pod.query(&json!({"tenant_id": "globex", "funnel_id": id, "source": "realtime"}));
    }
    assert_counts(&pod, &query_of("f999"), [12, 4]);
    assert_peak_memory(&pod, "1,000 funnels with one regex", 200.0);
}

#[test]
fn each_tenant_and_then_the_pod_fills_up_within_the_documented_memory() {
    let (pod, _scratch) = start(&events());
    let save = |tenant: &str, n: usize| {
        let mut funnel = funnel(tenant, &format!("f{n}"));
        let values = names(&format!("{tenant}-{n}-"), 100_000);
        funnel["steps"][0] = json!({"event_type": names("t", 4), "filters": [filter("url", "in", values)]});
        pod.post(&format!("/v1/tenants/{tenant}/funnels"), &funnel)
    };
    for tenant in names("t", 6) {
        assert_eq!(save(&tenant, 0).status, 201);
    }
    assert_refused(&save("t0", 1), 422, "over_limit", "over the limit of 128 MiB");
    assert_refused(&save("t6", 0), 422, "over_limit", "all tenants' funnels are over the limit of 512 MiB");
    assert_eq!(pod.post(FUNNELS, &funnel("acme", "small")).status, 201);
    pod.process.wait_for("the plan was rebuilt", || {
        pod.post(QUERY, &merged(query_of("small"), &json!({"source": "realtime"}))).status == 200
    });
    println!("estimated: {:.0} MiB", pod.metrics().sum("funneld_funnel_definitions_bytes") / f64::from(1 << 20));
    assert_peak_memory(&pod, "definitions at their limit", 512.0 + 200.0);
}

#[test]
fn the_costliest_bodies_take_turns() {
    let (pod, _scratch) = start(&events());
    let post = |body: &str| Reply::to(pod.request(Method::POST, QUERY).body(body.to_owned()));
    let list_of = |item: &str, count| format!(r#"{{"segment_by": [{}]}}"#, vec![item; count].join(","));
    assert_refused(&post(&" ".repeat((4 << 20) + 1)), 413, "too_large", "api.max_body");
    assert_refused(&post(&list_of("0", 2_000_000)), 413, "too_large", "over 524288 JSON items");
    assert_refused(&post(&list_of("[[[[0]]]]", 400_000)), 413, "too_large", "over 524288 JSON items");
    let bodies = [list_of("0", 524_000), list_of(r#"{"a":0}"#, 104_000), list_of("[[[[0]]]]", 30_000)];
    std::thread::scope(|scope| {
        for body in bodies.iter().cycle().take(12) {
            scope.spawn(|| assert_refused(&post(body), 400, "invalid", "segment_by"));
        }
    });
    assert_peak_memory(&pod, "12 of the costliest bodies at once", 400.0);
}

#[test]
fn a_query_with_many_unknown_names_gets_a_bounded_list_of_warnings() {
    let event =
        |n| json!({"tenant_id": "acme", "user_id": "u", "event_type": format!("{n:x<200}"), "timestamp": 1712397600});
    let (pod, _scratch) = start(&(0..1900).map(event).collect::<Vec<_>>());
    let mut funnel = funnel("acme", "unknown");
    funnel["steps"][0]["event_type"] = names(&"y".repeat(200), 500).into();
    let warnings = ask(&pod, QUERY, &json!({"funnel": funnel})).json["warnings"].take();
    assert_eq!(warnings[100], "401 more event types and fields were never seen.");
}

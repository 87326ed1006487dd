use serde_json::{Value, json};

use crate::{ask, counts, events, start};

fn filed() -> Value {
    json!({"tenant_id": "acme", "funnel_id": "filed", "count_by": "users"})
}

#[test]
fn those_who_dropped_come_in_pages_or_as_a_spreadsheet() {
    let mut events = events();
    events.push(
        json!({"tenant_id": "acme", "user_id": "=1+1", "event_type": "visit", "timestamp": "2024-04-06T10:00:00Z"}),
    );
    let (pod, _scratch) = start(&events);
    let mut who = json!({"query": filed(), "step": 0, "outcome": "dropped"});
    let csv = ask(&pod, "/v1/funnels/users.csv", &who);
    assert!(csv.headers["content-type"].to_str().unwrap().starts_with("text/csv"));
    assert_eq!(csv.text.lines().count(), 1 + 9);
    assert!(csv.text.contains("'=1+1"), "{}", csv.text);

    who["limit"] = 5.into();
    let first = ask(&pod, "/v1/funnels/users", &who).json;
    who["after"] = first["next"].clone();
    let second = ask(&pod, "/v1/funnels/users", &who).json;
    let sizes = [&first, &second].map(|page| page["users"].as_array().unwrap().len());
    assert_eq!((sizes, &first["total"], &second["next"]), ([5, 4], &json!(9), &Value::Null));

    let journeys = ask(&pod, "/v1/funnels/journeys", &json!({"query": filed(), "outcome": "dropped"})).json;
    assert_eq!((&journeys["paths"][0]["events"], &journeys["paths"][0]["users"]), (&json!(["leave"]), &json!(8)));
}

#[test]
fn an_erased_user_leaves_both_paths() {
    let (pod, _scratch) = start(&events());
    let erasure = pod.post("/v1/tenants/acme/erasures", &json!({"user_id": "acme-03"}));
    assert_eq!(erasure.status, 202, "{}", erasure.text);
    assert_eq!(pod.get(erasure.headers["location"].to_str().unwrap()).json["ids_erased"], 1);
    for source in ["batch", "realtime"] {
        let mut query = filed();
        query["source"] = source.into();
        pod.process.wait_for(&format!("{source} forgot the user"), || counts(&pod.query(&query)) == [11, 3]);
    }
}

//! Stored funnels that 0.1.0 accepted, or that a later version wrote, and that cannot be loaded.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::Funneld;
use crate::{FUNNELS, QUERY, assert_refused, counts, edit, events, funnel, start};

/// Restarts the pod with these funnels added to its store, in format 1.
fn restart_with_stored(pod: &mut Funneld, definitions: &[Value]) {
    let filed = ["acme", "globex"].map(|tenant| json!({"origin": "file", "definition": funnel(tenant, "filed")}));
    let made = definitions.iter().map(|definition| json!({"origin": "api", "definition": definition}));
    pod.restart_with_stored_funnels(&filed.into_iter().chain(made).collect());
    pod.wait_until_stored(events().len() as u64);
}

fn with(id: &str, key: &str, value: Value) -> Value {
    let mut funnel = funnel("acme", id);
    funnel[key] = value;
    funnel
}

fn set_aside(pod: &Funneld) -> Vec<Value> {
    let list = pod.get(FUNNELS).json;
    list["set_aside"].as_array().into_iter().flatten().map(|faulty| faulty["definition"].clone()).collect()
}

#[test]
fn a_funnel_that_cannot_be_loaded_is_set_aside_loudly_and_kept_until_it_is_replaced_or_deleted() {
    let (mut pod, _scratch) = start(&events());
    let faulty = [with("deep", "segments", json!(["x.".repeat(30_000)])), with("newer", "a_later_key", json!(1))];
    restart_with_stored(&mut pod, &[faulty[0].clone(), faulty[1].clone(), funnel("acme", "sound")]);

    let query = |id| json!({"tenant_id": "acme", "funnel_id": id});
    assert_eq!(counts(&pod.query(&query("sound"))), [12, 4]);
    assert_refused(&pod.post(QUERY, &query("deep")), 422, "set_aside", "60000 bytes in a field's name");
    assert!(pod.process.log().contains("The funnel acme/newer is set aside"));
    assert_eq!(pod.metrics().sum("funneld_funnels_set_aside"), 2.0);
    assert!(pod.status()["warnings"].to_string().contains("cannot be loaded, and are not counted: 2"));
    assert!(!pod.get("/v1/tenants/globex/funnels").text.contains("set_aside"));

    assert_eq!(pod.post("/v1/tenants/globex/funnels", &funnel("globex", "other")).status, 201);
    assert_refused(&pod.post(FUNNELS, &funnel("acme", "deep")), 409, "exists", "deep");
    pod.restart();
    assert_eq!(set_aside(&pod), faulty);

    let newer = pod.get(&format!("{FUNNELS}/newer")).json;
    assert!(newer["version"].is_null() && newer["problem"].as_str().unwrap().contains("a_later_key"), "{newer}");
    let etag = newer["etag"].as_str().unwrap();
    assert_eq!(edit(&pod, Method::PUT, &format!("{FUNNELS}/newer"), etag, &funnel("acme", "newer")).status, 200);
    assert_eq!(edit(&pod, Method::DELETE, &format!("{FUNNELS}/deep"), "*", &Value::Null).status, 204);
    assert_eq!(counts(&pod.query(&query("newer"))), [12, 4]);
    assert_eq!((set_aside(&pod).len(), pod.metrics().sum("funneld_funnels_set_aside")), (0, 0.0));
}

#[test]
fn funnels_past_their_tenants_limit_are_set_aside_and_come_back_when_there_is_room() {
    let (mut pod, _scratch) = start(&events());
    let segmented = |n: usize| with(&format!("s{n:03}"), "segments", (0..10).map(|k| format!("f{n}-{k}")).collect());
    restart_with_stored(&mut pod, &(0..101).map(segmented).collect::<Vec<_>>());
    assert_eq!(set_aside(&pod), [segmented(100)]);

    // Its id comes first, so it would fit, and push out another.
    assert_refused(&pod.post(FUNNELS, &with("a", "segments", json!(["more"]))), 422, "over_limit", "1000 different");
    assert_eq!(pod.post(FUNNELS, &funnel("acme", "a")).status, 201);
    edit(&pod, Method::DELETE, &format!("{FUNNELS}/s000"), "*", &Value::Null);
    assert_eq!(counts(&pod.query(&json!({"tenant_id": "acme", "funnel_id": "s100"}))), [12, 4]);
}

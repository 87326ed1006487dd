use std::fs;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Funneld, Kafka, Reply, Scratch};
use crate::{FUNNELS, assert_refused, counts, edit, events, funnel, start};

const MADE: &str = "/v1/tenants/acme/funnels/made";

fn ids(pod: &Funneld) -> Vec<String> {
    let list = pod.get(FUNNELS).json;
    list["funnels"]
        .as_array()
        .unwrap()
        .iter()
        .map(|saved| saved["definition"]["funnel_id"].as_str().unwrap().to_owned())
        .collect()
}

#[track_caller]
fn wait_for_ids(pod: &Funneld, expected: &[&str]) {
    pod.process.wait_for(&format!("the funnels were {expected:?}"), || ids(pod) == expected);
}

#[test]
fn a_funnel_is_created_replaced_and_deleted_and_no_edit_is_lost() {
    let (mut pod, _scratch) = start(&events());
    let filed = json!({"tenant_id": "acme", "funnel_id": "filed", "source": "realtime"});
    let made = json!({"tenant_id": "acme", "funnel_id": "made"});

    let created = pod.post(FUNNELS, &funnel("acme", "made"));
    assert_eq!((created.status, created.headers["location"].to_str().unwrap()), (201, MADE));
    let first = created.headers["etag"].to_str().unwrap();
    assert_refused(&pod.post(FUNNELS, &funnel("acme", "made")), 409, "exists", "made");
    assert_eq!(counts(&pod.query(&made)), [12, 4]);

    let mut leaving = funnel("acme", "made");
    leaving["steps"][1]["event_type"] = "leave".into();
    assert_refused(&Reply::to(pod.request(Method::PUT, MADE).json(&leaving)), 428, "etag_required", "If-Match");
    let replaced = edit(&pod, Method::PUT, MADE, first, &leaving);
    assert_ne!(replaced.json["version"], created.json["version"]);
    assert_eq!(counts(&pod.query(&made)), [12, 8]);
    assert_refused(&edit(&pod, Method::PUT, MADE, first, &leaving), 412, "changed", "Load it again");
    assert_refused(&edit(&pod, Method::DELETE, MADE, first, &Value::Null), 412, "changed", "Load it again");

    leaving["name"] = "Leaving".into();
    let renamed = edit(&pod, Method::PUT, MADE, replaced.json["etag"].as_str().unwrap(), &leaving);
    assert_eq!(renamed.json["version"], replaced.json["version"]);
    assert_ne!(renamed.json["etag"], replaced.json["etag"]);
    let untouched = pod.query(&filed);
    assert_eq!((counts(&untouched), &untouched["warnings"]), (vec![12, 4], &json!([])));

    pod.restart();
    assert_eq!(pod.get(MADE).json, renamed.json);
    assert_eq!(edit(&pod, Method::DELETE, MADE, renamed.json["etag"].as_str().unwrap(), &Value::Null).status, 204);
    assert_refused(&pod.post("/v1/funnels/query", &made), 404, "not_found", "made");
    assert_eq!(ids(&pod), ["filed"]);
}

#[test]
fn funnels_from_files_are_read_only_and_follow_their_file() {
    let (pod, _scratch) = start(&events());
    let (path, file) = ("/v1/tenants/acme/funnels/filed", pod.scratch.path("funnels.json"));
    assert_eq!(pod.get(path).json["origin"], "file");
    for method in [Method::PUT, Method::DELETE] {
        assert_refused(&edit(&pod, method, path, "*", &funnel("acme", "filed")), 409, "read_only", "--funnels");
    }
    pod.post(FUNNELS, &funnel("acme", "made"));

    for (text, complaint) in [("", "is empty"), (r#"{"funnel_id": "half", "steps": []}"#, r#"funnel "half": steps"#)] {
        fs::write(&file, text).unwrap();
        pod.process.wait_for_log(complaint);
        assert_eq!(ids(&pod), ["filed", "made"]);
    }
    fs::write(&file, funnel("acme", "other").to_string()).unwrap();
    wait_for_ids(&pod, &["made", "other"]);
}

#[test]
fn pods_share_edits_and_do_not_fight_over_different_files() {
    let (topic, store) = (Kafka::shared().topic(2), Scratch::new());
    let url = format!("file://{}", store.path(""));
    let pod = |id| {
        let pod = Funneld::run().topic(&topic).args(["--store", &url]).funnels(&funnel("acme", id)).start();
        wait_for_ids(&pod, &[id]);
        pod
    };
    let pods = [pod("old"), pod("new")];

    let racing = |n: usize| pods[n % 2].post(FUNNELS, &funnel("acme", &format!("n{}", n / 2))).status;
    let mut statuses: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|n| scope.spawn(move || racing(n))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    statuses.sort_unstable();
    assert_eq!(statuses, [201, 201, 201, 201, 409, 409, 409, 409]);
    pods.iter().for_each(|pod| wait_for_ids(pod, &["n0", "n1", "n2", "n3", "new"]));

    edit(&pods[1], Method::DELETE, "/v1/tenants/acme/funnels/n0", "*", &Value::Null);
    wait_for_ids(&pods[0], &["n1", "n2", "n3", "new"]);
}

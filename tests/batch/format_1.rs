//! Stored events and erasures as 0.1.0 wrote them.
//!
//! `format-1/store` holds what `funneld import` of 0.1.0 made of [`IMPORTED`], one tenant for each script, under the
//! mapping of [`mapping`].

use std::process::Command;

use funneld::batch::{self, Limits, Request, Who};
use funneld::history::History;
use funneld::model::UserKey;
use funneld::store::{Objects, Store, Stream};
use serde_json::json;

use crate::events::*;
use crate::identity::people;
use crate::rig::Rig;
use crate::support::{Scratch, output};

/// Events, and the people who did `a`, each with the number of steps of `a b c` that they reached.
const IMPORTED: [(&str, &str); 7] = [
    ("~d:a@0 ana~d:login@9000 ana:b@5", "ana=2"),
    ("~7:a@0 7:a@1 7:b@2", "7=1 7=2"),
    ("d~d:a@0 ana~d:b@9 d:c@10", "ana=2"),
    ("p:a@0 ~p:b@1 r:c@2 q:alias=p@10 r:alias=q@11", "r=3"),
    ("d:a@0 ana:$identify=d@1 bob:$identify=ana@2 ana:b@3 bob:c@4", "ana=2"),
    ("ana:a@0 ana:$identify@1 bob:$identify=ana@2 bob:b@4", "ana=1"),
    ("d:a@0 ana:$identify=d@1 bob:alias=ana@2 ana:b@3 bob:c@4", "bob=3"),
];

#[tokio::test(flavor = "multi_thread")]
async fn its_files_are_checked_and_follow_todays_identity_rule() {
    let scratch = Scratch::new();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/batch/format-1/store");
    output(Command::new("cp").args(["-R", fixture, &scratch.path("store")]));
    let objects = Objects::in_folder(scratch.path("store").as_ref()).unwrap();
    let store = Store::open(objects, &Stream { partitions: 1, ..Stream::default() }, false).await.unwrap();
    let history = History::open(Default::default(), &store).await.unwrap();
    let ask = async |tenant: usize| {
        let snapshot = history.snapshot(&tenant.to_string()).await.unwrap();
        let funnel = funnel("a b c", json!({"tenant_id": tenant.to_string()}));
        batch::answer(&funnel, &Request::Who(Who::default()), &snapshot, &Limits::default(), NOW)
    };

    // Damage is found both before and after the file has been read whole.
    let name = history.snapshot("0").await.unwrap().files.remove(0).name;
    let path = store.base().local_path(&name).unwrap();
    let whole = std::fs::read(&path).unwrap();
    let mut damaged = whole.clone();
    damaged[20] ^= 1;
    for _ in 0..2 {
        std::fs::write(&path, &damaged).unwrap();
        let error = format!("{:#}", ask(0).await.unwrap_err());
        assert!(error.contains(&name) && error.contains("damaged"), "{error}");
        std::fs::write(&path, &whole).unwrap();
        for (tenant, (events, expected)) in IMPORTED.iter().enumerate() {
            assert_eq!(people(ask(tenant).await.unwrap()), *expected, "{events}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn its_erasures_take_both_kinds_of_id_up_to_their_offsets_and_are_settled_exactly() {
    let mut rig = Rig::new(true, json!({})).await;
    let request = json!({
        "settles": null, "tenant": "default", "users": [UserKey::new("default", "ana"), UserKey::new("default", "d")],
        "requested_at": 0, "log": rig.store.generation().to_string(), "ends": [5],
    });
    rig.store.documents("erasures").append(&request).await.unwrap();
    rig.history.erasure_log().refresh().await.unwrap();
    // Format 1 applied an erasure on hearing of it, which may be before the events that it covers.
    rig.apply_erasures();
    rig.append(&script("~d:a@0 ana~42:a@1 42:a@2 ~42:a@3 ana:c@3 ana:a@4 ana:b@5"));
    rig.settle().await;
    let everyone = rig.ask(&funnel("a b", json!({})), &Request::Who(Who::default())).await;
    assert_eq!(people(everyone), "42=1 ana=2");
}

//! An erased user is out of every answer at once, and out of the store in the end.

use funneld::batch::{Answer, Request, Service, Who};
use funneld::erasure::ErasureTarget;
use funneld::model::Query;
use serde_json::json;

use crate::events::*;
use crate::rig::{Rig, answer, until};

#[tokio::test(flavor = "multi_thread")]
async fn it_takes_linked_ids_voids_every_cache_and_spares_later_events() {
    let mut rig = Rig::new(true, json!({})).await;
    rig.store(&script("~d:a@0 ana~d:a@1 bob~shared:a@0 ana~shared:a@1 ~shared:a@2")).await;
    rig.import(&script("ana:a@-9 cy:a@-9")).await;
    let other = Service::start(rig.setup().await).unwrap();
    let cached =
        async || entries(&response(answer(&other, &funnel("a", json!({})), &Request::Funnel(Query::default())).await));
    assert_eq!(cached().await, [7]);

    let status = rig.erase("ana").await;
    assert_eq!((status.ids_erased, status.complete), (2, false));
    assert_eq!(cached().await, [3], "the shared device is bob's");

    rig.store(&script("ana:a@3")).await;
    assert_eq!(entries(&rig.count("a", Query::default()).await), [4]);
}

#[tokio::test(flavor = "multi_thread")]
async fn it_finds_links_that_no_checkpoint_held_yet_and_purges_the_files() {
    let mut rig = Rig::new(true, json!({})).await;
    rig.store(&script("~d:a@0 bob:a@0")).await;
    rig.store(&script("cy:a@0")).await;
    rig.import(&script("~d:a@-9 dee:a@-9")).await;
    let untouched = rig.files()[1].name.clone();
    rig.append(&script("ana~d:a@1"));
    let id = rig.erase("ana").await.erasure_id;

    rig.checkpoint_until(|files| files.iter().all(|file| file.stats.erased_through >= id)).await;
    assert_eq!(rig.files().iter().map(|file| file.stats.rows).sum::<u64>(), 2);
    assert!(rig.files().iter().any(|file| file.name == untouched));
    assert_eq!(entries(&rig.count("a", Query::default()).await), [3]);

    let status = rig.eraser.status(id).await.unwrap().unwrap();
    assert_eq!((status.ids_erased, status.complete), (2, false), "older checkpoints are kept for rollback");
    let kept = rig.store.checkpoints(0).await.unwrap();
    let old = kept.iter().map(|manifest| manifest.number).take(kept.len() - 1);
    for name in old.map(|number| format!("generations/{}/manifests/p0/{number:012}.json", rig.store.generation())) {
        std::fs::remove_file(rig.store.base().local_path(&name).unwrap()).unwrap();
    }
    until(async || rig.eraser.status(id).await.unwrap().filter(|status| status.complete)).await;
}

/// The people who did `a`.
async fn people(rig: &Rig) -> String {
    let Answer::Who(people) = rig.ask(&funnel("a", json!({})), &Request::Who(Who::default())).await else {
        panic!("not a list")
    };
    let person = |it: &funneld::batch::Person| format!("{}@{}", it.user_id, it.entered_at.as_second() - START / 1000);
    people.users.iter().map(person).collect::<Vec<_>>().join(" ")
}

#[tokio::test(flavor = "multi_thread")]
async fn it_takes_one_person_whole_and_nobody_else() {
    // Events, the ids to erase in turn, and who is left.
    let cases = [
        ("ana~42:a@0 ~42:a@1 42:a@2", "ana", "42@2"),
        ("ana~42:a@0 ~42:a@1 42:a@2", "42", "ana@0"),
        ("7:a@0 ~7:a@1", "7 7", "7@1"),
        ("~d:a@0 bob:a@1", "d", "bob@1"),
        ("~d:a@0 ana~d:a@1 bob:a@2", "d", "bob@2"),
        ("~d:a@0 p~d:a@1 q:a@2 r:a@3 q:alias=p@4 r:alias=q@5 bob:a@6", "q", "bob@6"),
        ("ana:a@0 bob:a@1 ana:$identify=d@2 bob:$identify=ana@3", "bob", "ana@0"),
    ];
    // Where the events are not stored at the request, its follow-up must find the same ids.
    let check = async |(events, ids, left): (&str, &str, &str), is_stored: bool| {
        let mut rig = Rig::new(true, json!({})).await;
        rig.append(&script(events));
        if is_stored {
            rig.checkpoint().await;
        }
        for id in ids.split(' ') {
            rig.erase(id).await;
            if is_stored {
                assert_eq!(people(&rig).await, left, "at once: {events}");
            }
            rig.settle().await;
        }
        assert_eq!(people(&rig).await, left, "{events}");
    };
    futures::future::join_all(cases.into_iter().flat_map(|case| [check(case, true), check(case, false)])).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_covers_what_the_partition_read_before_applying_it_whatever_the_times_and_compaction_keeps_that() {
    let mut rig = Rig::new(true, json!({"compact_after": "0s"})).await;
    rig.append(&script("ana:a@900 bob:a@0"));
    rig.request_erasure(ErasureTarget { user_ids: vec!["ana".into(), "cy".into()], ..Default::default() }).await;
    rig.append(&script("cy:a@1"));
    rig.apply_erasures();
    rig.store(&script("ana~new:a@2 ~new:a@3")).await;
    let everything = async |rig: &Rig| entries(&rig.count("a", Query::default()).await);
    assert_eq!(everything(&rig).await, [3]);
    rig.settle().await;
    rig.checkpoint_until(|files| files.iter().map(|file| file.stats.rows).sum::<u64>() == 3).await;
    assert_eq!(people(&rig).await, "ana@2 bob@0");
    assert_eq!(everything(&rig).await, [3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn erasures_are_listed_newest_first_by_tenant() {
    let mut rig = Rig::new(false, json!({})).await;
    rig.store(&script("7:a@0 ~7:a@1 8:a@2 ~8:a@3")).await;
    let lists = ErasureTarget { user_ids: vec!["7".into()], anonymous_ids: vec!["8".into()], ..Default::default() };
    let first = rig.request_erasure(lists).await;
    let second = rig.erase("nobody").await;
    assert_eq!(people(&rig).await, "7@1 8@2");
    let ids = async |tenant, before, limit| -> Vec<u64> {
        rig.eraser.list(tenant, before, limit).await.unwrap().iter().map(|status| status.erasure_id).collect()
    };
    assert_eq!(ids("default", u64::MAX, 5).await, [second.erasure_id, first.erasure_id]);
    assert_eq!(ids("default", second.erasure_id, 1).await, [first.erasure_id]);
    assert_eq!(ids("other", u64::MAX, 5).await, [0; 0]);

    let too_many = ErasureTarget { user_ids: vec!["x".into(); 10_001], ..Default::default() };
    let refusal = rig.eraser.erase("default", &too_many, Vec::new()).await.unwrap_err();
    assert_eq!(refusal.to_string(), "user_ids: one erasure takes up to 10000 ids");
}

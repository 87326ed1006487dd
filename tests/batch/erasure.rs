//! An erased user is out of every answer at once, and out of the store in the end.

use funneld::batch::{Request, Service};
use funneld::model::Query;
use serde_json::json;

use crate::events::*;
use crate::rig::{Rig, answer, until};

#[tokio::test(flavor = "multi_thread")]
async fn it_takes_linked_ids_voids_every_cache_and_spares_later_events() {
    let mut rig = Rig::new(true, json!({})).await;
    rig.store(&script("~d:a@0 ana~d:a@1 bob~shared:a@0 ana~shared:a@1 ~shared:a@2")).await;
    rig.import(&script("ana:a@-9 cy:a@-9")).await;
    let other = Service::start(rig.setup()).await.unwrap();
    let cached =
        async || entries(&response(answer(&other, &funnel("a", json!({})), &Request::Funnel(Query::default())).await));
    assert_eq!(cached().await, [7]);

    let status = rig.service.erase("default", "ana", rig.ends()).await.unwrap();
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
    let id = rig.service.erase("default", "ana", rig.ends()).await.unwrap().erasure_id;

    rig.checkpoint_until(|files| files.iter().all(|file| file.about.erased_through >= id)).await;
    assert_eq!(rig.files().iter().map(|file| file.about.rows).sum::<u64>(), 2);
    assert!(rig.files().iter().any(|file| file.name == untouched));
    assert_eq!(entries(&rig.count("a", Query::default()).await), [3]);

    let status = rig.service.erasure(id).await.unwrap().unwrap();
    assert_eq!((status.ids_erased, status.complete), (2, false), "older checkpoints are kept for rollback");
    let kept = rig.store.checkpoints(0).await.unwrap();
    let old = kept.iter().map(|manifest| manifest.number).take(kept.len() - 1);
    for name in old.map(|number| format!("generations/{}/manifests/p0/{number:012}.json", rig.store.generation())) {
        std::fs::remove_file(rig.store.base().local_path(&name).unwrap()).unwrap();
    }
    until(async || rig.service.erasure(id).await.unwrap().filter(|status| status.complete)).await;
}

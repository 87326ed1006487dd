//! Today's binary opens what a release stored, gives the answers that the release gave, and counts on from there.

mod fixture;
mod make;
mod recorded;
#[path = "../support/mod.rs"]
mod support;

use serde_json::json;

use crate::fixture::Fixture;
use crate::recorded::{last_outcomes, without_new_ids};
use crate::support::{Funneld, binary, output, wait_for, wait_until_equal};

const HISTORY: &str = "format-1/history.tar.gz";
const NO_HISTORY: &str = "format-1/no-history.tar.gz";

/// Compares with the release both before and after the events that it had not seen.
fn assert_counts_on(fixture: &Fixture, pod: &Funneld) {
    let recorded = &fixture.recorded;
    pod.wait_until_read(fixture.earlier.len() as u64);
    assert_eq!(pod.get("/v1/tenants/default/funnels").json, recorded.funnels);
    recorded.before.assert_given_by(pod, &fixture.redis);

    fixture.events.produce(&fixture.later);
    pod.wait_until_read((fixture.earlier.len() + fixture.later.len()) as u64);
    recorded.after.assert_given_by(pod, &fixture.redis);
    let expected = without_new_ids(&recorded.outcomes, &fixture.later);
    wait_until_equal(&expected, || without_new_ids(&last_outcomes(&fixture.outcomes), &fixture.later));
}

#[test]
fn a_pod_upgraded_in_place_counts_on() {
    let fixture = Fixture::open(HISTORY);
    fixture.restore_redis();
    // The recent files are read as the release wrote them.
    let pod = fixture.pod("history.compact_after = '36500d'").with_state(&fixture.path("state")).start();
    assert_counts_on(&fixture, &pod);
}

#[test]
fn the_store_alone_is_enough_once_the_topic_has_forgotten_its_events() {
    let fixture = Fixture::open(HISTORY);
    fixture.empty_the_topic();
    let pod = fixture.pod("history.compact_after = '0s'").start();
    pod.wait_until_read(fixture.earlier.len() as u64);
    wait_for("the release's recent files were sorted", || {
        let files = pod.get("/v1/tenants/default/files");
        files.status == 200 && !files.text.contains("/recent/")
    });
    assert_counts_on(&fixture, &pod);
}

#[test]
fn with_no_stored_events_the_state_carries_over_in_place() {
    let fixture = Fixture::open(NO_HISTORY);
    fixture.empty_the_topic();
    fixture.restore_redis();
    let pod = fixture.pod("").with_state(&fixture.path("state")).args(["--no-history"]).start();
    assert_counts_on(&fixture, &pod);
}

#[test]
fn with_no_stored_events_the_state_carries_over_from_the_store_and_through_a_crash() {
    let fixture = Fixture::open(NO_HISTORY);
    fixture.empty_the_topic();
    let mut pod = fixture.pod("").args(["--no-history"]).start();
    pod.wait_until_read(fixture.earlier.len() as u64);
    pod.restart();
    assert_counts_on(&fixture, &pod);
}

#[test]
fn the_releases_erasures_and_import_hold_through_a_replay_of_the_whole_topic() {
    let fixture = Fixture::open(HISTORY);
    std::fs::remove_dir_all(fixture.path("store/generations")).unwrap();
    let import = ["import", &fixture.path("import.ndjson"), "--store", &fixture.path("store")];
    assert!(output(binary().args(import)).contains("Nothing was added"));

    let pod = fixture.pod("").start();
    pod.wait_until_read(fixture.earlier.len() as u64);
    fixture.recorded.before.assert_given_by(&pod, &fixture.redis);
    let erasure = pod.get("/v1/tenants/default/erasures/1").json;
    assert_eq!([&erasure["erasure_id"], &erasure["tenant_id"]], [&json!(1), &json!("default")]);
}

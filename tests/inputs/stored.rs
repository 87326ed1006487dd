//! funneld's own stored events as an input, and new copies of events that format 1 stored.

use std::process::Command;

use funneld::decode::{Decoder, Record, Settings};
use funneld::model::{Event, Millis};
use serde_json::{Value, json};

use crate::rig::{NOW, STEPS, funneld, ndjson, settings};
use crate::support::{Scratch, output, repository};

/// A folder with the `store/` that 0.1.0 left, and the `import.ndjson` that it had imported.
fn format_1() -> Scratch {
    let scratch = Scratch::new();
    let archive = repository("tests/upgrade/format-1/history.tar.gz");
    output(Command::new("tar").args(["-xz", "-C", &scratch.path(""), "-f"]).arg(archive));
    scratch
}

fn import(path: &str, store: &str) {
    let outcome = funneld(&format!("import {path} --store {store}"));
    assert!(outcome.ok, "{}", outcome.stderr);
}

#[test]
fn stored_events_keep_their_links_copies_and_fields() {
    let event = |user: Option<&str>, device: &str, kind: &str, id: Option<&str>, second: u32| {
        json!({"type": "track", "userId": user, "anonymousId": device, "event": kind, "messageId": id,
            "timestamp": 1_712_397_600 + second, "properties": {"plan": "pro"}})
    };
    let events = [
        event(None, "7", "view", Some("a"), 0),
        event(None, "7", "view", Some("a"), 0),
        event(Some("old"), "7", "cart", None, 1),
        json!({"type": "alias", "userId": "new", "previousId": "old", "timestamp": 1_712_397_602}),
        event(Some("new"), "", "buy", None, 3),
        event(Some("7"), "", "view", None, 4),
    ];
    let scratch = Scratch::new();
    let (first, second) = (scratch.path("first"), scratch.path("second"));
    import(&scratch.write("export", ndjson(&events)), &first);
    import(&format!("{first}/imports"), &second);
    for folders in
        [format!("{first}/imports"), format!("{second}/imports"), format!("{first}/imports {second}/imports")]
    {
        let outcome = funneld(&format!("analyze {folders} {STEPS} --filter plan=pro --user-field userId"));
        assert_eq!((outcome.users(), outcome.entries()), (vec![2, 1, 1], vec![2, 1, 1]), "{folders}");
        outcome.assert_says("Reading funneld's stored events");
    }
    let followed = funneld(&format!("check --events {first}/imports --state-dir {}", scratch.path("state")));
    assert!(!followed.ok && followed.stdout.contains("add them with `funneld import`"), "{}", followed.stdout);
}

#[test]
fn the_files_of_format_1_give_what_went_into_them() {
    let scratch = format_1();
    let steps = |path: &str| {
        let mut answer =
            funneld(&format!("analyze {} --steps *,* --tenant default --format json", scratch.path(path))).json();
        answer["steps"].take()
    };
    assert!(steps("import.ndjson")[1]["users"].as_i64().unwrap() > 0);
    assert_eq!(steps("store/imports"), steps("import.ndjson"));
}

fn delivery(id: &str, made: Millis, delay: Millis) -> Value {
    json!({"type": "track", "event": "retried", "messageId": id, "userId": id, "originalTimestamp": made,
        "timestamp": made + delay, "receivedAt": made + delay})
}

#[test]
fn an_event_that_format_1_may_have_stored_keeps_its_fingerprint() {
    let made = NOW - 1000;
    let fingerprint = |format_1_clock| {
        let mut decoder = Decoder::new(&Settings { format_1_clock, ..settings("preset = 'segment'") }, &[]).unwrap();
        let mut found = 0;
        let record = delivery("a", made, 5).to_string();
        decoder.decode(Record::new(record.as_bytes()), NOW, |event| found = event.unwrap().fingerprint()).unwrap();
        found
    };
    assert_eq!(fingerprint(Some(made + 5)), Event::fingerprint_of(Some("a"), "retried", Some(made + 5)));
    assert_eq!(fingerprint(Some(made + 4)), Event::fingerprint_of(Some("a"), "retried", Some(made)));
}

#[test]
fn only_an_upgraded_store_keeps_the_old_rule_and_only_up_to_its_clock() {
    let scratch = format_1();
    let clock =
        funneld(&format!("analyze {}/*/events --format json", scratch.path("store/generations"))).json()["last"].take();
    let clock = clock.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond();
    let entries = |store: &str, made: Millis| {
        let id = made.to_string();
        import(&scratch.write("export", ndjson(&[delivery(&id, made, 1), delivery(&id, made, 2)])), store);
        funneld(&format!("analyze {store}/imports --steps retried --tenant default --filter userId={id} --format json"))
            .entries()
    };
    let (upgraded, new) = (scratch.path("store"), scratch.path("new"));
    let (before, after) = (clock - 7_200_000, clock + 60_000);
    assert_eq!([entries(&upgraded, after), entries(&upgraded, before)], [[1], [2]]);
    assert_eq!([entries(&new, after), entries(&new, before)], [[1], [1]]);
}

//! The bytes in RocksDB are those of `state-schema/fixture.txt`, and counting goes on from those of each format.

use std::fmt::Write;
use std::slice::from_ref;
use std::sync::Arc;

use funneld::live::{Inexactness, Verdict};
use funneld::model::Funnel;
use rocksdb::{DB, IteratorMode, MergeOperands, Options};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::engines::{Live, NOW, event, query, steps};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/state-schema/fixture.txt");
const FIXTURE_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/state-schema/fixture-1.txt");

fn funnel() -> Arc<Funnel> {
    steps(&["cart", "buy"], "1h", json!({"segments": ["country"], "outcomes": true}))
}

fn cart(user: &str, second: i64, more: Value) -> Value {
    let mut cart = event(user, "cart", second);
    cart.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    cart
}

fn open(folder: &std::path::Path) -> DB {
    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_merge_operator_associative("funneld", |_: &[u8], base: Option<&[u8]>, more: &MergeOperands| {
        Some(base.into_iter().chain(more).collect::<Vec<_>>().concat())
    });
    DB::open(&options, folder).unwrap()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn unhex(text: &str) -> Vec<u8> {
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap()).collect()
}

#[test]
fn state_is_written_as_the_fixture_has_it() {
    let mut live = Live::new(&[funnel()]);
    live.read(&[cart("ana", 36_000, json!({"event_id": "e1", "country": "US"}))]);
    live.checkpoint();
    live.read(&[event("ana", "buy", 36_060), cart("", 86_400, json!({"anonymous_id": "phone"}))]);
    live.read(&[cart("bob", 86_401, json!({"anonymous_id": "phone", "event_type": "login"}))]);
    let mut written = String::new();
    for (key, value) in open(&live.checkpoint()).iterator(IteratorMode::Start).map(Result::unwrap) {
        writeln!(written, "{} {} {}", char::from(key[0]), hex(&key[1..]), hex(&value)).unwrap();
    }
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(FIXTURE, &written).unwrap();
    }
    assert_eq!(written, std::fs::read_to_string(FIXTURE).unwrap());
}

/// A partition whose state is that of a fixture.
fn restored(fixture: &str, folder: &TempDir) -> Live {
    let db = open(folder.path());
    for line in std::fs::read_to_string(fixture).unwrap().lines() {
        let [kind, key, value] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        db.put([kind.as_bytes(), &unhex(key)].concat(), unhex(value)).unwrap();
    }
    drop(db);
    let mut live = Live::new(from_ref(&funnel()));
    live.restore(folder.path());
    live
}

#[test]
fn counting_goes_on_from_the_fixture_of_each_format() {
    for fixture in [FIXTURE_1, FIXTURE] {
        let folder = TempDir::new().unwrap();
        let mut live = restored(fixture, &folder);
        live.read(&[
            cart("ana", 36_000, json!({"event_id": "e1"})),
            cart("", 86_460, json!({"anonymous_id": "phone", "event_type": "buy"})),
        ]);
        live.tick(NOW, Some(NOW));

        let (response, answer) = live.answer(&funnel(), &query(&json!({"segment_by": "country"})));
        assert_eq!(live.entries(&funnel()), [2, 2], "{fixture}");
        assert_eq!(
            response.segments.iter().filter_map(|segment| segment.labels["country"].clone()).collect::<Vec<_>>(),
            ["US"]
        );
        assert_eq!(live.told.outcomes.iter().map(|it| it.outcome).collect::<Vec<_>>(), [Verdict::Converted]);
        assert_eq!(answer.inexact.contains(&Inexactness::UnmergedVisitors), fixture == FIXTURE_1);
    }
}

#[test]
#[should_panic(expected = "the state has format 3")]
fn state_of_a_newer_format_is_refused() {
    let folder = TempDir::new().unwrap();
    open(folder.path()).put([&b"m"[..], &[0; 16]].concat(), [3, 1, 0]).unwrap();
    Live::new(&[]).restore(folder.path());
}

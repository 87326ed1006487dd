//! The bytes in RocksDB are those of `state-schema/fixture.txt`, and those bytes still read as they did.

use std::fmt::Write;
use std::slice::from_ref;
use std::sync::Arc;

use funneld::model::Funnel;
use rocksdb::{DB, IteratorMode, MergeOperands, Options};
use serde_json::{Value, json};

use crate::engines::{Live, event, query, steps};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/state-schema/fixture.txt");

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
    let mut written = String::new();
    for (key, value) in open(&live.checkpoint()).iterator(IteratorMode::Start).map(Result::unwrap) {
        writeln!(written, "{} {} {}", char::from(key[0]), hex(&key[1..]), hex(&value)).unwrap();
    }
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(FIXTURE, &written).unwrap();
    }
    assert_eq!(written, std::fs::read_to_string(FIXTURE).unwrap());
}

#[test]
fn counting_goes_on_from_the_fixture() {
    let folder = tempfile::TempDir::new().unwrap();
    let db = open(folder.path());
    for line in std::fs::read_to_string(FIXTURE).unwrap().lines() {
        let [kind, key, value] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        db.put([kind.as_bytes(), &unhex(key)].concat(), unhex(value)).unwrap();
    }
    drop(db);
    let mut live = Live::new(from_ref(&funnel()));
    live.restore(folder.path());
    live.read(&[
        cart("ana", 36_000, json!({"event_id": "e1"})),
        cart("", 86_460, json!({"anonymous_id": "phone", "event_type": "buy"})),
    ]);

    let (response, caveats) = live.answer(&funnel(), &query(&json!({"segment_by": "country"})));
    assert_eq!(live.entries(&funnel()), [2, 2]);
    assert_eq!(
        response.segments.iter().filter_map(|segment| segment.labels["country"].clone()).collect::<Vec<_>>(),
        ["US"]
    );
    assert_eq!((live.partition.progress.next_offset, caveats.anonymous), (5, true));
}

#[test]
#[should_panic(expected = "the state has format 2")]
fn state_of_a_newer_format_is_refused() {
    let folder = tempfile::TempDir::new().unwrap();
    open(folder.path()).put([&b"m"[..], &[0; 16]].concat(), [2, 1, 0]).unwrap();
    Live::new(&[]).restore(folder.path());
}

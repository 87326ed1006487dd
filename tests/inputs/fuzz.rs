//! Seeded damage to every format: nothing may panic, and the JSON scanner must agree with serde_json.
//! `PROPTEST_CASES=100000` runs more cases.

use std::cell::{Cell, RefCell};

use funneld::decode::{Decoder, FieldReader, Mapping, Record, lookup_paths};
use funneld::files::Files;
use funneld::model::{Event, Value};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value as Json, json};

use crate::registry::{self, Registry, framed};
use crate::rig::{NOW, SHOP, gzip, ndjson, settings, shop_events};
use crate::support::{Scratch, repository};

const KEYS: [&str; 10] = [
    "a",
    "b",
    "a.b",
    "b.a",
    "properties",
    "é\"\n",
    "a key that is too long for the scanner to guess",
    "",
    "key",
    "value",
];

#[track_caller]
fn for_all<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value)) {
    let cases = if std::env::var_os("PROPTEST_CASES").is_some() { Config::default().cases } else { cases };
    let config = Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&strategy, |value| {
        test(value);
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
}

#[derive(Debug, Clone)]
enum Edit {
    Insert(u8),
    Replace(u8),
    Delete,
    /// Inserts a few bytes from elsewhere.
    Copy(Index),
    CutOff,
}

type Damage = Vec<(Index, Edit)>;

fn damage() -> impl Strategy<Value = Damage> {
    const TELLING: &[u8] = b"{}[]\",:\\u09-.eE \t\r\n\0\xff\xc3;/T+";
    let byte = || prop_oneof![any::<u8>(), select(TELLING)];
    let edit = prop_oneof![
        5 => byte().prop_map(Edit::Insert),
        5 => byte().prop_map(Edit::Replace),
        4 => Just(Edit::Delete),
        5 => any::<Index>().prop_map(Edit::Copy),
        1 => Just(Edit::CutOff),
    ];
    prop::collection::vec((any::<Index>(), edit), 1..4)
}

fn damaged(bytes: &[u8], damage: &Damage) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for (at, edit) in damage {
        let at = at.index(bytes.len() + 1);
        let (removed, inserted) = match edit {
            Edit::Insert(byte) => (0, vec![*byte]),
            Edit::Replace(byte) => (1, vec![*byte]),
            Edit::Delete => (1, vec![]),
            Edit::Copy(from) => (0, bytes[from.index(bytes.len() + 1)..].iter().take(12).copied().collect()),
            Edit::CutOff => (bytes.len(), vec![]),
        };
        bytes.splice(at..bytes.len().min(at + removed), inserted);
    }
    bytes
}

fn object(keys: &'static [&'static str], depth: u32) -> BoxedStrategy<Json> {
    let scalar = prop_oneof![
        Just(json!(null)),
        any::<bool>().prop_map(Json::from),
        (any::<i64>(), 0..64).prop_map(|(number, shift)| json!(number >> shift)),
        (1..i32::MAX).prop_map(|thousandths| json!(f64::from(thousandths) / 1000.0)),
        select(&["", "x", "ü\\\"\t", "a text that is longer than sixteen bytes"][..]).prop_map(Json::from),
    ];
    let value = match depth.checked_sub(1).map(|depth| object(keys, depth)) {
        None => scalar.boxed(),
        Some(inner) => prop_oneof![
            6 => scalar,
            1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Json::from),
            1 => inner.clone().prop_map(|inner| json!(inner.to_string())),
            4 => inner,
        ]
        .boxed(),
    };
    prop::collection::vec((select(keys), value), 0..keys.len()).prop_map(Json::from_iter).boxed()
}

fn at_path<'a>(json: &'a Json, path: &str) -> Option<&'a Json> {
    let whole = json.get(path).filter(|value| ![json!(null), json!(""), json!([])].contains(value));
    whole.or_else(|| path.match_indices('.').find_map(|(dot, _)| at_path(json.get(&path[..dot])?, &path[dot + 1..])))
}

#[test]
fn the_scanner_agrees_with_serde_json() {
    let fields = ["a", "a.b", "a.b.a", "properties.b", "b.a.b.a", KEYS[5], &format!("{}.a", KEYS[6])].map(String::from);
    // One reader serves all cases, since its guesses come from earlier events.
    let reader = RefCell::new(FieldReader::new(&fields));
    for_all(1500, (object(&KEYS, 3), any::<bool>(), damage()), |(json, is_indented, damage)| {
        let mut reader = reader.borrow_mut();
        let text = if is_indented { format!("{json:#}") } else { format!("{json}") };
        let values = reader.read(text.as_bytes()).unwrap();
        for (slot, field) in fields.iter().enumerate() {
            match (lookup_paths(field).find_map(|path| at_path(&json, &path)), values.get(slot)) {
                (None, Value::Missing)
                | (Some(Json::Object(_)), Value::Object)
                | (Some(Json::Array(_)), Value::List(_)) => {}
                (Some(Json::String(expected)), Value::Text(found)) if expected == found => {}
                (Some(expected), Value::Text(found)) if expected.to_string().trim_end_matches(".0") == found => {}
                (expected, found) => panic!("{field} of {text} is {expected:?}, not {found:?}"),
            }
        }
        let bytes = damaged(text.as_bytes(), &damage);
        let is_object = |text: &str| {
            text.trim_start().starts_with('{') && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
        };
        let expected = str::from_utf8(&bytes).is_ok_and(is_object);
        assert_eq!(reader.read(&bytes).is_some(), expected, "{}", String::from_utf8_lossy(&bytes));
    });
}

#[test]
fn every_preset_and_envelope_gives_bodies_that_are_json() {
    #[rustfmt::skip]
    const PACKED_KEYS: [&str; 17] = [
        "batch", "data", "events", "properties", "event_params", "event_properties", "unstruct_event", "key", "value",
        "$distinct_ids", "offset", "sent_at", "name", "payload", "after", "unstruct_event_x", "$date",
    ];
    let parts = json!({"user_id": 1, "userId": 1, "distinct_id": 1, "event": "unstruct", "event_type": "a", "op": "c",
        "event_name": "a", "timestamp": 5, "time": 5, "event_timestamp": 5, "collector_tstamp": 5, "now": 5});
    let presets =
        ["segment", "posthog", "amplitude", "mixpanel", "snowplow", "ga4"].map(|name| format!("preset = '{name}'"));
    for toml in presets.into_iter().chain(["connect", "debezium"].map(|name| format!("envelope = '{name}'"))) {
        let decoder = RefCell::new(Decoder::new(&settings(&toml), &["name".to_owned()]).unwrap());
        let accepted = Cell::new(0);
        for_all(200, (object(&PACKED_KEYS, 2), damage()), |(more, damage)| {
            let mut record = json!({"properties": parts, "after": parts});
            for more in [&parts, &more] {
                record.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
            }
            let check = |event: &Event| {
                serde_json::from_slice::<serde::de::IgnoredAny>(event.body).unwrap();
                accepted.set(accepted.get() + 1);
            };
            for bytes in [record.to_string().into_bytes(), damaged(record.to_string().as_bytes(), &damage)] {
                decoder.borrow_mut().decode(Record::new(&bytes), NOW, |event| _ = event.map(check)).unwrap();
            }
        });
        assert!(accepted.get() > 50, "{toml}");
    }
}

#[test]
fn any_time_that_is_read_can_be_shown() {
    const TEXTS: &[&str] =
        &["2024-04-06T13:05:00.123+02:00", "Apr 6, 2024 1:05 PM", "06/04/24", "1712408700.5", "20240406130500", "9e18"];
    for format in ["auto", "dmy", "s", "excel", "%d/%m/%y"] {
        let times =
            Mapping::new(&settings(&format!("time_format = '{format}'\ntimezone = 'Asia/Tokyo'"))).unwrap().times;
        for_all(2000, (select(TEXTS), damage()), |(text, damage)| {
            let time = times.read(&String::from_utf8_lossy(&damaged(text.as_bytes(), &damage)));
            assert!(time.is_none_or(|time| jiff::Timestamp::from_millisecond(time).is_ok()));
        });
    }
}

#[test]
fn damaged_avro_and_protobuf_give_one_outcome() {
    let registry = Registry::start();
    let decoder = RefCell::new(registry.decoder());
    for (id, payload) in [(1, registry::avro()), (2, [&[4, 0, 0], &registry::protobuf()[..]].concat())] {
        for_all(1000, damage(), |damage| {
            let value = framed(id, &damaged(&payload, &damage));
            assert_eq!(registry::lines(&mut decoder.borrow_mut(), &value, None).len(), 1);
        });
    }
}

#[test]
fn damaged_files_are_read_or_refused_by_name() {
    let (scratch, events) = (Scratch::new(), shop_events());
    let sample = |name: &str| std::fs::read(repository("tests/inputs/samples").join(name)).unwrap();
    let mut files = vec![
        SHOP.into(),
        SHOP.replace("pro", "\"p\"\"r,\no\"").into_bytes(),
        ndjson(&events).into_bytes(),
        format!("{:#}", json!(events)).into_bytes(),
        gzip(SHOP),
        crate::formats::parquet(),
        crate::packed::zipped_shop(),
    ];
    let names = ["container.avro", "shop.xlsx", "console_consumer.txt", "umami.csv", "date_beats_timestamp.csv"];
    files.extend(names.map(sample));
    let decoder = RefCell::new(Decoder::new(&settings(""), &[]).unwrap());
    for_all(1200, (0..files.len(), damage()), |(file, damage)| {
        let path = scratch.write("events", damaged(&files[file], &damage));
        let read =
            Files::open_for(&[&path], &settings(""), vec!["buy".to_owned(), "/view".to_owned()]).and_then(|files| {
                let decode =
                    |_: &dyn Fn() -> u64, record: Record| decoder.borrow_mut().decode(record, NOW, |_| {}).unwrap();
                files.into_readers().try_for_each(|reader| reader?.sample(100, decode))
            });
        assert!(read.err().is_none_or(|error| error.to_string().contains(&path)));
    });
}

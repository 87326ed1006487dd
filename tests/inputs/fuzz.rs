//! Seeded damage to every format: nothing may panic, and the JSON scanner must agree with serde_json.

use fastrand::Rng;
use funneld::decode::{Decoder, FieldReader, Mapping, Record, lookup_paths};
use funneld::files::{Place, Reader};
use funneld::model::Value;
use serde_json::{Value as Json, json};

use crate::registry::{self, Registry, framed};
use crate::rig::{NOW, SHOP, gzip, ndjson, settings, shop_events};
use crate::support::Scratch;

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

/// `FUZZ_SCALE=100` runs a hundred times as many cases.
fn cases(count: u64) -> impl Iterator<Item = Rng> {
    (0..count * std::env::var("FUZZ_SCALE").map_or(1, |scale| scale.parse().unwrap())).map(Rng::with_seed)
}

fn damaged(random: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    const TELLING: &[u8] = b"{}[]\",:\\u09-.eE \t\r\n\0\xff\xc3;/T+";
    let mut bytes = bytes.to_vec();
    for _ in 0..random.usize(1..4) {
        let (at, other) = (random.usize(..=bytes.len()), random.usize(..=bytes.len()));
        let with = match random.u8(..4) {
            0 => vec![],
            1 => vec![random.u8(..)],
            2 => bytes[other..bytes.len().min(other + 12)].to_vec(),
            _ => vec![TELLING[random.usize(..TELLING.len())]],
        };
        let removed = if random.u8(..20) == 0 { bytes.len() } else { random.usize(..2) };
        bytes.splice(at..bytes.len().min(at + removed), with);
    }
    bytes
}

fn object(random: &mut Rng, keys: &[&str], depth: u32) -> Json {
    let value = |random: &mut Rng| match random.u8(..if depth == 0 { 6 } else { 12 }) {
        0 => json!(null),
        1 => json!(random.bool()),
        2 => json!(random.i64(..) >> random.u8(..64)),
        3 => json!(f64::from(random.i32(1..)) / 1000.0),
        4 | 5 => json!(["", "x", "ü\\\"\t", "a text that is longer than sixteen bytes"][random.usize(..4)]),
        6 => (0..random.u8(..3)).map(|_| object(random, keys, depth - 1)).collect(),
        7 => json!(object(random, keys, depth - 1).to_string()),
        _ => object(random, keys, depth - 1),
    };
    (0..random.usize(..keys.len())).map(|_| (keys[random.usize(..keys.len())].to_owned(), value(random))).collect()
}

fn at_path<'a>(json: &'a Json, path: &str) -> Option<&'a Json> {
    let whole = json.get(path).filter(|value| ![json!(null), json!(""), json!([])].contains(value));
    whole.or_else(|| path.match_indices('.').find_map(|(dot, _)| at_path(json.get(&path[..dot])?, &path[dot + 1..])))
}

#[test]
fn the_scanner_agrees_with_serde_json() {
    let fields = ["a", "a.b", "a.b.a", "properties.b", "b.a.b.a", KEYS[5], &format!("{}.a", KEYS[6])].map(String::from);
    let mut reader = FieldReader::new(&fields);
    for mut random in cases(3000) {
        let json = object(&mut random, &KEYS, 3);
        let text = if random.bool() { format!("{json}") } else { format!("{json:#}") };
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
        let bytes = damaged(&mut random, text.as_bytes());
        let is_object = |text: &str| {
            text.trim_start().starts_with('{') && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
        };
        let expected = str::from_utf8(&bytes).is_ok_and(is_object);
        assert_eq!(reader.read(&bytes).is_some(), expected, "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn every_preset_gives_bodies_that_are_json() {
    #[rustfmt::skip]
    let keys = [
        "batch", "data", "events", "properties", "event_params", "event_properties", "unstruct_event", "key", "value",
        "$distinct_ids", "offset", "sent_at", "name",
    ];
    let parts = json!({"user_id": 1, "userId": 1, "distinct_id": 1, "event": "a", "event_type": "a", "event_name": "a",
        "timestamp": 5, "time": 5, "event_timestamp": 5, "collector_tstamp": 5, "now": 5});
    for preset in ["segment", "posthog", "amplitude", "mixpanel", "snowplow", "ga4"] {
        let mut decoder = Decoder::new(&settings(&format!("preset = '{preset}'")), &["name".to_owned()]).unwrap();
        let mut accepted = 0;
        for mut random in cases(300) {
            let mut record = json!({"properties": parts});
            for more in [parts.clone(), object(&mut random, &keys, 2)] {
                record.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
            }
            for bytes in [record.to_string().into_bytes(), damaged(&mut random, record.to_string().as_bytes())] {
                let check = |event: &funneld::model::Event| {
                    serde_json::from_slice::<serde::de::IgnoredAny>(event.body).unwrap()
                };
                decoder.decode(Record::new(&bytes), NOW, |event| accepted += event.map(check).iter().count()).unwrap();
            }
        }
        assert!(accepted > 50, "{preset}");
    }
}

#[test]
fn any_time_that_is_read_can_be_shown() {
    let texts =
        ["2024-04-06T13:05:00.123+02:00", "Apr 6, 2024 1:05 PM", "06/04/24", "1712408700.5", "20240406130500", "9e18"];
    for format in ["auto", "dmy", "s", "excel", "%d/%m/%y"] {
        let times =
            Mapping::new(&settings(&format!("time_format = '{format}'\ntimezone = 'Asia/Tokyo'"))).unwrap().times;
        for (mut random, text) in cases(2000).zip(texts.iter().cycle()) {
            let time = times.read(&String::from_utf8_lossy(&damaged(&mut random, text.as_bytes())));
            assert!(time.is_none_or(|time| jiff::Timestamp::from_millisecond(time).is_ok()));
        }
    }
}

#[test]
fn damaged_avro_and_protobuf_give_one_outcome() {
    let registry = Registry::start();
    let mut decoder = registry.decoder();
    for (id, payload) in [(1, registry::avro()), (2, [&[4, 0, 0], &registry::protobuf()[..]].concat())] {
        for mut random in cases(1000) {
            assert_eq!(registry::lines(&mut decoder, &framed(id, &damaged(&mut random, &payload)), None).len(), 1);
        }
    }
}

#[test]
fn damaged_files_are_read_or_refused_by_name() {
    let (scratch, events, none) = (Scratch::new(), shop_events(), settings(""));
    let files = [
        SHOP.into(),
        SHOP.replace("pro", "\"p\"\"r,\no\"").into_bytes(),
        ndjson(&events).into_bytes(),
        format!("{:#}", json!(events)).into_bytes(),
        gzip(SHOP),
        crate::formats::parquet(),
    ];
    let mut decoder = Decoder::new(&none, &[]).unwrap();
    for (mut random, file) in cases(900).zip(files.iter().cycle()) {
        let path = scratch.write("events", damaged(&mut random, file));
        let read = Reader::open(&Place::all(&[&path]).unwrap()[0], &none)
            .and_then(|reader| reader.sample(100, |_, record| decoder.decode(record, NOW, |_| {}).unwrap()));
        assert!(read.err().is_none_or(|error| error.to_string() == path));
    }
}

//! The rules that make an event of a JSON record.

use funneld::decode::{Decoder, Record, Settings};
use serde_json::{Value, json};

use crate::rig::{NOW, decode, decoded, settings};

const BASE: &str = r#""user_id": "u", "event_type": "a", "timestamp": "2024-04-06T10:00:00Z""#;

fn one(members: &str) -> Value {
    decode("", &[], format!("{{{members}}}")).remove(0)
}

fn values(members: &str, fields: &[&str]) -> Value {
    decode("", fields, format!("{{{BASE}, {members}}}"))[0]["values"].take()
}

#[test]
fn ids_are_text() {
    let who = |ids: &str| one(&format!(r#"{ids}, "event_type": "a", "timestamp": 1712397600"#))["who"].take();
    assert_eq!(who(r#""user_id": 42"#), "default/42");
    assert_eq!(who(r#""user_id": 0, "tenant_id": 7"#), "7/0");
    assert_eq!(who(r#""user_id": 151591562551938826712345"#), "default/151591562551938826712345");
    assert_eq!(who(r#""user_id": "", "anonymous_id": "Nat""#), "default/?Nat");
    assert_eq!(who(r#""user\u005fid": "\u00fc\ud83d\ude00\ud83d\n""#), "default/ü😀\u{fffd}\n");
}

#[test]
fn placeholders_count_as_missing() {
    assert_eq!(one(&format!(r#"{BASE}, "anonymous_id": "d""#))["who"], "default/u <-d");
    assert_eq!(one(&format!(r#"{BASE}, "anonymous_id": "Undefined""#))["who"], "default/u");
    assert_eq!(one(&format!(r#"{BASE}, "user_id": "GUEST", "anonymous_id": "d""#))["who"], "default/?d");
    assert_eq!(one(&format!(r#"{BASE}, "user_id": "NA", "anonymous_id": "(not set)""#)), "no_user");
    assert_eq!(one(&format!(r#"{BASE}, "anonymous_id": "u""#))["who"], "default/?u <-u");
}

#[test]
fn a_fast_clock_takes_the_time_of_receipt() {
    let placed = |times: &str, record_time| {
        let value = format!(r#"{{"user_id": "u", "event_type": "a"{times}}}"#);
        let record = Record { time: record_time, ..Record::new(value.as_bytes()) };
        let event = decoded(&mut Decoder::new(&Settings::default(), &[]).unwrap(), record, 0).remove(0);
        let clock_time = |key: &str| event[key].as_str().map(|time| time[11..16].to_owned());
        clock_time("time").zip(clock_time("clock")).map_or(event.to_string(), |(time, clock)| format!("{time} {clock}"))
    };
    let (ten, received) = (Some(1_712_397_600_000), r#", "received_at": "2024-04-06T10:00:00Z""#);
    assert_eq!(placed(&format!(r#", "timestamp": "2024-04-06T11:00:00Z"{received}"#), None), "11:00 10:00");
    assert_eq!(placed(&format!(r#", "timestamp": "2024-04-06T11:00:00.001Z"{received}"#), None), "10:00 10:00");
    assert_eq!(placed(r#", "timestamp": "2030-01-01T05:00:00Z""#, ten), "10:00 10:00");
    assert_eq!(placed(received, Some(0)), "10:00 10:00");
    assert_eq!(placed("", ten), "10:00 10:00");
    assert_eq!(placed("", None), r#""no_time""#);
    assert_eq!(placed(&format!(r#", "timestamp": {}"#, NOW + 3_600_000), None), "01:00 01:00");
    assert_eq!(placed(&format!(r#", "timestamp": {}"#, NOW + 3_600_001), None), r#""future""#);
}

#[test]
fn each_rejection_has_its_reason() {
    let nested = |depth: usize| format!(r#"{BASE}, "x": {}{}"#, "[".repeat(depth - 1), "]".repeat(depth - 1));
    let sized = |bytes: usize| format!(r#"{BASE}, "x": "{}""#, "x".repeat(bytes - BASE.len() - 11));
    assert_eq!(one(r#""event_type": "a", "timestamp": 1"#), "no_user");
    assert_eq!(one(r#""user_id": "u", "event_type": [], "timestamp": 1"#), "no_type");
    assert_eq!(one(&format!(r#"{BASE}, "received_at": "soon""#)), "bad_time");
    assert_eq!(one(&format!("{BASE},")), "malformed");
    assert_eq!((one(&nested(64))["type"].take(), one(&nested(65))), (json!("a"), json!("too_deep")));
    assert_eq!((one(&sized(1 << 20))["type"].take(), one(&sized((1 << 20) + 1))), (json!("a"), json!("too_large")));
    for record in [&b" "[..], b"[1, 2]", b"{\"user_id\": \"\xff\"}", b"\0", b"{} {}"] {
        assert_eq!(decode("", &[], record), ["malformed"]);
    }
}

#[test]
fn fields_are_found_from_the_root_then_under_properties() {
    let members = r#""plan": "", "tier": "root", "properties": {"plan": "pro", "tier": "inner", "a.b": {"c": 1}}"#;
    let fields = ["plan", "tier", "properties.tier", "a.b.c", "properties.user_id", "a.b", "absent"];
    assert_eq!(values(members, &fields), json!(["pro", "root", "inner", "1", "u", {}, null]));
    for members in [r#""a": {"b": "split"}, "a.b": "whole""#, r#""a.b": "whole", "a": {"b": "split"}"#] {
        assert_eq!(values(members, &["a.b"]), json!(["whole"]));
    }
}

#[test]
fn a_value_has_one_text() {
    let texts = [
        ("49.0", json!("49")),
        ("4.90e1", json!("49")),
        ("100.50", json!("100.5")),
        ("100", json!("100")),
        ("1e-7", json!("0.0000001")),
        ("0.1000000000000000055511", json!("0.1")),
        ("true", json!("true")),
        ("[ ]", json!(null)),
        ("null", json!(null)),
        (r#"["x", 2.0, null, {}, ""]"#, json!(["x", "2"])),
    ];
    for (written, text) in texts {
        assert_eq!(values(&format!(r#""x": {written}"#), &["x"])[0], text, "{written}");
    }
}

#[test]
fn mongodbs_typed_values_are_their_texts() {
    let members = r#""_id": {"$oid": "65f1"}, "n": { "$numberLong": "7" }, "price": {"$numberDecimal": "49.00"},
        "tags": [{"$oid": "a"}], "other": {"$oid": "a", "more": 1}"#;
    assert_eq!(
        values(members, &["_id", "_id.$oid", "n", "price", "tags", "other"]),
        json!(["65f1", "65f1", "7", "49", ["a"], {}])
    );
    for date in [r#""2024-04-06T10:00:00Z""#, r#"{"$numberLong": "1712397600000"}"#, "1712397600000"] {
        let event = one(&format!(r#""user_id": {{"$oid": "u"}}, "event_type": "a", "timestamp": {{"$date": {date}}}"#));
        assert_eq!((&event["who"], &event["time"]), (&json!("default/u"), &json!("2024-04-06T10:00:00Z")));
    }
}

#[test]
fn a_tombstone_is_neither_an_event_nor_rejected() {
    assert!(decode("", &[], "").is_empty());
    assert!(decode("envelope = 'connect'", &[], r#"{"schema": null, "payload": null}"#).is_empty());
}

/// The numbers are those that the binary of 0.1.0 wrote into its stores.
#[test]
fn a_store_of_format_1_knows_its_mapping() {
    #[rustfmt::skip]
    let stored = [
        ("", 10885567227078175177),
        ("preset = 'segment'", 12010280768849064686),
        ("preset = 'rudderstack'", 12010280768849064686),
        ("preset = 'jitsu'", 12010280768849064686),
        ("preset = 'posthog'", 12777512276361405161),
        ("preset = 'amplitude'", 15494980421291487550),
        ("preset = 'mixpanel'", 8047247413503783935),
        ("preset = 'snowplow'", 16233299614428460792),
        ("preset = 'ga4'", 10452010485495520727),
        ("preset = 'posthog'\ntime_field = 'ts'\ntenant_field = []", 8385754255601440180),
        ("placeholder_ids = ['B', 'a']\ntimezone = 'Asia/Tokyo'\ntime_format = 'dmy'\nmax_clock_skew = '5m'", 5059612103760261639),
        ("user_field = ['a', 'b']\nanonymous_field = 'c'\nevent_field = 'd'\nid_field = 'e'\nreceived_field = 'f'\n\
          default_tenant = 'g'", 3876545309813332375),
        ("events_field = 'a'\njson_fields = ['b']\nkey_value_fields = ['c']\nproperties_field = 'd'\n\
          aliases = { z = 'y', x = 'w' }", 5765632601312725646),
    ];
    for (toml, fingerprint) in stored {
        assert_eq!(settings(toml).fingerprint(), fingerprint, "{toml}");
    }
}

#[test]
fn the_fingerprint_follows_meaning() {
    let standard = Settings::default().fingerprint();
    let same =
        "user_field = 'user_id'\nregistry = { url = 'http://127.0.0.1', reject_schemas = [7] }\nencoding = 'gbk'";
    assert_eq!(settings(same).fingerprint(), standard);
    for change in ["user_field = 'uid'", "envelope = 'connect'", "timezone = 'Asia/Tokyo'", "placeholder_ids = []"] {
        assert_ne!(settings(change).fingerprint(), standard, "{change}");
    }
}

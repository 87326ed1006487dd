//! Avro, Protobuf and JSON Schema values, against a stand-in for the registry's REST interface.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use axum::http::{HeaderMap, StatusCode, Uri};
use funneld::decode::{Decoder, Record};
use serde_json::{Value, json};

use crate::rig::{NOW, decoded, line, settings, users};
use crate::support::{Funneld, Kafka, eventually};

const GUID: [u8; 16] = [0x11; 16];
const PROTO: &str = r#"syntax = "proto3"; package shop;
    import "google/protobuf/timestamp.proto"; import "confluent/meta.proto"; import "plan.proto";
    message Other { message Event {
        int64 user_id = 1 [(confluent.field_meta) = {doc: "who"}]; string event_type = 2;
        google.protobuf.Timestamp timestamp = 3; Plan plan = 4; int64 received_at = 5; double price = 6; } }
    message Last { string anonymous_id = 1; string event_type = 2; int64 timestamp = 3; }"#;

fn document(path: &str) -> Option<Value> {
    let avro = json!({"type": "record", "name": "Event", "fields": [
        {"name": "user_id", "type": ["null", "string"]},
        {"name": "event_type", "type": {"type": "enum", "name": "Kind", "symbols": ["view", "buy"]}},
        {"name": "timestamp", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "properties", "type": "Details"}]});
    let details = json!({"type": "record", "name": "Details", "fields": [{"name": "plan", "type": "string"},
        {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}}]});
    let refers = |name| json!([{"name": name, "subject": name, "version": 1}]);
    Some(match path {
        "/schemas/ids/1" | "/schemas/guids/11111111-1111-1111-1111-111111111111" => {
            json!({"schema": avro.to_string(), "references": refers("Details")})
        }
        "/schemas/ids/2" => json!({"schemaType": "PROTOBUF", "schema": PROTO, "references": refers("plan.proto")}),
        "/schemas/ids/3" => json!({"schemaType": "JSON", "schema": "{}"}),
        "/subjects/Details/versions/1" => json!({"schema": details.to_string()}),
        "/subjects/plan.proto/versions/1" => {
            json!({"schema": r#"syntax = "proto3"; package shop; enum Plan { FREE = 0; PRO = 1; }"#})
        }
        "/schemas/types" => json!(["AVRO", "JSON", "PROTOBUF"]),
        _ => return None,
    })
}

pub struct Registry {
    /// The keys of `[events]` that use it.
    pub toml: String,
    up: Arc<AtomicBool>,
    _server: tokio::runtime::Runtime,
}

impl Registry {
    pub fn start() -> Self {
        let (server, up) = (tokio::runtime::Runtime::new().unwrap(), Arc::new(AtomicBool::new(true)));
        let listener = server.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, is_up) = (listener.local_addr().unwrap(), up.clone());
        let answer = async move |uri: Uri, headers: HeaderMap| match document(uri.path()) {
            _ if !is_up.load(Relaxed) => (StatusCode::BAD_GATEWAY, String::new()),
            _ if headers.get("authorization").is_none_or(|given| given != "Basic a2V5OnNlY3JldA==") => {
                (StatusCode::UNAUTHORIZED, json!({"error_code": 401, "message": "Unauthorized"}).to_string())
            }
            Some(document) => (StatusCode::OK, document.to_string()),
            None => (StatusCode::NOT_FOUND, json!({"error_code": 40403, "message": "Schema not found"}).to_string()),
        };
        server.spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        let toml = format!("registry = {{ url = 'http://{address}', username = 'key', password = 'secret' }}");
        Self { toml, up, _server: server }
    }

    pub fn decoder(&self) -> Decoder {
        Decoder::new(&settings(&self.toml), &["plan".to_owned(), "price".to_owned()]).unwrap()
    }
}

/// Waits for the schema, as a partition does.
pub fn lines(decoder: &mut Decoder, value: &[u8], schema_header: Option<&[u8]>) -> Vec<String> {
    let record = Record { schema_header, ..Record::new(value) };
    eventually("the schema", || decoder.decode(record, NOW, |_| {}).ok());
    decoded(decoder, record, 2).iter().map(line).collect()
}

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    [bytes, vec![number as u8]].concat()
}

pub fn avro() -> Vec<u8> {
    [b"\x02\x02u\x02", &varint(2 * 1_712_397_600_000)[..], b"\x06pro\x04\xec\x82"].concat()
}

pub fn protobuf() -> Vec<u8> {
    [b"\x08\x07\x12\x03buy\x1a\x06\x08", &varint(1_712_397_600)[..]].concat()
}

pub fn framed(id: u8, rest: &[u8]) -> Vec<u8> {
    [&[0, 0, 0, 0, id], rest].concat()
}

#[test]
fn avro_in_every_framing() {
    let registry = Registry::start();
    let (mut decoder, by_guid) = (registry.decoder(), [&[1], &GUID[..]].concat());
    let expected = [r#"default/u | buy | 2024-04-06T10:00:00Z | - | ["pro","-49.9"]"#];
    assert_eq!(lines(&mut decoder, &framed(1, &avro()), None), expected);
    assert_eq!(lines(&mut decoder, &[&by_guid[..], &avro()].concat(), None), expected);
    assert_eq!(lines(&mut decoder, &avro(), Some(&by_guid)), expected);
    assert_eq!(lines(&mut decoder, &framed(1, &avro()[..9]), None), ["malformed"]);
}

#[test]
fn protobuf_by_its_message_indexes() {
    let registry = Registry::start();
    let (mut decoder, nested) = (registry.decoder(), [4, 0, 0]);
    let expected = [r#"default/7 | buy | 2024-04-06T10:00:00Z | - | ["FREE","0"]"#];
    assert_eq!(lines(&mut decoder, &framed(2, &[&nested[..], &protobuf()].concat()), None), expected);
    assert_eq!(lines(&mut decoder, &protobuf(), Some(&framed(2, &nested))), expected);
    let last = framed(2, b"\x02\x02\x0a\x01d\x12\x01a\x18\x05");
    assert_eq!(lines(&mut decoder, &last, None), ["default/?d | a | 1970-01-01T00:00:05Z | - | [null,null]"]);
    assert_eq!(lines(&mut decoder, &framed(2, b"\0"), None), ["no_user"]);
    assert_eq!(lines(&mut decoder, &framed(2, b"\x02\x12"), None), ["malformed"]);
}

#[test]
fn json_schema_needs_no_registry() {
    let (registry, value) = (Registry::start(), framed(3, br#"{"user_id": 1, "event_type": "a", "timestamp": 5}"#));
    let alone = Decoder::new(&settings(""), &["a".to_owned(), "b".to_owned()]).unwrap();
    for mut decoder in [registry.decoder(), alone] {
        assert_eq!(lines(&mut decoder, &value, None), ["default/1 | a | 1970-01-01T00:00:05Z | - | [null,null]"]);
    }
}

#[test]
fn only_the_registrys_own_word_rejects_a_record() {
    let registry = Registry::start();
    assert_eq!(lines(&mut registry.decoder(), &framed(9, &avro()), None), ["malformed"]);

    let mut stranger = Decoder::new(&settings(&registry.toml.replace("secret", "wrong")), &[]).unwrap();
    let why = eventually("the refusal", || {
        let outcome = stranger.decode(Record::new(&framed(1, &avro())), NOW, |_| panic!("nothing may be emitted"));
        Some(outcome.unwrap_err().to_string()).filter(|why| why.contains("401"))
    });
    assert!(!why.contains("wrong"), "{why}");
}

#[test]
fn a_partition_waits_for_the_registry() {
    let (registry, topic) = (Registry::start(), Kafka::shared().topic(1));
    registry.up.store(false, Relaxed);
    topic.send("u", framed(1, &avro()));
    topic.flush();
    let funnel = json!({"funnel_id": "f", "steps": [{"event_type": "buy"}], "conversion_window": "1h"});
    let pod = Funneld::run().topic(&topic).funnels(&funnel).config(&format!("[events]\n{}", registry.toml)).start();
    pod.process.wait_for_log("502 Bad Gateway");
    assert_eq!(pod.status()["records_read"], 0);

    registry.up.store(true, Relaxed);
    pod.wait_until_read(1);
    let day = json!({"start": "2024-04-06", "end": "2024-04-07"});
    assert_eq!(users(&pod.query(&json!({"funnel_id": "f", "time_range": day, "source": "realtime"}))), [1]);
}

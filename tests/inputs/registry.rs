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
const LOOSE_AVRO: &str = r#"{"type": "record", "name": "Page-View", "namespace": "com.acme-shop", "fields": [
    {"name": "user_id", "type": ["null", {"type": "string", "logicalType": "uuid"}], "default": ""},
    {"name": "event_type", "type": {"type": "enum", "name": "Kind", "symbols": ["add-to-cart"]}},
    {"name": "timestamp", "type": "long", "default": null}, {"name": "plan", "type": "string", "default": null}]}"#;
const ORDER_PROTO: &str = r#"syntax = "proto3";
    import "google/protobuf/any.proto"; import "confluent/type/decimal.proto"; import "google/type/money.proto";
    import "google/type/calendar_period.proto"; import "google/type/color.proto"; import "google/type/date.proto";
    import "google/type/datetime.proto"; import "google/type/dayofweek.proto"; import "google/type/decimal.proto";
    import "google/type/expr.proto"; import "google/type/fraction.proto"; import "google/type/interval.proto";
    import "google/type/latlng.proto"; import "google/type/localized_text.proto"; import "google/type/month.proto";
    import "google/type/phone_number.proto"; import "google/type/postal_address.proto";
    import "google/type/quaternion.proto"; import "google/type/timeofday.proto";
    message Order { Context ctx = 1; string event_type = 2; int64 timestamp = 3; confluent.type.Decimal price = 4;
        google.type.Money total = 5; google.protobuf.Any details = 6; }
    message Context { int64 user_id = 1; string device = 2; }"#;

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
        "/schemas/ids/4" => json!({"schema": LOOSE_AVRO}),
        "/schemas/ids/5" => json!({"schemaType": "PROTOBUF", "schema": ORDER_PROTO}),
        "/schemas/ids/6" => json!({"schemaType": "PROTOBUF", "schema": r#"import "unheard/of.proto";"#}),
        // In the context of the subject `sales-value`, the number of an Avro schema is a JSON schema's.
        "/schemas/ids/1 in sales" => json!({"schemaType": "JSON", "schema": "{}"}),
        "/subjects/Details/versions/1" => json!({"schema": details.to_string()}),
        "/subjects/plan.proto/versions/1" => {
            json!({"schema": r#"syntax = "proto3"; package shop; enum Plan { FREE = 0; PRO = 1; }"#})
        }
        "/schemas/types" => json!(["AVRO", "JSON", "PROTOBUF"]),
        _ => return None,
    })
}

fn in_context(uri: &Uri) -> String {
    let is_sales = uri.query().is_some_and(|query| query.contains("subject=sales-value"));
    format!("{}{}", uri.path(), if is_sales { " in sales" } else { "" })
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
        let answer = async move |uri: Uri, headers: HeaderMap| match document(&in_context(&uri)) {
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

#[test]
fn avro_that_only_a_registry_would_accept() {
    let registry = Registry::start();
    let mut decoder = registry.decoder();
    let uuid = "0A1B2C3D-0000-4000-8000-00000000000F";
    for (sent, read) in [(uuid, uuid.to_lowercase()), ("no uuid", "no uuid".to_owned())] {
        let value = framed(4, &[&[2, 2 * sent.len() as u8], sent.as_bytes(), b"\0\x0a\x06pro"].concat());
        let expected = format!(r#"default/{read} | add-to-cart | 1970-01-01T00:00:05Z | - | ["pro",null]"#);
        assert_eq!(lines(&mut decoder, &value, None), [expected]);
    }
}

#[test]
fn protobuf_with_imports_that_serializers_leave_out_and_an_unset_nested_id() {
    let registry = Registry::start();
    let mapping = format!("user_field = 'ctx.user_id'\nanonymous_field = 'ctx.device'\n{}", registry.toml);
    let mut decoder = Decoder::new(&settings(&mapping), &["price".to_owned(), "total.units".to_owned()]).unwrap();
    let fields: [&[u8]; 6] = [
        b"\0\x0a\x03\x12\x01d",
        b"\x12\x03buy",
        b"\x18\x05",
        b"\x22\x06\x0a\x02\x13\x7e\x18\x02",
        b"\x2a\x02\x10\x07",
        b"\x32\x0b\x0a\x09x/Unknown",
    ];
    let expected = [r#"default/?d | buy | 1970-01-01T00:00:05Z | - | ["49.9","7"]"#];
    assert_eq!(lines(&mut decoder, &framed(5, &fields.concat()), None), expected);
}

#[test]
fn a_schemas_number_is_looked_up_in_its_topics_context() {
    let registry = Registry::start();
    let mut decoder = registry.decoder();
    let json = framed(1, br#"{"user_id": 1, "event_type": "a", "timestamp": 5}"#);
    let by_guid = [&[1], &GUID[..], &avro()].concat();
    for (topic, value, event_type) in
        [("sales", json, "a"), ("shop", framed(1, &avro()), "buy"), ("sales", by_guid, "buy")]
    {
        let record = Record { topic, ..Record::new(&value) };
        eventually("the schema", || decoder.decode(record, NOW, |_| {}).ok());
        assert_eq!(decoded(&mut decoder, record, 0)[0]["type"], event_type);
    }
}

#[test]
fn the_operator_can_reject_a_schema_that_cannot_be_read() {
    let registry = Registry::start();
    let value = framed(6, b"\0");
    let mut stalled = registry.decoder();
    eventually("the remedy", || {
        let why = stalled.decode(Record::new(&value), NOW, |_| panic!("nothing may be emitted")).unwrap_err();
        why.to_string().ends_with("add 6 to events.registry.reject_schemas").then_some(())
    });
    let rejecting = registry.toml.replace(" }", ", reject_schemas = [6, '11111111-1111-1111-1111-111111111111'] }");
    let mut decoder = Decoder::new(&settings(&rejecting), &["plan".to_owned(), "price".to_owned()]).unwrap();
    assert_eq!(lines(&mut decoder, &value, None), ["malformed"]);
    assert_eq!(lines(&mut decoder, &[&[1], &GUID[..], &avro()].concat(), None), ["malformed"]);
    assert!(lines(&mut decoder, &framed(1, &avro()), None)[0].contains("buy"));
}

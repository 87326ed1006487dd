//! The same event, as each vendor and each serializer writes it. All but the plain one leave the tenant out.

use prost_reflect::prost::encoding::{double, encode_varint, int64, string};
use serde_json::{Value, json};

use crate::traffic::{Event, timestamp};

pub type Dialect = fn(&Event) -> Vec<u8>;

pub const PRESETS: [(&str, Dialect); 6] = [
    ("segment", segment),
    ("posthog", posthog),
    ("amplitude", amplitude),
    ("mixpanel", mixpanel),
    ("snowplow", snowplow),
    ("ga4", ga4),
];

/// Each names its schema by its place here, from 1.
pub const FRAMED: [(&str, Dialect); 3] = [("Avro", avro), ("Protobuf", protobuf), ("JSON Schema", json_schema)];

/// What a schema registry answers at a path.
pub fn schema(path: &str) -> Value {
    let texts = |names: &[&str]| Vec::from_iter(names.iter().map(|name| json!({"name": name, "type": "string"})));
    let time = |name| json!({"name": name, "type": {"type": "long", "logicalType": "timestamp-millis"}});
    let properties =
        [texts(&["country", "device", "source", "plan", "path"]), vec![json!({"name": "price", "type": "double"})]];
    let properties =
        json!({"name": "properties", "type": {"type": "record", "name": "Properties", "fields": properties.concat()}});
    let fields =
        [texts(&["event_id", "user_id", "event_type"]), vec![time("timestamp"), time("received_at"), properties]];
    let proto = "syntax = 'proto3';
        message Event { string event_id = 1; string user_id = 2; string event_type = 3; int64 timestamp = 4;
            int64 received_at = 5; Properties properties = 6; }
        message Properties { string country = 1; string device = 2; string source = 3; string plan = 4;
            string path = 5; double price = 6; }";
    match path {
        "/schemas/ids/1" => {
            json!({"schema": json!({"type": "record", "name": "Event", "fields": fields.concat()}).to_string()})
        }
        "/schemas/ids/2" => json!({"schemaType": "PROTOBUF", "schema": proto}),
        _ => json!({"schemaType": "JSON", "schema": "{}"}),
    }
}

pub fn plain(event: &Event) -> Vec<u8> {
    let mut json = Vec::new();
    event.write_json(&mut json);
    json
}

/// The event's id, its user and its type.
fn names(event: &Event) -> [String; 3] {
    [format!("{:032x}", event.id), event.key(), format!("action_{}", event.action)]
}

/// The properties that are texts, and the price.
fn properties(event: &Event) -> ([(&'static str, String); 5], f64) {
    let ([country, device, plan], (cents, item)) = (event.profile(), event.product());
    let path = format!("/catalog/item/{item}");
    let texts = [("country", country), ("device", device), ("source", event.source), ("plan", plan), ("path", &path)];
    (texts.map(|(name, text)| (name, text.to_owned())), cents as f64 / 100.0)
}

/// The properties, as the inside of a JSON object.
fn members(event: &Event) -> String {
    let (texts, price) = properties(event);
    texts.map(|(name, text)| format!(r#""{name}":"{text}","#)).concat() + &format!(r#""price":{price}"#)
}

/// Its time and that of its arrival, with a space for the `T` and no zone.
fn spaced_times(event: &Event) -> [String; 2] {
    [event.time, event.arrival].map(|time| timestamp(time).strftime("%F %T%.3f").to_string())
}

fn segment(event: &Event) -> Vec<u8> {
    let ([id, user, name], members) = (names(event), members(event));
    let [time, arrival] = [event.time, event.arrival].map(timestamp);
    format!(
        r#"{{"type":"track","messageId":"{id}","userId":"{user}","anonymousId":"a-{user}","event":"{name}","timestamp":"{time:.3}","receivedAt":"{arrival:.3}","properties":{{{members}}}}}"#
    )
    .into()
}

/// As captured, with the event in a string.
fn posthog(event: &Event) -> Vec<u8> {
    let ([id, user, name], members) = (names(event), members(event));
    let [time, arrival] = [event.time, event.arrival].map(timestamp);
    let data = json!(format!(r#"{{"event":"{name}","timestamp":"{time:.3}","properties":{{{members}}}}}"#));
    format!(r#"{{"uuid":"{id}","distinct_id":"{user}","now":"{arrival:.3}","data":{data}}}"#).into()
}

fn amplitude(event: &Event) -> Vec<u8> {
    let ([id, user, name], [time, arrival], members) = (names(event), spaced_times(event), members(event));
    format!(
        r#"{{"$insert_id":"{id}","user_id":"{user}","device_id":"d-{user}","event_type":"{name}","event_time":"{time}","server_received_time":"{arrival}","event_properties":{{{members}}}}}"#
    )
    .into()
}

fn mixpanel(event: &Event) -> Vec<u8> {
    let ([id, user, name], time, members) = (names(event), event.time, members(event));
    format!(
        r#"{{"event":"{name}","properties":{{"time":{time},"distinct_id":"{user}","$insert_id":"{id}",{members}}}}}"#
    )
    .into()
}

/// Enriched TSV.
fn snowplow(event: &Event) -> Vec<u8> {
    let ([id, user, name], [time, arrival]) = (names(event), spaced_times(event));
    let own = format!(
        r#"{{"schema":"iglu:unstruct_event","data":{{"schema":"iglu:action","data":{{{}}}}}}}"#,
        members(event)
    );
    let mut cells = [""; 131];
    for (column, text) in [(3, &arrival), (6, &id), (12, &user), (58, &own), (124, &time), (126, &name)] {
        cells[column] = text;
    }
    cells.join("\t").into()
}

fn ga4(event: &Event) -> Vec<u8> {
    let ([_, user, name], (texts, price), time) = (names(event), properties(event), event.time * 1000);
    let texts = texts.map(|(key, text)| format!(r#"{{"key":"{key}","value":{{"string_value":"{text}"}}}},"#)).concat();
    format!(
        r#"{{"event_name":"{name}","event_timestamp":"{time}","user_id":"{user}","event_params":[{texts}{{"key":"price","value":{{"double_value":{price}}}}}]}}"#
    )
    .into()
}

fn avro(event: &Event) -> Vec<u8> {
    let (mut out, (texts, price)) = (vec![0, 0, 0, 0, 1], properties(event));
    let write_text = |text: &str, out: &mut Vec<u8>| {
        encode_varint(2 * text.len() as u64, out);
        out.extend(text.as_bytes());
    };
    names(event).iter().for_each(|name| write_text(name, &mut out));
    [event.time, event.arrival].iter().for_each(|time| encode_varint(2 * time.cast_unsigned(), &mut out));
    texts.iter().for_each(|(_, text)| write_text(text, &mut out));
    [out, price.to_le_bytes().into()].concat()
}

fn protobuf(event: &Event) -> Vec<u8> {
    let (mut out, mut inner, (texts, price)) = (vec![0, 0, 0, 0, 2, 0], Vec::new(), properties(event));
    (1..).zip(names(event)).for_each(|(field, name)| string::encode(field, &name, &mut out));
    (4..).zip([event.time, event.arrival]).for_each(|(field, time)| int64::encode(field, &time, &mut out));
    (1..).zip(texts).for_each(|(field, (_, text))| string::encode(field, &text, &mut inner));
    double::encode(6, &price, &mut inner);
    prost_reflect::prost::encoding::bytes::encode(6, &inner, &mut out);
    out
}

fn json_schema(event: &Event) -> Vec<u8> {
    [vec![0, 0, 0, 0, 3], plain(event)].concat()
}

//! Protobuf to JSON, with the fields named as in the schema.
//!
//! This follows Protobuf's own JSON mapping, with three differences. An id or a time that was left unset is missing,
//! not 0. A value that has no JSON form, such as an `Any` of an unknown type, is null and does not spoil its event. And
//! Confluent's decimals are numbers.

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::{DynamicMessage, Kind, MapKey, MessageDescriptor, ReflectMessage, SerializeOptions, Value};

use crate::decode::field_name::FieldName;
use crate::decode::json::{self, Object};
use crate::decode::limits::{MAX_DEPTH, MAX_RECORD_BYTES};
use crate::decode::shape::Shape;
use crate::decode::typed;

const WELL_KNOWN_AS_JSON: SerializeOptions =
    SerializeOptions::new().use_proto_field_name(true).stringify_64_bit_integers(false).skip_default_fields(false);

/// The paths of an event's ids and times within a message, as a tree of field names.
#[derive(Debug, Clone, Default)]
pub struct PartPaths {
    is_part: bool,
    inner: Vec<(String, PartPaths)>,
}

impl PartPaths {
    pub fn new(shape: &Shape) -> Self {
        let parts = [&shape.tenant, &shape.user, &shape.anonymous, &shape.id];
        let times = [&shape.timestamp, &shape.received_at, &shape.sent_at];
        let mut paths = Self::default();
        for name in parts.into_iter().chain(times).flatten().chain(shape.aliases.values()) {
            for path in FieldName::parse(name).paths() {
                path.split('.').take(MAX_DEPTH).fold(&mut paths, Self::enter).is_part = true;
            }
        }
        // The same paths hold within each key that may wrap the event.
        let in_event = paths.clone();
        for key in &shape.events {
            paths.enter(key).inner.extend(in_event.inner.iter().cloned());
        }
        for key in shape.envelope_keys().iter().rev() {
            let in_record = paths.inner.clone();
            paths.enter(key).inner.extend(in_record);
        }
        paths
    }

    fn enter(&mut self, name: &str) -> &mut Self {
        let at = self.inner.iter().position(|(known, _)| known == name).unwrap_or_else(|| {
            self.inner.push((name.to_owned(), Self::default()));
            self.inner.len() - 1
        });
        &mut self.inner[at].1
    }

    fn under(&self, name: &str) -> &Self {
        static NONE: PartPaths = PartPaths { is_part: false, inner: Vec::new() };
        self.inner.iter().find(|(known, _)| known == name).map_or(&NONE, |(_, inner)| inner)
    }
}

pub fn write(kind: MessageDescriptor, bytes: &[u8], parts: &PartPaths, out: &mut String) -> Option<()> {
    write_message(&DynamicMessage::decode(kind, bytes).ok()?, parts, out)
}

fn write_message(message: &DynamicMessage, parts: &PartPaths, out: &mut String) -> Option<()> {
    let kind = message.descriptor();
    if kind.package_name() == "google.protobuf" {
        let mut json = Vec::new();
        match message.serialize_with_options(&mut serde_json::Serializer::new(&mut json), &WELL_KNOWN_AS_JSON) {
            Ok(()) => out.push_str(str::from_utf8(&json).ok()?),
            Err(_) if parts.is_part => return None,
            Err(_) => out.push_str("null"),
        }
    } else if kind.full_name() == "confluent.type.Decimal" {
        let scale = message.get_field_by_name("scale")?.as_i32()?;
        typed::decimal(message.get_field_by_name("value")?.as_bytes()?, scale, out);
    } else {
        let mut object = Object::new(out);
        for field in kind.fields() {
            let parts = parts.under(field.name());
            // Other defaults are written, so that `beta = false` and `price = 0` are there to be filtered on.
            if message.has_field(&field) || !(field.supports_presence() || parts.is_part) {
                write_value(&message.get_field(&field), &field.kind(), parts, object.key(field.name()))?;
            }
        }
        for (extension, value) in message.extensions() {
            write_value(value, &extension.kind(), &PartPaths::default(), object.key(extension.json_name()))?;
        }
    }
    Some(())
}

fn write_value(value: &Value, kind: &Kind, parts: &PartPaths, out: &mut String) -> Option<()> {
    match value {
        Value::Bool(truth) => out.push_str(if *truth { "true" } else { "false" }),
        Value::I32(number) => typed::number(number, out),
        Value::I64(number) => typed::number(number, out),
        Value::U32(number) => typed::number(number, out),
        Value::U64(number) => typed::number(number, out),
        Value::F32(number) => typed::number(number, out),
        Value::F64(number) => typed::number(number, out),
        Value::String(text) => json::quote(text, out),
        Value::Bytes(bytes) => json::quote(&BASE64_STANDARD.encode(bytes), out),
        Value::EnumNumber(number) => match kind.as_enum()?.get_value(*number) {
            Some(named) if named.full_name() == "google.protobuf.NULL_VALUE" => out.push_str("null"),
            Some(named) => json::quote(named.name(), out),
            None => typed::number(number, out),
        },
        Value::Message(message) => write_message(message, parts, out)?,
        Value::List(items) => {
            out.push('[');
            for (at, item) in items.iter().enumerate() {
                out.push_str(if at > 0 { "," } else { "" });
                write_value(item, kind, parts, out)?;
            }
            out.push(']');
        }
        Value::Map(entries) => {
            let kind = kind.as_message()?.map_entry_value_field().kind();
            let mut object = Object::new(out);
            for (key, value) in entries {
                let key = key_text(key);
                write_value(value, &kind, parts.under(&key), object.key(&key))?;
            }
        }
    }
    // Two bytes can stand for a message of many defaults.
    (out.len() <= MAX_RECORD_BYTES).then_some(())
}

fn key_text(key: &MapKey) -> String {
    match key {
        MapKey::Bool(truth) => truth.to_string(),
        MapKey::I32(number) => number.to_string(),
        MapKey::I64(number) => number.to_string(),
        MapKey::U32(number) => number.to_string(),
        MapKey::U64(number) => number.to_string(),
        MapKey::String(text) => text.clone(),
    }
}

//! Avro to JSON. A union is its value, with no wrapper that names the branch.

use std::{io::Read, sync::Once};

use anyhow::{Context, Result};
use apache_avro::validator::{self, EnumSymbolNameValidator, RecordFieldNameValidator};
use apache_avro::validator::{SchemaNameValidator, SchemaNamespaceValidator};
use apache_avro::{
    AvroResult, Schema,
    reader::datum::GenericDatumReader,
    schema::{NamesRef, ResolvedSchema},
    types::Value,
};
use jiff::Timestamp;
use serde_json::{Value as Json, json};

use super::json::{self, Object};
use super::limits::MAX_RECORD_BYTES;
use super::typed;

/// For one value, and for one block of a file. A length in damaged data is not believed beyond this.
const MAX_ALLOCATION_BYTES: usize = 64 << 20;
/// The namespace of the records that stand in for UUIDs; see [`loosen`].
const UUID_NAMESPACE: &str = "funneld.uuid";

/// A writer's schema, after those that it refers to.
pub struct AvroSchema(Vec<Schema>);

impl AvroSchema {
    pub fn parse(text: &str, references: &[&str]) -> Result<Self> {
        configure_library();
        let mut uuids = 0;
        let mut loose = |text: &str| {
            let mut schema = serde_json::from_str(text)?;
            loosen(&mut schema, &mut uuids);
            anyhow::Ok(schema.to_string())
        };
        let references = references.iter().map(|text| loose(text)).collect::<Result<Vec<_>>>()?;
        let (schema, mut all) = Schema::parse_str_with_list(&loose(text)?, references)?;
        all.push(schema);
        Ok(Self(all))
    }

    pub fn reader(&self) -> Result<AvroReader<'_>> {
        let schema = self.0.last().context("there is no schema")?;
        let resolved = ResolvedSchema::new_with_schemata(self.0.iter().collect())?;
        let names = resolved.get_names().clone();
        let reader = GenericDatumReader::builder(schema).resolved_writer_schemata(resolved).build()?;
        Ok(AvroReader { schema, names, reader })
    }
}

/// Registries and Java accept names such as `com.acme-shop`, and reading needs no name to be valid.
struct AnyName;

impl SchemaNameValidator for AnyName {
    fn validate(&self, full_name: &str) -> AvroResult<usize> {
        Ok(full_name.rfind('.').map_or(0, |dot| dot + 1))
    }
}

impl SchemaNamespaceValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}

impl RecordFieldNameValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}

impl EnumSymbolNameValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}

fn configure_library() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        apache_avro::util::max_allocation_bytes(MAX_ALLOCATION_BYTES);
        _ = validator::set_schema_name_validator(Box::new(AnyName));
        _ = validator::set_schema_namespace_validator(Box::new(AnyName));
        _ = validator::set_record_field_name_validator(Box::new(AnyName));
        _ = validator::set_enum_symbol_name_validator(Box::new(AnyName));
    });
}

/// Leaves in a schema only what reading needs, since the library checks more than writers do.
///
/// Defaults go, so that `"type": "string", "default": null` is no error. A UUID becomes a record of one string, which
/// has the same encoding, so that a text that is no UUID does not spoil its event. `uuids` numbers those records.
fn loosen(schema: &mut Json, uuids: &mut usize) {
    match schema {
        Json::Array(members) => {
            for member in members {
                loosen(member, uuids);
            }
        }
        Json::Object(keys) => {
            keys.retain(|key, _| !matches!(key.as_str(), "default" | "aliases" | "order" | "doc"));
            for (key, inner) in keys.iter_mut() {
                match (key.as_str(), inner) {
                    ("fields", Json::Array(fields)) => {
                        for field in fields {
                            // Beside a field's type, as opposed to within it, a logical type means nothing.
                            if let Some(keys) = field.as_object_mut() {
                                keys.remove("logicalType");
                            }
                            loosen(field, uuids);
                        }
                    }
                    ("type" | "items" | "values", inner) => loosen(inner, uuids),
                    _ => {}
                }
            }
            if schema["logicalType"] == "uuid" && (schema["type"] == "string" || schema["type"] == "bytes") {
                *uuids += 1;
                let fields = json!([{"name": "value", "type": schema["type"]}]);
                *schema = json!({"type": "record", "namespace": UUID_NAMESPACE, "name": format!("U{uuids}"), "fields": fields});
            }
        }
        _ => {}
    }
}

pub struct AvroReader<'a> {
    schema: &'a Schema,
    names: NamesRef<'a>,
    reader: GenericDatumReader<'a>,
}

impl AvroReader<'_> {
    pub fn read(&self, data: &mut impl Read) -> Result<Value> {
        Ok(self.reader.read_value(data)?)
    }

    /// Reads one datum, and appends it as JSON.
    pub fn write_json(&self, data: &mut impl Read, out: &mut String) -> Option<()> {
        self.write(&self.reader.read_value(data).ok()?, self.schema, out)
    }

    /// The schema comes along because a decimal's value does not hold its scale.
    fn write(&self, value: &Value, schema: &Schema, out: &mut String) -> Option<()> {
        match (value, schema) {
            (_, Schema::Ref { name }) => self.write(value, self.names.get(name)?, out)?,
            (Value::Union(branch, value), Schema::Union(union)) => {
                self.write(value, union.variants().get(*branch as usize)?, out)?;
            }
            (Value::Record(fields), Schema::Record(record)) if record.name.namespace() == Some(UUID_NAMESPACE) => {
                let (_, value) = fields.first()?;
                let uuid = match value {
                    Value::String(text) => text.parse().ok(),
                    Value::Bytes(bytes) => uuid::Uuid::from_slice(bytes).ok(),
                    _ => None,
                };
                self.write(uuid.map(Value::Uuid).as_ref().unwrap_or(value), &Schema::Null, out)?;
            }
            (Value::Record(fields), Schema::Record(record)) => {
                let mut object = Object::new(out);
                for ((name, value), field) in fields.iter().zip(&record.fields) {
                    if !matches!(value, Value::Union(_, inner) if **inner == Value::Null) {
                        self.write(value, &field.schema, object.key(name))?;
                    }
                }
            }
            (Value::Map(entries), Schema::Map(map)) => {
                let mut entries = Vec::from_iter(entries);
                entries.sort_by_key(|(key, _)| *key);
                let mut object = Object::new(out);
                for (key, value) in entries {
                    self.write(value, &map.types, object.key(key))?;
                }
            }
            (Value::Array(items), Schema::Array(array)) => {
                out.push('[');
                for (at, item) in items.iter().enumerate() {
                    out.push_str(if at > 0 { "," } else { "" });
                    self.write(item, &array.items, out)?;
                }
                out.push(']');
            }
            (Value::Decimal(decimal), Schema::Decimal(kind)) => {
                typed::decimal(&Vec::<u8>::try_from(decimal).ok()?, kind.scale.try_into().ok()?, out);
            }
            (Value::String(text) | Value::Enum(_, text), _) => json::quote(text, out),
            (Value::Bytes(bytes) | Value::Fixed(_, bytes), _) => typed::bytes(bytes, out),
            (Value::Uuid(uuid), _) => json::quote(&uuid.to_string(), out),
            (Value::Boolean(truth), _) => out.push_str(if *truth { "true" } else { "false" }),
            (Value::Int(number) | Value::TimeMillis(number), _) => typed::number(number, out),
            (Value::Long(number) | Value::TimeMicros(number), _) => typed::number(number, out),
            (Value::Float(number), _) => typed::number(number, out),
            (Value::Double(number), _) => typed::number(number, out),
            (Value::BigDecimal(number), _) => typed::number(number, out),
            (Value::Date(days), _) => typed::date(*days, out),
            (Value::TimestampMillis(time), _) => typed::time(Timestamp::from_millisecond(*time), true, out),
            (Value::TimestampMicros(time), _) => typed::time(Timestamp::from_microsecond(*time), true, out),
            (Value::TimestampNanos(time), _) => typed::time(Timestamp::from_nanosecond((*time).into()), true, out),
            (Value::LocalTimestampMillis(time), _) => typed::time(Timestamp::from_millisecond(*time), false, out),
            (Value::LocalTimestampMicros(time), _) => typed::time(Timestamp::from_microsecond(*time), false, out),
            (Value::LocalTimestampNanos(time), _) => {
                typed::time(Timestamp::from_nanosecond((*time).into()), false, out)
            }
            _ => out.push_str("null"),
        }
        (out.len() <= MAX_RECORD_BYTES).then_some(())
    }
}

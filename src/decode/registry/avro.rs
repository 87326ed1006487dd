//! Avro to JSON. A union is its value, with no wrapper that names the branch.

use anyhow::Result;
use apache_avro::{
    Schema,
    reader::datum::GenericDatumReader,
    schema::{NamesRef, ResolvedSchema},
    types::Value,
};
use jiff::Timestamp;

use crate::decode::json::{self, Object};
use crate::decode::{MAX_RECORD_BYTES, typed};

pub struct Avro {
    schema: &'static Schema,
    names: NamesRef<'static>,
    reader: GenericDatumReader<'static>,
}

impl Avro {
    pub fn new(text: &str, references: Vec<(String, String)>) -> Result<Self> {
        // A length in a damaged record must not be believed.
        apache_avro::util::max_allocation_bytes(MAX_RECORD_BYTES);
        let (schema, mut all) = Schema::parse_str_with_list(text, references.into_iter().map(|(_, text)| text))?;
        all.push(schema);
        // The reader borrows them, and a process keeps each schema for good.
        let all: &'static [Schema] = all.leak();
        let (schema, resolved) = (&all[all.len() - 1], ResolvedSchema::new_with_schemata(all.iter().collect())?);
        let names = resolved.get_names().clone();
        Ok(Self {
            schema,
            names,
            reader: GenericDatumReader::builder(schema).resolved_writer_schemata(resolved).build()?,
        })
    }

    pub fn write_json(&self, mut datum: &[u8], out: &mut String) -> Option<()> {
        let value = self.reader.read_value(&mut datum).ok().filter(|_| datum.is_empty())?;
        self.write(&value, self.schema, out)
    }

    /// The schema comes along because a decimal's value does not hold its scale.
    fn write(&self, value: &Value, schema: &Schema, out: &mut String) -> Option<()> {
        match (value, schema) {
            (_, Schema::Ref { name }) => self.write(value, self.names.get(name)?, out)?,
            (Value::Union(branch, value), Schema::Union(union)) => {
                self.write(value, union.variants().get(*branch as usize)?, out)?;
            }
            (Value::Record(fields), Schema::Record(record)) => {
                let mut object = Object::new(out);
                let mut fields = fields.iter().zip(&record.fields);
                fields.try_for_each(|((name, value), field)| self.write(value, &field.schema, object.key(name)))?;
            }
            (Value::Map(entries), Schema::Map(map)) => {
                let (mut object, mut entries) = (Object::new(out), Vec::from_iter(entries));
                entries.sort_by_key(|(key, _)| *key);
                entries.into_iter().try_for_each(|(key, value)| self.write(value, &map.types, object.key(key)))?;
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
                let bytes = Vec::<u8>::try_from(decimal).ok()?;
                let sign = -i128::from(bytes.first().is_some_and(|byte| *byte >= 0x80));
                let unscaled =
                    bytes.iter().try_fold(sign, |sum, byte| sum.checked_mul(256)?.checked_add((*byte).into()));
                typed::number(unscaled.map_or(String::new(), |digits| scaled(digits, kind.scale)), out);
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

fn scaled(digits: i128, scale: usize) -> String {
    let mut text = format!("{:0width$}", digits.unsigned_abs(), width = scale.min(100) + 1);
    if scale > 0 {
        text.insert(text.len() - scale.min(100), '.');
    }
    if digits < 0 { format!("-{text}") } else { text }
}

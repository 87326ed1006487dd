//! Parquet of any shape, row by row as JSON.

use std::{fmt::Write, fs::File};

use anyhow::Result;
use arrow_array::{Array, RecordBatch, cast::AsArray, types::*};
use arrow_schema::{DataType, TimeUnit};
use jiff::{Timestamp, tz::Offset};
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};

use super::chunks::{Chunk, Position};
use crate::decode::json::{self, Object};
use crate::model::DAY;

const BATCH_ROWS: usize = 256;

pub struct Rows {
    batches: ParquetRecordBatchReader,
    pub columns: Vec<String>,
    pub total: u64,
    pub next: u64,
}

impl Rows {
    pub fn open(file: File, skip: u64) -> Result<Self> {
        // Without the writer's hints, the many kinds of string, list and dictionary all arrive as one each.
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(file, options)?;
        Ok(Self {
            columns: builder.schema().fields().iter().map(|field| field.name().clone()).collect(),
            total: builder.metadata().file_metadata().num_rows().try_into()?,
            batches: builder.with_batch_size(BATCH_ROWS).with_offset(skip as usize).build()?,
            next: skip,
        })
    }

    pub fn next(&mut self, chunk: &mut Chunk) -> Result<bool> {
        chunk.rows = self.batches.next().transpose()?;
        chunk.start = Position { offset: self.next, line: self.next };
        self.next += chunk.rows.as_ref().map_or(0, RecordBatch::num_rows) as u64;
        chunk.end = self.next;
        Ok(chunk.rows.is_some())
    }
}

pub fn write_row(rows: &RecordBatch, row: usize, out: &mut String) {
    let names = rows.schema_ref().fields().iter().map(|field| field.name());
    write_object(names.zip(rows.columns()).map(|(name, column)| (name, &**column, row)), out);
}

fn write_object<'a>(members: impl Iterator<Item = (impl AsRef<str>, &'a dyn Array, usize)>, out: &mut String) {
    let mut object = Object::new(out);
    for (name, array, row) in members.filter(|(_, array, row)| array.is_valid(*row)) {
        write_value(array, row, object.key(name.as_ref()));
    }
}

fn write_value(array: &dyn Array, row: usize, out: &mut String) {
    macro_rules! value {
        ($kind:ty) => {
            array.as_primitive::<$kind>().value(row)
        };
    }
    // NaN is how data frames write a missing number.
    let mut number = |number: &dyn std::fmt::Display| {
        let text = number.to_string();
        out.push_str(if json::is_number(&text) { &text } else { "null" });
    };
    match array.data_type() {
        _ if array.is_null(row) => out.push_str("null"),
        DataType::Boolean => _ = write!(out, "{}", array.as_boolean().value(row)),
        DataType::Int8 => number(&value!(Int8Type)),
        DataType::Int16 => number(&value!(Int16Type)),
        DataType::Int32 => number(&value!(Int32Type)),
        DataType::Int64 => number(&value!(Int64Type)),
        DataType::UInt8 => number(&value!(UInt8Type)),
        DataType::UInt16 => number(&value!(UInt16Type)),
        DataType::UInt32 => number(&value!(UInt32Type)),
        DataType::UInt64 => number(&value!(UInt64Type)),
        DataType::Float16 => number(&value!(Float16Type)),
        DataType::Float32 => number(&value!(Float32Type)),
        DataType::Float64 => number(&value!(Float64Type)),
        DataType::Decimal128(..) => number(&array.as_primitive::<Decimal128Type>().value_as_string(row)),
        DataType::Decimal256(..) => number(&array.as_primitive::<Decimal256Type>().value_as_string(row)),
        DataType::Utf8 => json::quote(array.as_string::<i32>().value(row), out),
        DataType::Binary => write_bytes(array.as_binary::<i32>().value(row), out),
        DataType::FixedSizeBinary(_) => write_bytes(array.as_fixed_size_binary().value(row), out),
        DataType::Date32 => {
            let midnight = Timestamp::from_millisecond(i64::from(value!(Date32Type)) * DAY);
            write_time(midnight.map(|midnight| Offset::UTC.to_datetime(midnight).date()), out);
        }
        DataType::Timestamp(unit, zone) => {
            let time = match unit {
                TimeUnit::Second => Timestamp::from_second(value!(TimestampSecondType)),
                TimeUnit::Millisecond => Timestamp::from_millisecond(value!(TimestampMillisecondType)),
                TimeUnit::Microsecond => Timestamp::from_microsecond(value!(TimestampMicrosecondType)),
                TimeUnit::Nanosecond => Timestamp::from_nanosecond(value!(TimestampNanosecondType).into()),
            };
            match zone {
                Some(_) => write_time(time, out),
                None => write_time(time.map(|wall| Offset::UTC.to_datetime(wall)), out),
            }
        }
        DataType::Struct(fields) => {
            let columns = fields.iter().zip(array.as_struct().columns());
            write_object(columns.map(|(field, column)| (field.name(), &**column, row)), out);
        }
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            let key = |entry| {
                let mut key = String::new();
                write_value(entries.column(0), entry, &mut key);
                json::text_of(&key).unwrap_or_default().into_owned()
            };
            write_object((0..entries.len()).map(|entry| (key(entry), &**entries.column(1), entry)), out);
        }
        DataType::List(_) => {
            let items = array.as_list::<i32>().value(row);
            out.push('[');
            for item in 0..items.len() {
                out.push_str(if item > 0 { "," } else { "" });
                write_value(&items, item, out);
            }
            out.push(']');
        }
        _ => out.push_str("null"),
    }
}

fn write_time(time: Result<impl std::fmt::Display, jiff::Error>, out: &mut String) {
    _ = match time {
        Ok(time) => write!(out, "\"{time}\""),
        Err(_) => write!(out, "\"out of range\""),
    };
}

fn write_bytes(bytes: &[u8], out: &mut String) {
    json::quote(&crate::decode::bytes_text(bytes), out);
}

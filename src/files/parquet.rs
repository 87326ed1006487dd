//! Parquet of any shape, row by row as JSON.

use std::{fmt::Write, fs::File};

use anyhow::Result;
use arrow_array::{Array, RecordBatch, cast::AsArray, types::*};
use arrow_schema::{DataType, Field, Schema, TimeUnit};
use jiff::Timestamp;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};

use super::chunks::{FileChunk, FilePosition};
use super::expansion;
use crate::decode::json::{self, Object};
use crate::decode::typed;

const BATCH_ROWS: usize = 256;

pub struct ParquetRows {
    batches: ParquetRecordBatchReader,
    pub columns: Vec<String>,
    pub total: u64,
    pub next: u64,
}

impl ParquetRows {
    pub fn open(file: File, skip: u64) -> Result<Self> {
        let footer = ParquetMetaDataReader::new().parse_and_finish(&file)?;
        // A row counts as a byte, since a run of equal rows is stored as little more than its length.
        let expanded = footer.row_groups().iter().map(|group| group.total_byte_size().max(group.num_rows()) as u64);
        expansion::check(expanded.fold(0, u64::saturating_add), expansion::allowance(file.metadata()?.len()))?;
        let options = ArrowReaderOptions::new().with_schema(parquet_schema(&footer)?.into());
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(
            file,
            ArrowReaderMetadata::try_new(footer.into(), options)?,
        );
        Ok(Self {
            columns: builder.schema().fields().iter().map(|field| field.name().clone()).collect(),
            total: builder.metadata().file_metadata().num_rows().try_into()?,
            batches: builder.with_batch_size(BATCH_ROWS).with_offset(skip as usize).build()?,
            next: skip,
        })
    }

    pub fn next(&mut self, chunk: &mut FileChunk) -> Result<bool> {
        chunk.rows = self.batches.next().transpose()?;
        chunk.start = FilePosition { offset: self.next, line: self.next };
        self.next += chunk.rows.as_ref().map_or(0, RecordBatch::num_rows) as u64;
        chunk.end = self.next;
        Ok(chunk.rows.is_some())
    }
}

/// A file's columns. Without its writer's hints, the many kinds of string, list and dictionary are one each.
pub fn parquet_schema(footer: &ParquetMetaData) -> Result<Schema> {
    let stored = footer.file_metadata().schema_descr();
    let fields = parquet_to_arrow_schema(stored, None)?.fields;
    let typed = fields.iter().zip(stored.root_schema().get_fields()).map(|(field, stored)| {
        // Spark writes instants in this type, which has no way to say so.
        let is_instant = stored.is_primitive() && stored.get_physical_type() == parquet::basic::Type::INT96;
        match field.data_type() {
            DataType::Timestamp(..) if is_instant => {
                Field::clone(field).with_data_type(DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())))
            }
            _ => Field::clone(field),
        }
    });
    Ok(Schema::new(Vec::from_iter(typed)))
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
    match array.data_type() {
        _ if array.is_null(row) => out.push_str("null"),
        DataType::Boolean => _ = write!(out, "{}", array.as_boolean().value(row)),
        DataType::Int8 => typed::number(value!(Int8Type), out),
        DataType::Int16 => typed::number(value!(Int16Type), out),
        DataType::Int32 => typed::number(value!(Int32Type), out),
        DataType::Int64 => typed::number(value!(Int64Type), out),
        DataType::UInt8 => typed::number(value!(UInt8Type), out),
        DataType::UInt16 => typed::number(value!(UInt16Type), out),
        DataType::UInt32 => typed::number(value!(UInt32Type), out),
        DataType::UInt64 => typed::number(value!(UInt64Type), out),
        DataType::Float16 => typed::number(value!(Float16Type), out),
        DataType::Float32 => typed::number(value!(Float32Type), out),
        DataType::Float64 => typed::number(value!(Float64Type), out),
        DataType::Decimal128(..) => typed::number(array.as_primitive::<Decimal128Type>().value_as_string(row), out),
        DataType::Decimal256(..) => typed::number(array.as_primitive::<Decimal256Type>().value_as_string(row), out),
        DataType::Utf8 => json::quote(array.as_string::<i32>().value(row), out),
        DataType::Binary => typed::bytes(array.as_binary::<i32>().value(row), out),
        DataType::FixedSizeBinary(_) => typed::bytes(array.as_fixed_size_binary().value(row), out),
        DataType::Date32 => typed::date(value!(Date32Type), out),
        DataType::Time32(TimeUnit::Millisecond) => write_time_of_day(value!(Time32MillisecondType).into(), out),
        DataType::Time64(TimeUnit::Microsecond) => write_time_of_day(value!(Time64MicrosecondType) / 1000, out),
        DataType::Time64(TimeUnit::Nanosecond) => write_time_of_day(value!(Time64NanosecondType) / 1_000_000, out),
        DataType::Timestamp(unit, zone) => {
            let time = match unit {
                TimeUnit::Second => Timestamp::from_second(value!(TimestampSecondType)),
                TimeUnit::Millisecond => Timestamp::from_millisecond(value!(TimestampMillisecondType)),
                TimeUnit::Microsecond => Timestamp::from_microsecond(value!(TimestampMicrosecondType)),
                TimeUnit::Nanosecond => Timestamp::from_nanosecond(value!(TimestampNanosecondType).into()),
            };
            typed::time(time, zone.is_some(), out);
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

fn write_time_of_day(millis: i64, out: &mut String) {
    match jiff::civil::Time::midnight().checked_add(jiff::SignedDuration::from_millis(millis)) {
        Ok(time) => json::quote(&time.to_string(), out),
        Err(_) => out.push_str("null"),
    }
}

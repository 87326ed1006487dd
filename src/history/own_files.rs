//! A file of stored events as an input: to `analyze`, or to `import` into another store.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use arrow_schema::{DataType, TimeUnit};
use parquet::file::metadata::PageIndexPolicy;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::checksums::ChunkChecksums;
use super::columns::{Columns, RecordPosition, StoredEvent, name};
use super::parquet_file::{Blob, ParquetFile};
use crate::decode::FieldReader;
use crate::model::Event;

/// Emits the file's events as they were counted, with their links and fingerprints, and with the values of `fields`.
pub fn read_own_file(path: &Path, fields: &[String], emit: &mut dyn FnMut(&Event) -> Result<()>) -> Result<()> {
    let file = ParquetFile::open(Blob::Local(path.to_owned()), PageIndexPolicy::Skip, name::is_coded)?;
    check_types(&file)?;
    let file = checked(file)?;
    let mut reader = FieldReader::new(fields);
    file.read(&name::ALL, (0..file.row_groups().len()).collect(), None, |batch| {
        let columns = Columns::of(batch)?;
        for row in columns.rows() {
            let stored = columns.event(row);
            let values = reader.read(stored.body.as_bytes()).context("an event's body is not a JSON object")?;
            emit(&Event { stored_fingerprint: Some(fingerprint(&stored)), ..stored.to_event(values) })?;
        }
        Ok(())
    })
}

/// Only a file's listing has the checksum of its footer, or any for format 1. A tool that rewrites a file may copy the
/// footer's checksums, which then mean nothing.
fn checked(file: ParquetFile) -> Result<ParquetFile> {
    let footer = file.metadata();
    let is_as_written = footer.file_metadata().created_by().is_some_and(|writer| writer.starts_with("parquet-rs"));
    if !is_as_written || !ChunkChecksums::are_in(footer) {
        return Ok(file);
    }
    let checksums = ChunkChecksums::in_footer(footer)?.by_range(footer);
    Ok(file.checked_by(checksums))
}

/// After a compaction, a folder has an event in two files for a while. One with no id is known by its record.
fn fingerprint(event: &StoredEvent) -> u64 {
    if event.fingerprint != 0 {
        return event.fingerprint;
    }
    let RecordPosition { partition, offset, .. } = event.position;
    let place = [i64::from(partition), offset, i64::from(event.ordinal), event.time].map(i64::to_le_bytes);
    xxh3_64_with_seed(event.body.as_bytes(), xxh3_64_with_seed(place.as_flattened(), 0)).max(1)
}

/// A tool that rewrites the file may change a column's type, and its values would then be taken for absent.
fn check_types(file: &ParquetFile) -> Result<()> {
    let coded = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
    let expected = [
        (&[name::TENANT, name::EVENT_TYPE][..], coded),
        (&[name::USER, name::LINKED_ID, name::BODY], DataType::Utf8View),
        (&[name::ANONYMOUS, name::ALIAS, name::RESTAMPED], DataType::Boolean),
        (&[name::TIME], DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into()))),
        (&[name::FINGERPRINT], DataType::UInt64),
        (&[name::PARTITION, name::ORDINAL], DataType::Int32),
        (&[name::OFFSET], DataType::Int64),
    ];
    for (columns, kind) in expected {
        for column in columns {
            let fits = file.schema().field_with_name(column).is_ok_and(|field| *field.data_type() == kind);
            ensure!(fits, "these are funneld's stored events, but the column {column} is missing or has another type");
        }
    }
    Ok(())
}

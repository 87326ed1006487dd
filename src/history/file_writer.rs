//! Writes one file of stored events.

use std::fs::{File, Permissions};
use std::{io::Write, os::unix::fs::PermissionsExt, path::Path, sync::Arc};

use anyhow::{Context, Result};
use arrow_array::builder::{
    ArrayBuilder, BooleanBuilder, Int32Builder, Int64Builder, StringBuilder, TimestampMillisecondBuilder,
    UInt32Builder, UInt64Builder,
};
use arrow_array::{ArrayRef, RecordBatch};
use parquet::arrow::arrow_writer::{ArrowWriter, ArrowWriterOptions};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use tempfile::TempPath;

use super::checksums::{Checksum, ChunkChecksums};
use super::columns::{StoredEvent, name};
use super::file_stats::{FileStats, RECENT};
use super::promotion::Promotion;
use crate::model::identity::Links;
use crate::store::NewEventFile;

/// Few enough that a batch stays in the processor's cache until it is compressed.
const BATCH_BYTES: usize = 128 << 10;
/// A row group is held in memory until it is whole. This is for one, and for those of all partitions together.
const GROUP_BYTES: usize = 6 << 20;
const ALL_GROUPS_BYTES: usize = 48 << 20;
/// The stream's worker pays for a recent file, and it is soon rewritten.
const RECENT_LEVEL: i32 = -3;
const SORTED_LEVEL: i32 = 1;

pub struct FileWriter {
    /// Encodes into memory. Each finished row group is hashed there, and then goes to `file`.
    out: ArrowWriter<Vec<u8>>,
    file: File,
    groups_written: usize,
    checksums: ChunkChecksums,
    /// Removes the file unless it is kept.
    path: TempPath,
    batch: ColumnBuilders,
    pub stats: FileStats,
}

impl FileWriter {
    /// Up to `writers` files are written at once.
    pub fn create(dir: &Path, stats: FileStats, promotion: Promotion, writers: usize) -> Result<Self> {
        // A store in a folder keeps the file's mode, which the umask should decide as it does for the rest.
        let created =
            tempfile::Builder::new().suffix(".parquet").permissions(Permissions::from_mode(0o666)).tempfile_in(dir);
        let (file, path) = created.with_context(|| format!("cannot write events to {}", dir.display()))?.into_parts();
        let is_sorted = stats.folder != RECENT;
        let group_bytes = (ALL_GROUPS_BYTES / writers).clamp(BATCH_BYTES, GROUP_BYTES);
        let mut batch =
            ColumnBuilders { promotion, user_hash: is_sorted.then(Default::default), ..ColumnBuilders::default() };
        let options = ArrowWriterOptions::new().with_skip_arrow_metadata(true);
        let options = options.with_properties(properties(is_sorted, group_bytes)?);
        Ok(Self {
            out: ArrowWriter::try_new_with_options(Vec::new(), batch.finish()?.schema(), options)?,
            file,
            groups_written: 0,
            checksums: ChunkChecksums::default(),
            path,
            batch,
            stats,
        })
    }

    /// For a sorted file. `hash` is the [`super::columns::user_hash`] of the event's user.
    #[inline]
    pub fn append_hashed(&mut self, event: &StoredEvent<'_>, (high, low): (u64, u32)) -> Result<()> {
        if let Some((highs, lows)) = &mut self.batch.user_hash {
            highs.append_value(high);
            lows.append_value(low);
        }
        self.append(event)
    }

    #[inline]
    pub fn append(&mut self, event: &StoredEvent<'_>) -> Result<()> {
        self.stats.add(event);
        self.batch.append(event);
        if self.batch.body.values_slice().len() >= BATCH_BYTES { self.write_batch() } else { Ok(()) }
    }

    /// Ends the row group if it has `rows`, so that readers can skip what follows or precedes.
    pub fn end_row_group_of(&mut self, rows: usize) -> Result<()> {
        if self.out.in_progress_rows() + self.batch.body.len() >= rows {
            self.write_batch()?;
            self.out.flush()?;
            self.write_finished_groups()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<ClosedFile> {
        self.end_row_group_of(1)?;
        self.out.append_key_value_metadata(self.batch.promotion.footer_entry());
        self.out.append_key_value_metadata(self.checksums.footer_entry());
        let footer = self.out.into_inner()?;
        self.file.write_all(&footer)?;
        self.stats.footer = Some(Checksum::of(&footer));
        Ok(ClosedFile { path: self.path, stats: self.stats })
    }

    fn write_batch(&mut self) -> Result<()> {
        self.out.write(&self.batch.finish()?)?;
        self.write_finished_groups()
    }

    fn write_finished_groups(&mut self) -> Result<()> {
        if self.out.flushed_row_groups().len() == self.groups_written {
            return Ok(());
        }
        self.out.sync()?;
        let next = Vec::with_capacity(self.out.inner().len() * 9 / 8);
        let bytes = std::mem::replace(self.out.inner_mut(), next);
        let start = (self.out.bytes_written() - bytes.len()) as u64;
        self.checksums.add(&self.out.flushed_row_groups()[self.groups_written..], start, &bytes)?;
        self.groups_written = self.out.flushed_row_groups().len();
        Ok(self.file.write_all(&bytes)?)
    }
}

/// A whole file, which is removed unless it is kept.
pub struct ClosedFile {
    path: TempPath,
    stats: FileStats,
}

impl ClosedFile {
    pub fn keep(self) -> Result<NewEventFile> {
        Ok(NewEventFile { local: self.path.keep()?, about: self.stats.to_json(), folder: self.stats.folder })
    }
}

fn properties(sorted: bool, group_bytes: usize) -> Result<WriterProperties> {
    let zstd = Compression::ZSTD(ZstdLevel::try_new(if sorted { SORTED_LEVEL } else { RECENT_LEVEL })?);
    let mut builder = WriterProperties::builder()
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
        .set_data_page_size_limit(BATCH_BYTES)
        .set_max_row_group_bytes(Some(group_bytes))
        .set_column_compression(name::BODY.into(), zstd)
        .set_column_compression(name::LINKED_ID.into(), zstd);
    for column in [name::USER, name::LINKED_ID, name::FINGERPRINT, name::BODY].into_iter().chain(name::USER_HASH) {
        builder = builder.set_column_dictionary_enabled(column.into(), false);
    }
    for column in [name::TIME, name::PARTITION, name::OFFSET, name::ORDINAL] {
        builder = builder.set_column_dictionary_enabled(column.into(), false);
        builder = builder.set_column_encoding(column.into(), Encoding::DELTA_BINARY_PACKED);
    }
    if sorted {
        builder = builder.set_column_compression(name::USER.into(), Compression::LZ4_RAW);
        for column in [name::TENANT, name::EVENT_TYPE, name::TIME, name::LINKED_ID] {
            builder = builder.set_column_statistics_enabled(column.into(), EnabledStatistics::Chunk);
        }
    }
    Ok(builder.build())
}

#[derive(Default)]
struct ColumnBuilders {
    tenant: StringBuilder,
    user: StringBuilder,
    user_hash: Option<(UInt64Builder, UInt32Builder)>,
    anonymous: BooleanBuilder,
    linked_id: StringBuilder,
    alias: BooleanBuilder,
    alias_device: StringBuilder,
    event_type: StringBuilder,
    time: TimestampMillisecondBuilder,
    restamped: BooleanBuilder,
    fingerprint: UInt64Builder,
    topic: StringBuilder,
    partition: Int32Builder,
    offset: Int64Builder,
    ordinal: Int32Builder,
    body: StringBuilder,
    promotion: Promotion,
}

impl ColumnBuilders {
    #[inline]
    fn append(&mut self, event: &StoredEvent<'_>) {
        self.tenant.append_value(event.tenant);
        self.user.append_value(event.user);
        self.anonymous.append_value(event.anonymous);
        let Links { device, merge } = event.links;
        self.linked_id.append_option(merge.map(|merge| merge.earlier.unwrap_or(event.user)).or(device));
        self.alias.append_value(merge.is_some());
        self.alias_device.append_option(merge.and(device));
        self.event_type.append_value(event.event_type);
        self.time.append_value(event.time);
        self.restamped.append_value(event.restamped);
        self.fingerprint.append_value(event.fingerprint);
        self.topic.append_option(Some(event.position.topic).filter(|topic| !topic.is_empty()));
        self.partition.append_value(event.position.partition);
        self.offset.append_value(event.position.offset);
        self.ordinal.append_value(event.ordinal);
        self.body.append_value(event.body);
        self.promotion.append(event.body);
    }

    fn finish(&mut self) -> Result<RecordBatch> {
        let rows = self.body.len();
        let arrays: [ArrayRef; name::ALL.len()] = [
            Arc::new(self.tenant.finish()),
            Arc::new(self.user.finish()),
            Arc::new(self.anonymous.finish()),
            Arc::new(self.linked_id.finish()),
            Arc::new(self.alias.finish()),
            Arc::new(self.alias_device.finish()),
            Arc::new(self.event_type.finish()),
            Arc::new(self.time.finish().with_timezone_utc()),
            Arc::new(self.restamped.finish()),
            Arc::new(self.fingerprint.finish()),
            Arc::new(self.topic.finish()),
            Arc::new(self.partition.finish()),
            Arc::new(self.offset.finish()),
            Arc::new(self.ordinal.finish()),
            Arc::new(self.body.finish()),
        ];
        self.body = StringBuilder::with_capacity(rows, BATCH_BYTES + BATCH_BYTES / 8);
        let hashes = self
            .user_hash
            .iter_mut()
            .flat_map(|(highs, lows)| [Arc::new(highs.finish()) as ArrayRef, Arc::new(lows.finish())]);
        let columns = name::ALL.into_iter().zip(arrays).chain(name::USER_HASH.into_iter().zip(hashes));
        let columns = columns.map(|(column, array)| {
            (column, array, [name::LINKED_ID, name::ALIAS_DEVICE, name::TOPIC].contains(&column))
        });
        let promoted = self.promotion.finish().map(|(column, array)| (column, array, true));
        Ok(RecordBatch::try_from_iter_with_nullable(columns.chain(promoted))?)
    }
}

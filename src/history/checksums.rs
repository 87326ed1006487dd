//! What shows that the bytes read from a file are those that were written.
//!
//! A file's listing has the checksum of its footer, and the footer has that of each column chunk. So a question checks
//! all that it reads, and reads nothing more for it.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use hashbrown::HashMap;
use parquet::file::metadata::{KeyValue, ParquetMetaData, RowGroupMetaData};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// The footer's key for the chunks' checksums, in the order of the file, as 16 hex digits each.
const FOOTER_KEY: &str = "funneld.checksums";

/// Of a run of bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checksum {
    pub bytes: u64,
    pub xxh3: u64,
}

impl Checksum {
    pub fn of(bytes: &[u8]) -> Self {
        Self { bytes: bytes.len() as u64, xxh3: xxh3_64(bytes) }
    }

    pub fn verify(self, bytes: &[u8]) -> Result<()> {
        ensure!(Self::of(bytes) == self, "the file is damaged: a checksum does not match");
        Ok(())
    }
}

/// Where each column chunk of the row groups is.
pub fn chunk_ranges(groups: &[RowGroupMetaData]) -> impl Iterator<Item = Range<u64>> {
    let chunks = groups.iter().flat_map(RowGroupMetaData::columns);
    chunks.map(|chunk| chunk.byte_range()).map(|(start, length)| start..start + length)
}

/// The checksum of each column chunk of a file, in order.
#[derive(Debug, Clone, Default)]
pub struct ChunkChecksums(Vec<u64>);

impl ChunkChecksums {
    /// Adds the chunks of row groups that lie in `bytes`, which begin at `start` in the file.
    pub fn add(&mut self, groups: &[RowGroupMetaData], start: u64, bytes: &[u8]) -> Result<()> {
        for chunk in chunk_ranges(groups) {
            let chunk = bytes.get((chunk.start - start) as usize..(chunk.end - start) as usize);
            self.0.push(xxh3_64(chunk.context("a column chunk lies outside the file")?));
        }
        Ok(())
    }

    pub fn footer_entry(&self) -> KeyValue {
        KeyValue::new(FOOTER_KEY.to_owned(), self.0.iter().map(|sum| format!("{sum:016x}")).collect::<String>())
    }

    pub fn are_in(footer: &ParquetMetaData) -> bool {
        footer_value(footer, FOOTER_KEY).is_some()
    }

    pub fn in_footer(footer: &ParquetMetaData) -> Result<Self> {
        let hex = footer_value(footer, FOOTER_KEY).context("the file has no checksums")?;
        let sums = hex.as_bytes().chunks(16).map(|digits| Ok(u64::from_str_radix(str::from_utf8(digits)?, 16)?));
        Ok(Self(sums.collect::<Result<_>>()?))
    }

    pub fn by_range(&self, footer: &ParquetMetaData) -> HashMap<Range<u64>, Checksum> {
        let checksum =
            |(range, &xxh3): (Range<u64>, _)| (range.clone(), Checksum { bytes: range.end - range.start, xxh3 });
        chunk_ranges(footer.row_groups()).zip(&self.0).map(checksum).collect()
    }
}

pub fn footer_value<'a>(footer: &'a ParquetMetaData, key: &str) -> Option<&'a str> {
    footer.file_metadata().key_value_metadata()?.iter().find(|entry| entry.key == key)?.value.as_deref()
}

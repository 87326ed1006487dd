//! How one file's chunks are read. A follower's checkpoint holds these types as JSON, so a new field needs a default.

use std::{ops::Range, sync::Arc};

use serde::{Deserialize, Serialize};

use super::chunks::{self, FileChunk, Framing};
use super::dump;
use super::table::CsvTable;
use crate::decode::{Record, Settings};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum FileFormat {
    /// NDJSON, or Snowplow's TSV.
    Lines,
    /// JSON lines, each behind a Kafka key or the like.
    ConsumerDump,
    /// A JSON array, or objects that span lines.
    Objects,
    Table(CsvTable),
    Parquet,
}

/// What a file was recognised to be.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileLayout {
    pub(super) format: FileFormat,
    /// The user's settings, completed from the file's first records.
    pub settings: Arc<Settings>,
}

impl FileFormat {
    pub fn framing(&self) -> Framing {
        match self {
            Self::Lines | Self::ConsumerDump | Self::Parquet => Framing::Lines,
            Self::Objects => Framing::Objects,
            Self::Table(table) => Framing::Rows(table.separator),
        }
    }

    /// Gives each record, with its span in the chunk (for Parquet, its row).
    #[inline]
    pub fn records(&self, chunk: &FileChunk, mut each: impl FnMut(Range<usize>, Record)) {
        let bytes = chunk.bytes();
        let mut json = String::new();
        match self {
            Self::Lines => chunks::lines(bytes).for_each(|line| each(line.clone(), Record::new(&bytes[line]))),
            Self::ConsumerDump => {
                for line in chunks::lines(bytes) {
                    if let Some(record) = dump::record(&bytes[line.clone()]) {
                        each(line, record);
                    }
                }
            }
            Self::Objects => chunks::objects(bytes).for_each(|(span, _)| each(span.clone(), Record::new(&bytes[span]))),
            Self::Table(table) => table.rows(bytes, |span, row| match row {
                Some((text, cells)) => each(span, Record::new(table.to_json(text, cells, &mut json).as_bytes())),
                None => each(span.clone(), Record::new(&bytes[span])),
            }),
            Self::Parquet => {
                let Some(rows) = &chunk.rows else { return };
                for row in 0..rows.num_rows() {
                    json.clear();
                    super::parquet::write_row(rows, row, &mut json);
                    each(row..row + 1, Record::new(json.as_bytes()));
                }
            }
        }
    }
}

//! Reads some columns of a Parquet file, wherever it is.

use std::{borrow::Cow, fs::File, ops::Range, os::unix::fs::FileExt, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, bail};
use arrow_array::{Array, RecordBatch, StringArray, cast::AsArray, types::Int32Type};
use arrow_schema::{DataType, Field, Schema};
use bytes::Bytes;
use hashbrown::HashMap;
use object_store::ObjectStore;
use parquet::DecodeResult;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, RowSelection};
use parquet::arrow::{ProjectionMask, push_decoder::ParquetPushDecoderBuilder};
use parquet::file::metadata::{
    ColumnChunkMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder, RowGroupMetaData,
};
use tokio::runtime::Handle;

use super::checksums::Checksum;

const BATCH_ROWS: usize = 8192;
/// The end of a remote file is fetched in one request, which holds its whole footer as a rule.
const FOOTER_GUESS: u64 = 256 << 10;

/// Bytes that can be read in ranges, from a thread that may block.
#[derive(Debug)]
pub enum Blob {
    /// Opened for each read, so that a scan can hold any number.
    Local(PathBuf),
    Remote {
        objects: Arc<dyn ObjectStore>,
        path: object_store::path::Path,
        length: u64,
        runtime: Handle,
    },
}

impl Blob {
    fn length(&self) -> Result<u64> {
        Ok(match self {
            Self::Local(path) => path.metadata()?.len(),
            Self::Remote { length, .. } => *length,
        })
    }

    pub(super) fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let length = self.length()?;
        if ranges.iter().any(|range| range.start > range.end || range.end > length) {
            bail!("the file is cut short or damaged");
        }
        match self {
            Self::Local(path) => {
                let file = File::open(path)?;
                let read = |range: &Range<u64>| {
                    let mut bytes = vec![0; (range.end - range.start) as usize];
                    file.read_exact_at(&mut bytes, range.start)?;
                    Ok(bytes.into())
                };
                ranges.iter().map(read).collect()
            }
            Self::Remote { objects, path, runtime, .. } => Ok(runtime.block_on(objects.get_ranges(path, ranges))?),
        }
    }
}

#[derive(Debug)]
pub struct ParquetFile {
    blob: Blob,
    footer: ArrowReaderMetadata,
    /// Of each column chunk, for funneld's own files.
    checksums: Option<HashMap<Range<u64>, Checksum>>,
}

impl ParquetFile {
    /// Text columns are read as string views or, if `is_coded`, as [`Coded`].
    pub fn open(blob: Blob, page_index: PageIndexPolicy, is_coded: impl Fn(&str) -> bool) -> Result<Self> {
        let length = blob.length()?;
        let mut decoder = ParquetMetaDataPushDecoder::try_new(length)?
            .with_column_index_policy(PageIndexPolicy::Skip)
            .with_offset_index_policy(page_index);
        if let Blob::Remote { .. } = blob {
            let tail = Vec::from([length.saturating_sub(FOOTER_GUESS)..length; 1]);
            decoder.push_ranges(tail.clone(), blob.read(&tail)?)?;
        }
        let metadata = loop {
            match decoder.try_decode()? {
                DecodeResult::NeedsData(ranges) => decoder.push_ranges(ranges.clone(), blob.read(&ranges)?)?,
                DecodeResult::Data(metadata) => break metadata,
                DecodeResult::Finished => bail!("the file has no Parquet footer"),
            }
        };
        Self::with_footer(blob, metadata, is_coded)
    }

    pub(super) fn with_footer(blob: Blob, metadata: ParquetMetaData, is_coded: impl Fn(&str) -> bool) -> Result<Self> {
        let retyped = |field: &Arc<Field>| {
            Field::clone(field).with_data_type(match field.data_type() {
                DataType::Utf8 if is_coded(field.name()) => {
                    DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into())
                }
                DataType::Utf8 => DataType::Utf8View,
                other => other.clone(),
            })
        };
        let plain = crate::files::parquet_schema(&metadata)?;
        let schema = Schema::new(plain.fields().iter().map(retyped).collect::<Vec<_>>());
        let footer =
            ArrowReaderMetadata::try_new(metadata.into(), ArrowReaderOptions::new().with_schema(schema.into()))?;
        Ok(Self { blob, footer, checksums: None })
    }

    /// From now on only whole column chunks are read, and only if they match.
    pub(super) fn checked_by(self, checksums: HashMap<Range<u64>, Checksum>) -> Self {
        Self { checksums: Some(checksums), ..self }
    }

    pub fn schema(&self) -> &Schema {
        self.footer.schema()
    }

    pub fn metadata(&self) -> &ParquetMetaData {
        self.footer.metadata()
    }

    pub fn row_groups(&self) -> &[RowGroupMetaData] {
        self.metadata().row_groups()
    }

    /// Visits those of the named columns that the file has, in some row groups; with `rows`, only those rows of them.
    pub fn read(
        &self,
        columns: &[&str],
        row_groups: Vec<usize>,
        rows: Option<RowSelection>,
        mut visit: impl FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let roots = columns.iter().filter_map(|name| self.schema().index_of(name).ok());
        let mask = ProjectionMask::roots(self.footer.parquet_schema(), roots);
        // One round of requests for the whole file, in place of one for each row group.
        let ahead = matches!(self.blob, Blob::Remote { .. }).then(|| self.chunks(&row_groups, &mask));
        let builder = ParquetPushDecoderBuilder::new_with_metadata(self.footer.clone());
        let builder = builder.with_projection(mask).with_row_groups(row_groups).with_batch_size(BATCH_ROWS);
        let mut decoder = rows.into_iter().fold(builder, |builder, rows| builder.with_row_selection(rows)).build()?;
        if let Some(ranges) = ahead {
            decoder.push_ranges(ranges.clone(), self.fetch(&ranges)?)?;
        }
        loop {
            match decoder.try_decode()? {
                DecodeResult::NeedsData(ranges) => decoder.push_ranges(ranges.clone(), self.fetch(&ranges)?)?,
                DecodeResult::Data(batch) => visit(&batch)?,
                DecodeResult::Finished => return Ok(()),
            }
        }
    }

    fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let fetched = self.blob.read(ranges)?;
        if let Some(checksums) = &self.checksums {
            for (range, bytes) in ranges.iter().zip(&fetched) {
                checksums.get(range).context("a column chunk has no checksum")?.verify(bytes)?;
            }
        }
        Ok(fetched)
    }

    fn chunks(&self, row_groups: &[usize], mask: &ProjectionMask) -> Vec<Range<u64>> {
        let chunks = row_groups.iter().flat_map(|&group| self.row_groups()[group].columns().iter().enumerate());
        let range = |chunk: &ColumnChunkMetaData| chunk.byte_range().0..chunk.byte_range().0 + chunk.byte_range().1;
        chunks.filter(|(leaf, _)| mask.leaf_included(*leaf)).map(|(_, chunk)| range(chunk)).collect()
    }
}

/// A batch's column of texts, as codes into a dictionary. A null has the last code, and an empty text.
pub struct Coded<'a> {
    codes: Cow<'a, [i32]>,
    texts: &'a StringArray,
}

impl<'a> Coded<'a> {
    pub fn of(batch: &'a RecordBatch, name: &str) -> Option<Self> {
        let column = batch.column_by_name(name)?.as_dictionary_opt::<Int32Type>()?;
        let keys = column.keys();
        let texts = column.values().as_string_opt()?;
        let codes = match keys.null_count() {
            0 => Cow::Borrowed(&keys.values()[..]),
            _ => keys.iter().map(|key| key.unwrap_or(texts.len() as i32)).collect(),
        };
        Some(Self { codes, texts })
    }

    /// The number of codes.
    pub fn size(&self) -> usize {
        self.texts.len() + 1
    }

    /// Each row's.
    #[inline]
    pub fn codes(&self) -> impl ExactSizeIterator<Item = usize> {
        self.codes.iter().map(|&code| code as usize)
    }

    #[inline]
    pub fn code(&self, row: usize) -> usize {
        self.codes[row] as usize
    }

    #[inline]
    pub fn text_of(&self, code: usize) -> &'a str {
        if code < self.texts.len() { self.texts.value(code) } else { "" }
    }

    #[inline]
    pub fn text(&self, row: usize) -> &'a str {
        self.text_of(self.code(row))
    }

    /// Whether each row's text passes, at one test for each code.
    pub fn test_rows(&self, test: impl Fn(&str) -> bool) -> Vec<bool> {
        let passes: Vec<bool> = (0..self.size()).map(|code| test(self.text_of(code))).collect();
        match passes[..] {
            [only, _] if matches!(self.codes, Cow::Borrowed(_)) => vec![only; self.codes.len()],
            _ => self.codes().map(|code| passes[code]).collect(),
        }
    }
}

//! One open file.

use std::{
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;

use super::chunks::{self, Chunker, Ending, FileChunk, Framing};
use super::header;
use super::input_file::InputFile;
use super::layout::{FileFormat, FileLayout};
use super::parquet::ParquetRows;
use super::recognise::{FirstRecords, Hints, Recognition, id_columns};
use super::stream::{self, Consumed, Content};
use crate::decode::{Decoder, Preset, Record, Settings, is_among, is_enriched_tsv};
use crate::model::{Event, OneOrMany};

enum ChunkSource {
    Text(Chunker),
    Parquet(ParquetRows, Option<Arc<NamedTempFile>>),
}

pub enum Opened {
    File(Box<FileReader>),
    /// The files in a zip archive, which are yet to be opened.
    Archive(Vec<InputFile>),
}

pub struct FileReader {
    pub file: InputFile,
    pub layout: FileLayout,
    pub recognition: Recognition,
    source: ChunkSource,
    /// The first chunk, until it is handed out.
    first: Option<FileChunk>,
    consumed: Consumed,
}

impl FileReader {
    /// Opens a file and tells its format, but takes the settings as they are.
    pub(super) fn open(file: &InputFile, settings: &Settings, ending: Ending) -> Result<Opened> {
        let name = || file.to_string();
        let consumed = Consumed::default();
        let (format, source) = match stream::open(file, settings, 0, &consumed).with_context(name)? {
            Content::Archive(members) => return Ok(Opened::Archive(members)),
            Content::Parquet(parquet, copy) => {
                (FileFormat::Parquet, ChunkSource::Parquet(ParquetRows::open(parquet, 0).with_context(name)?, copy))
            }
            Content::Text(text) => {
                let mut chunker = Chunker::new(text, Framing::Lines, ending, 0);
                let sniffed = chunker.head().and_then(|head| header::sniff(head, settings));
                let (format, preamble) = sniffed.with_context(name)?;
                chunker.skip(preamble);
                chunker.framing = format.framing();
                (format, ChunkSource::Text(chunker))
            }
        };
        let mut reader = Self::new(file, FileLayout { format, settings: Arc::new(settings.clone()) }, source, consumed);
        let mut first = FileChunk::default();
        if reader.next(&mut first)? {
            reader.first = Some(first);
        }
        Ok(Opened::File(reader.into()))
    }

    /// Opens a file whose layout is known, at a record's start.
    pub(super) fn resume(file: &InputFile, layout: FileLayout, offset: u64, ending: Ending) -> Result<Self> {
        let consumed = Consumed::default();
        let source = stream::open(file, &layout.settings, offset, &consumed).and_then(|content| match content {
            Content::Parquet(parquet, copy) => Ok(ChunkSource::Parquet(ParquetRows::open(parquet, offset)?, copy)),
            Content::Text(text) => Ok(ChunkSource::Text(Chunker::new(text, layout.format.framing(), ending, offset))),
            Content::Archive(_) => bail!("it has become a zip archive"),
        });
        Ok(Self::new(file, layout, source.with_context(|| file.to_string())?, consumed))
    }

    fn new(file: &InputFile, layout: FileLayout, source: ChunkSource, consumed: Consumed) -> Self {
        Self { file: file.clone(), layout, recognition: Recognition::default(), source, first: None, consumed }
    }

    /// Completes the layout's settings from the first records.
    pub(super) fn recognise(&mut self, hints: &Hints) -> Result<()> {
        if self.holds_stored_events() {
            // This mapping serves only for a look at the first events, and the user's does not apply.
            self.layout.settings =
                Arc::new(Settings { time_field: Some(OneOrMany::One("time".into())), ..Settings::default() });
            self.recognition = Recognition::of_stored_events();
            return Ok(());
        }
        let mut given = Settings::clone(&self.layout.settings);
        if self.layout.format == FileFormat::Lines && self.first.as_ref().is_some_and(starts_as_snowplow) {
            given.preset.get_or_insert(Preset::Snowplow);
        }
        let mut first = FirstRecords::new(self.columns());
        self.first_records(|record| first.push(record));
        let (settings, recognition) = first.recognise(&given, hints).with_context(|| self.file.to_string())?;
        if let FileFormat::Table(table) = &mut self.layout.format {
            let seen = table.zero_fractions(self.first.as_ref().map_or(&[], FileChunk::bytes));
            table.id_columns = id_columns(&table.columns, &settings, |column| seen[column]);
        }
        self.layout.settings = Arc::new(settings);
        self.recognition = recognition;
        Ok(())
    }

    /// Whether a file that is yet to be read has no records.
    pub(super) fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    /// Whether it is one of funneld's own Parquet files.
    pub(super) fn holds_stored_events(&self) -> bool {
        let telling = ["anonymous", "linked_id", "restamped", "body"];
        self.layout.format == FileFormat::Parquet && telling.iter().all(|name| is_among(name, self.columns()))
    }

    pub fn ensure_can_be_followed(&self) -> Result<()> {
        ensure!(
            !self.holds_stored_events(),
            "{} holds funneld's stored events: add them with `funneld import`",
            self.file
        );
        Ok(())
    }

    /// Empty for JSON.
    pub fn columns(&self) -> &[String] {
        match (&self.layout.format, &self.source) {
            (FileFormat::Table(table), _) => &table.columns,
            (_, ChunkSource::Parquet(rows, _)) => &rows.columns,
            _ => &[],
        }
    }

    /// Where a Parquet file is on this machine, for as long as the reader lives.
    pub fn parquet_path(&self) -> Option<&Path> {
        let ChunkSource::Parquet(_, copy) = &self.source else { return None };
        copy.as_deref().map(NamedTempFile::path).or(self.file.path())
    }

    /// That path, for the one caller who is to read the whole file from there. `None` too if the file has no rows.
    pub(super) fn claim_parquet(&mut self) -> Option<&Path> {
        self.first.take()?;
        self.parquet_path()
    }

    /// Keeps that path valid for longer, if it is a copy's.
    pub fn local_copy(&self) -> Option<Arc<NamedTempFile>> {
        if let ChunkSource::Parquet(_, copy) = &self.source { copy.clone() } else { None }
    }

    /// Shows the first records, which are still to be read.
    pub fn first_records(&self, mut each: impl FnMut(Record)) {
        if let Some(chunk) = &self.first {
            self.layout.format.records(chunk, |_, record| each(record));
        }
    }

    /// Shows the events among the first records.
    pub fn first_events(&self, mut each: impl FnMut(&Event)) -> Result<()> {
        let mut decoder = Decoder::new(&self.layout.settings, &[])?;
        let now = crate::now();
        self.first_records(|record| _ = decoder.decode(record, now, |event| _ = event.map(&mut each)));
        Ok(())
    }

    /// Reads on until it has shown at least `count` records, each with its line, or all that there are.
    pub fn sample(&mut self, count: usize, mut each: impl FnMut(&dyn Fn() -> u64, Record)) -> Result<()> {
        let mut chunk = FileChunk::default();
        let mut shown = 0;
        while shown < count && self.next(&mut chunk)? {
            self.layout.format.records(&chunk, |span, record| {
                each(&|| chunk.line_at(span.start), Record { settings: Some(&self.layout.settings), ..record });
                shown += 1;
            });
        }
        Ok(())
    }

    /// Returns false at the end.
    pub(super) fn next(&mut self, chunk: &mut FileChunk) -> Result<bool> {
        match (self.first.take(), &mut self.source) {
            (Some(first), _) => {
                *chunk = first;
                Ok(true)
            }
            (None, ChunkSource::Text(chunker)) => chunker.next(chunk),
            (None, ChunkSource::Parquet(rows, _)) => rows.next(chunk),
        }
        .with_context(|| self.file.to_string())
    }

    /// How much of the file, as it is stored, has been read.
    pub(super) fn bytes_read(&self) -> u64 {
        match &self.source {
            ChunkSource::Text(_) => self.consumed.load(Relaxed),
            ChunkSource::Parquet(rows, _) => {
                (self.file.size as f64 * rows.next as f64 / rows.total.max(1) as f64) as u64
            }
        }
    }
}

fn starts_as_snowplow(chunk: &FileChunk) -> bool {
    chunks::lines(chunk.bytes()).next().is_some_and(|line| is_enriched_tsv(&chunk.bytes()[line]))
}

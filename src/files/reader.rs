//! One open file.

use std::{
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::chunks::{Chunk, Cutter, Ending, Framing};
use super::layout::Format;
use super::parquet::Rows;
use super::stream::{self, Consumed, Content};
use super::{Layout, Place, header, recognise};
use crate::decode::{Decoder, Preset, Record, Settings, is_enriched_tsv};
use crate::model::Event;

enum Body {
    Text(Cutter),
    Parquet(Rows, Option<Arc<NamedTempFile>>),
}

pub struct Reader {
    pub place: Place,
    pub layout: Layout,
    body: Body,
    /// The first chunk, until it is handed out.
    first: Option<Chunk>,
    consumed: Consumed,
}

impl Reader {
    /// Opens a file and recognises its layout.
    pub fn open(place: &Place, settings: &Settings) -> Result<Self> {
        let mut reader = Self::start(place, settings, Ending::Final)?;
        reader.recognise().map(|()| reader)
    }

    /// Opens a file and tells its format, but takes the settings as they are.
    pub(super) fn start(place: &Place, settings: &Settings, ending: Ending) -> Result<Self> {
        let start = || {
            let consumed = Consumed::default();
            let (format, body) = match stream::open(place, 0, &consumed)? {
                Content::Parquet(file, copy) => (Format::Parquet, Body::Parquet(Rows::open(file, 0)?, copy)),
                Content::Text(text) => {
                    let mut cutter = Cutter::new(text, Framing::Lines, ending, 0);
                    let (format, preamble) = header::sniff(cutter.head()?, settings)?;
                    cutter.skip(preamble);
                    cutter.framing = format.framing();
                    (format, Body::Text(cutter))
                }
            };
            let layout = Layout { format, settings: Arc::new(settings.clone()) };
            anyhow::Ok(Self { place: place.clone(), layout, body, first: None, consumed })
        };
        let (mut reader, mut first) = (start().with_context(|| place.to_string())?, Chunk::default());
        reader.first = reader.next(&mut first)?.then_some(first);
        Ok(reader)
    }

    /// Opens a file whose layout is known, at a record's start.
    pub(super) fn resume(place: &Place, layout: Layout, offset: u64, ending: Ending) -> Result<Self> {
        let consumed = Consumed::default();
        let body = stream::open(place, offset, &consumed).and_then(|content| match content {
            Content::Parquet(file, copy) => Ok(Body::Parquet(Rows::open(file, offset)?, copy)),
            Content::Text(text) => Ok(Body::Text(Cutter::new(text, layout.format.framing(), ending, offset))),
        });
        Ok(Self { place: place.clone(), body: body.with_context(|| place.to_string())?, layout, first: None, consumed })
    }

    pub(super) fn recognise(&mut self) -> Result<()> {
        let (mut settings, mut records) = (Settings::clone(&self.layout.settings), Vec::new());
        self.first_records(|record| records.push(String::from_utf8_lossy(record.trim_ascii_start()).into_owned()));
        if self.layout.format == Format::Lines && self.first.as_ref().is_some_and(starts_as_snowplow) {
            settings.preset.get_or_insert(Preset::Snowplow);
        }
        let settings = recognise(&settings, self.columns(), &records).with_context(|| self.place.to_string())?;
        self.layout.settings = Arc::new(settings);
        Ok(())
    }

    /// Empty for JSON.
    pub fn columns(&self) -> &[String] {
        match (&self.layout.format, &self.body) {
            (Format::Table(table), _) => &table.columns,
            (_, Body::Parquet(rows, _)) => &rows.columns,
            _ => &[],
        }
    }

    /// Where a Parquet file is on this machine, for as long as the reader lives.
    pub fn parquet_path(&self) -> Option<&Path> {
        let Body::Parquet(_, copy) = &self.body else { return None };
        copy.as_deref().map(NamedTempFile::path).or(self.place.path())
    }

    /// Keeps that path valid for longer, if it is a copy's.
    pub fn local_copy(&self) -> Option<Arc<NamedTempFile>> {
        if let Body::Parquet(_, copy) = &self.body { copy.clone() } else { None }
    }

    /// Shows the first records, which are still to be read.
    fn first_records(&self, mut each: impl FnMut(&[u8])) {
        self.first.iter().for_each(|chunk| self.layout.format.records(chunk, |_, record| each(record)));
    }

    /// Shows the events among the first records.
    pub fn first_events(&self, mut each: impl FnMut(&Event)) -> Result<()> {
        let (mut decoder, now) = (Decoder::new(&self.layout.settings, &[])?, crate::now());
        self.first_records(|record| _ = decoder.decode(Record::new(record), now, |event| _ = event.map(&mut each)));
        Ok(())
    }

    /// Reads on until it has shown at least `count` records, each with its line, or all that there are.
    pub fn sample(mut self, count: usize, mut each: impl FnMut(&dyn Fn() -> u64, Record)) -> Result<()> {
        let (mut chunk, mut shown) = (Chunk::default(), 0);
        while shown < count && self.next(&mut chunk)? {
            self.layout.format.records(&chunk, |span, value| {
                each(
                    &|| chunk.line_at(span.start),
                    Record { settings: Some(&self.layout.settings), ..Record::new(value) },
                );
                shown += 1;
            });
        }
        Ok(())
    }

    /// Returns false at the end.
    pub(super) fn next(&mut self, chunk: &mut Chunk) -> Result<bool> {
        match (self.first.take(), &mut self.body) {
            (Some(first), _) => {
                *chunk = first;
                Ok(true)
            }
            (None, Body::Text(cutter)) => cutter.next(chunk),
            (None, Body::Parquet(rows, _)) => rows.next(chunk),
        }
        .with_context(|| self.place.to_string())
    }

    /// How much of the file, as it is stored, has been read.
    pub(super) fn bytes_read(&self) -> u64 {
        match &self.body {
            Body::Text(_) => self.consumed.load(Relaxed),
            Body::Parquet(rows, _) => (self.place.size as f64 * rows.next as f64 / rows.total.max(1) as f64) as u64,
        }
    }
}

fn starts_as_snowplow(chunk: &Chunk) -> bool {
    super::chunks::lines(chunk.bytes()).next().is_some_and(|line| is_enriched_tsv(&chunk.bytes()[line]))
}

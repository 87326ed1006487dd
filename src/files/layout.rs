//! How one file's chunks are read.

use std::{ops::Range, sync::Arc};

use serde::{Deserialize, Serialize};

use super::chunks::{self, Chunk, Framing};
use super::csv::{self, Row};
use super::numbers;
use crate::decode::{MAX_EVENT_BYTES, Settings, json::Object};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Format {
    /// NDJSON, or Snowplow's TSV.
    Lines,
    /// A JSON array, or objects that span lines.
    Objects,
    Table(Table),
    Parquet,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub separator: u8,
    pub columns: Vec<String>,
    /// The columns whose numbers are written for people, each with its decimal mark.
    marks: Vec<(usize, char)>,
}

/// What a file was recognised to be.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub(super) format: Format,
    /// The user's settings, completed from the file's first records.
    pub settings: Arc<Settings>,
}

impl Format {
    pub fn framing(&self) -> Framing {
        match self {
            Self::Lines | Self::Parquet => Framing::Lines,
            Self::Objects => Framing::Objects,
            Self::Table(table) => Framing::Rows(table.separator),
        }
    }

    /// Gives each record's span in the chunk (for Parquet, its row), and its value for the decoder.
    #[inline]
    pub fn records(&self, chunk: &Chunk, mut each: impl FnMut(Range<usize>, &[u8])) {
        let (bytes, mut json) = (chunk.bytes(), String::new());
        match self {
            Self::Lines => chunks::lines(bytes).for_each(|line| each(line.clone(), &bytes[line])),
            Self::Objects => chunks::objects(bytes).for_each(|(span, _)| each(span.clone(), &bytes[span])),
            Self::Table(table) => table.rows(bytes, |span, row| match row {
                Some((text, cells)) => each(span, table.to_json(text, cells, &mut json).as_bytes()),
                None => each(span.clone(), &bytes[span]),
            }),
            Self::Parquet => {
                for (rows, row) in chunk.rows.iter().flat_map(|rows| (0..rows.num_rows()).map(move |row| (rows, row))) {
                    json.clear();
                    super::parquet::write_row(rows, row, &mut json);
                    each(row..row + 1, json.as_bytes());
                }
            }
        }
    }
}

/// A text, and the spans of it that are a row's cells.
pub type Cells<'a> = (&'a str, &'a [Range<usize>]);

impl Table {
    /// `first_rows` show how its numbers are written.
    pub fn new(separator: u8, columns: Vec<String>, first_rows: &[u8]) -> Self {
        let (mut values, table) = (vec![Vec::new(); columns.len()], Self { separator, columns, marks: Vec::new() });
        table.rows(&first_rows[..csv::whole_rows(first_rows, separator)], |_, row| {
            let (text, cells) = row.unwrap_or_default();
            let with_comma =
                cells.iter().map(|cell| &text[cell.clone()]).zip(&mut values).filter(|(v, _)| v.contains(','));
            with_comma.for_each(|(value, column)| column.push(value.to_owned()));
        });
        let mark = |(column, values): (usize, &Vec<_>)| Some((column, numbers::decimal_mark(values, separator)?));
        Self { marks: values.iter().enumerate().filter_map(mark).collect(), ..table }
    }

    /// Gives each row's span, and its cells unless it is malformed. Blank rows and repeats of the header are left out.
    #[inline(always)]
    pub fn rows(&self, bytes: &[u8], mut each: impl FnMut(Range<usize>, Option<Cells>)) {
        let whole = simdutf8::basic::from_utf8(bytes).ok();
        let (mut row, mut scratch, mut at) = (Row::default(), String::new(), 0);
        while at < bytes.len() {
            let Some(end) = row.split(bytes, at, self.separator).filter(|_| row.well_formed) else {
                // A stray quote spoils its own line only.
                let end = memchr::memchr2(b'\n', b'\r', &bytes[at..]).map_or(bytes.len(), |length| at + length);
                each(std::mem::replace(&mut at, end + 1)..end, None);
                continue;
            };
            let span = at..end;
            at = end + 1 + usize::from(bytes[end..].starts_with(b"\r\n"));
            if row.is_blank() || self.is_header(bytes, &row) {
                continue;
            }
            let text = whole.or_else(|| {
                row.cells.iter_mut().for_each(|cell| *cell = cell.start - span.start..cell.end - span.start);
                str::from_utf8(&bytes[span.clone()]).ok()
            });
            let fits = row.cells.iter().skip(self.columns.len()).all(Range::is_empty) && span.len() <= MAX_EVENT_BYTES;
            let text = text.filter(|_| fits).map(|text| row.resolve(text, &self.marks, &mut scratch));
            each(span, text.map(|text| (text, &row.cells[..])));
        }
    }

    /// Files that were joined end to end repeat it.
    #[inline(always)]
    fn is_header(&self, bytes: &[u8], row: &Row) -> bool {
        row.cells.iter().zip(&self.columns).all(|(cell, name)| bytes[cell.clone()] == *name.as_bytes())
    }

    pub fn to_json<'a>(&self, text: &str, cells: &[Range<usize>], json: &'a mut String) -> &'a str {
        json.clear();
        let mut object = Object::new(json);
        self.columns.iter().zip(cells).for_each(|(name, cell)| object.text(name, &text[cell.clone()]));
        drop(object);
        json
    }
}

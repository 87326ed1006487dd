//! A table of separated values: its columns, and how its rows become cells.

use std::ops::Range;

use anyhow::{Result, ensure};
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::csv::{self, CsvRow};
use super::numbers;
use crate::decode::{MAX_EVENT_BYTES, json::Object};

/// Titles and notes may stand above the header.
pub const ROWS_ABOVE_HEADER: usize = 30;
/// Excel's own limit.
pub const MAX_COLUMNS: usize = 1 << 14;
/// Every row's JSON repeats the names.
const MAX_NAME_BYTES: usize = 1024;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CsvTable {
    pub separator: u8,
    /// Columns that share a name are told apart by their numbers: `note (4)`, `note (5)`.
    pub columns: Vec<String>,
    /// The columns whose numbers are written for people, each with its decimal mark.
    marks: Vec<(usize, char)>,
    /// The columns of ids, in which `7.0` is `7`. Data frames write ids so as soon as one is missing.
    #[serde(default)]
    pub id_columns: Vec<usize>,
}

/// A text, and the spans of it that are a row's cells.
pub type RowCells<'a> = (&'a str, &'a [Range<usize>]);

impl CsvTable {
    /// `first_rows` show how its numbers are written.
    pub fn new(separator: u8, header: &[String], first_rows: &[u8]) -> Result<Self> {
        ensure!(header.len() <= MAX_COLUMNS, "it has more than the limit of {MAX_COLUMNS} columns");
        let too_long = header.iter().position(|name| name.len() > MAX_NAME_BYTES);
        ensure!(too_long.is_none(), "the name of column {} is over the limit of 1 KiB", too_long.unwrap_or(0) + 1);
        let table = Self { separator, columns: told_apart(header), marks: Vec::new(), id_columns: Vec::new() };
        let mut with_commas = vec![Vec::new(); header.len()];
        table.rows(&first_rows[..csv::whole_rows(first_rows, separator)], |_, row| {
            let (text, cells) = row.unwrap_or_default();
            for (cell, column) in cells.iter().zip(&mut with_commas) {
                if text[cell.clone()].contains(',') {
                    column.push(text[cell.clone()].to_owned());
                }
            }
        });
        let mark = |(column, values): (usize, &Vec<_>)| Some((column, numbers::decimal_mark(values, separator)?));
        Ok(Self { marks: with_commas.iter().enumerate().filter_map(mark).collect(), ..table })
    }

    /// Gives each row's span, and its cells unless it is malformed. Blank rows and repeats of the header are left out.
    #[inline(always)]
    pub fn rows(&self, bytes: &[u8], mut each: impl FnMut(Range<usize>, Option<RowCells>)) {
        let whole = simdutf8::basic::from_utf8(bytes).ok();
        let mut row = CsvRow::default();
        let mut scratch = String::new();
        let mut at = 0;
        while at < bytes.len() {
            let Some(end) = row.split(bytes, at, self.separator).filter(|_| row.well_formed) else {
                // A stray quote spoils its own line only.
                let end = memchr::memchr2(b'\n', b'\r', &bytes[at..]).map_or(bytes.len(), |length| at + length);
                each(at..end, None);
                at = end + 1;
                continue;
            };
            let span = at..end;
            at = end + 1 + usize::from(bytes[end..].starts_with(b"\r\n"));
            if row.is_blank() || self.is_header(bytes, &row) {
                continue;
            }
            for &column in &self.id_columns {
                if let Some(cell) = row.cells.get_mut(column) {
                    cell.end -= numbers::zero_fraction(&bytes[cell.clone()]);
                }
            }
            // In a chunk that is not all UTF-8, each row is checked by itself.
            let text = whole.or_else(|| {
                for cell in &mut row.cells {
                    *cell = cell.start - span.start..cell.end - span.start;
                }
                str::from_utf8(&bytes[span.clone()]).ok()
            });
            let fits = row.cells.iter().skip(self.columns.len()).all(Range::is_empty) && span.len() <= MAX_EVENT_BYTES;
            let text = text.filter(|_| fits).map(|text| row.resolve(text, &self.marks, &mut scratch));
            each(span, text.map(|text| (text, &row.cells[..])));
        }
    }

    /// For each column, whether some of these rows have a number such as `7.0` in it.
    pub fn zero_fractions(&self, rows: &[u8]) -> Vec<bool> {
        let mut seen = vec![false; self.columns.len()];
        self.rows(rows, |_, row| {
            let (text, cells) = row.unwrap_or_default();
            for (cell, seen) in cells.iter().zip(&mut seen) {
                *seen |= numbers::zero_fraction(text[cell.clone()].as_bytes()) > 0;
            }
        });
        seen
    }

    /// Files that were joined end to end repeat the header.
    #[inline(always)]
    fn is_header(&self, bytes: &[u8], row: &CsvRow) -> bool {
        row.cells.iter().zip(&self.columns).enumerate().all(|(at, (cell, name))| {
            let cell = &bytes[cell.clone()];
            cell == name.as_bytes() || (name.ends_with(')') && shared_name(name, at).map(str::as_bytes) == Some(cell))
        })
    }

    pub fn to_json<'a>(&self, text: &str, cells: &[Range<usize>], json: &'a mut String) -> &'a str {
        json.clear();
        let mut object = Object::new(json);
        for (name, cell) in self.columns.iter().zip(cells) {
            object.text(name, &text[cell.clone()]);
        }
        drop(object);
        json
    }
}

fn told_apart(header: &[String]) -> Vec<String> {
    let mut uses = HashMap::<&str, usize>::new();
    for name in header.iter().filter(|name| !name.is_empty()) {
        *uses.entry(name).or_default() += 1;
    }
    let is_shared = |name: &str| uses.get(name).is_some_and(|count| *count > 1);
    let column =
        |(name, number): (&String, usize)| if is_shared(name) { format!("{name} ({number})") } else { name.clone() };
    header.iter().zip(1..).map(column).collect()
}

/// `note`, for the column `note (4)` at position 3.
fn shared_name(column: &str, at: usize) -> Option<&str> {
    let (name, number) = column.strip_suffix(')')?.rsplit_once(" (")?;
    (number.parse() == Ok(at + 1)).then_some(name)
}

/// The names that the header has more than once.
pub fn repeated_names(columns: &[String]) -> Vec<&str> {
    let mut names: Vec<_> = columns.iter().enumerate().filter_map(|(at, column)| shared_name(column, at)).collect();
    names.sort_unstable();
    names.chunk_by(|a, b| a == b).filter(|same| same.len() > 1).map(|same| same[0]).collect()
}

/// Refuses a name that several columns have.
pub fn ensure_not_repeated(columns: &[String], name: &str) -> Result<()> {
    let same = columns.iter().enumerate().filter(|(at, column)| shared_name(column, *at) == Some(name));
    let same: Vec<_> = same.map(|(_, column)| column).take(10).collect();
    ensure!(same.len() < 2, "two columns are named {name:?}: choose one of {same:?}");
    Ok(())
}

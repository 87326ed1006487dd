//! Tells a text's format from its start, and finds a table's separator and header.

use anyhow::{Context, Result, bail};

use super::csv::CsvRow;
use super::layout::FileFormat;
use super::recognise::{column_number, parts_named};
use super::table::{CsvTable, ROWS_ABOVE_HEADER};
use super::{chunks, dump};
use crate::decode::{Mapping, Settings, is_enriched_tsv, json};

const SEPARATORS: [u8; 4] = *b",;\t|";

/// The format, and the length of what stands before the first record.
pub fn sniff(head: &[u8], settings: &Settings) -> Result<(FileFormat, usize)> {
    let lines: Vec<_> = chunks::lines(head).take(ROWS_ABOVE_HEADER).map(|line| &head[line]).collect();
    let Some(first) = lines.first().map(|line| line.trim_ascii_start()) else { return Ok((FileFormat::Lines, 0)) };
    let is_json = |line: &[u8]| str::from_utf8(line).is_ok_and(|line| json::validate(line).is_ok());
    let opens_array = first.starts_with(b"[") && !(is_json(first) && lines.len() > 1);
    let has_whole_line = lines.iter().any(|line| line.starts_with(b"{") && is_json(line));
    let opens_object = first.starts_with(b"{") && !has_whole_line && !is_json(first) && spans_lines(head);
    let is_snowplow = is_enriched_tsv(lines[0]) && !first.starts_with(b"app_id");
    if is_consumer_dump(&lines, settings) {
        Ok((FileFormat::ConsumerDump, 0))
    } else if opens_array || opens_object {
        Ok((FileFormat::Objects, 0))
    } else if has_whole_line || first.starts_with(b"{") || is_snowplow {
        Ok((FileFormat::Lines, 0))
    } else if first.contains(&0) {
        bail!("this is not UTF-8 text, Parquet, Avro, zip or xlsx. For UTF-16, give --encoding utf-16le")
    } else {
        find_table(head, settings).map(|(table, skip)| (FileFormat::Table(table), skip))
    }
}

/// A table whose last column holds JSON looks much the same, but has a header or is read by column numbers.
fn is_consumer_dump(lines: &[&[u8]], settings: &Settings) -> bool {
    let prefixed = lines.iter().filter(|line| dump::is_prefixed(line)).count();
    let is_header = |line: &&[u8]| {
        let mut rows = SEPARATORS.iter().flat_map(|&separator| candidates(line, separator));
        !line.contains(&b'{') && rows.any(|row| parts_named(&row.cells, settings) > 1)
    };
    let has_numbers = || settings.shape().paths().any(|name| column_number(name).is_some());
    let is_most = prefixed > 0 && 2 * prefixed >= lines.len() && !lines[0].ends_with(b"{");
    is_most && !lines.iter().any(is_header) && !has_numbers()
}

/// Whether the first object is laid out over lines, or shares its line with the next.
fn spans_lines(head: &[u8]) -> bool {
    let second_line = chunks::lines(head).nth(1).map(|line| head[line.start]);
    chunks::objects(head).next().is_some_and(|(_, whole)| whole) || second_line.is_some_and(|byte| byte != b'{')
}

/// A row, as one separator splits it.
struct HeaderCandidate {
    separator: u8,
    cells: Vec<String>,
    start: usize,
    end: usize,
}

impl HeaderCandidate {
    fn filled_cells(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }
}

/// The header is the row that names most parts of an event. Failing that, the table starts at its first full row.
fn find_table(head: &[u8], settings: &Settings) -> Result<(CsvTable, usize)> {
    let rows: Vec<_> = SEPARATORS.iter().flat_map(|&separator| candidates(head, separator)).collect();
    // `max_by_key` gives the last of equals, so these go backwards.
    let named = rows.iter().rev().map(|row| (parts_named(&row.cells, settings), row)).max_by_key(|(parts, _)| *parts);
    let widest = rows.iter().rev().max_by_key(|row| row.cells.len());
    let widest = widest.context("a quote in its first row is never closed")?;
    let is_full = |row: &&HeaderCandidate| {
        row.separator == widest.separator && row.filled_cells() > 1 && 2 * row.filled_cells() >= widest.filled_cells()
    };
    let row = match named {
        Some((2.., row)) => row,
        _ => rows.iter().find(is_full).unwrap_or(widest),
    };
    if parts_named(&row.cells, settings) < 2 && holds_a_time(row, settings)? {
        let numbers: Vec<_> = (1..=widest.cells.len()).map(|number| number.to_string()).collect();
        return Ok((CsvTable::new(row.separator, &numbers, &head[row.start..])?, row.start));
    }
    Ok((CsvTable::new(row.separator, &row.cells, &head[row.end..])?, row.end))
}

/// A row that does is data, and so the table has no header.
fn holds_a_time(row: &HeaderCandidate, settings: &Settings) -> Result<bool> {
    if let Some(cell) = settings.shape().timestamp.iter().find_map(|name| row.cells.get(column_number(name)?)) {
        return Ok(cell.contains(char::is_numeric));
    }
    let times = Mapping::new(settings)?.times;
    Ok(row.cells.iter().any(|cell| cell.len() >= 8 && (times.read(cell).is_some() || cell.matches('/').count() == 2)))
}

fn candidates(head: &[u8], separator: u8) -> impl Iterator<Item = HeaderCandidate> {
    let mut row = CsvRow::default();
    let mut at = 0;
    let rows = std::iter::from_fn(move || {
        let start = at;
        let end = row.split(head, start, separator).filter(|_| start < head.len())?;
        at = head.len().min(end + 1);
        let name =
            |cell: &std::ops::Range<_>| String::from_utf8_lossy(&head[cell.clone()]).trim().replace("\"\"", "\"");
        Some(HeaderCandidate { separator, cells: row.cells.iter().map(name).collect(), start, end: at })
    });
    rows.filter(|row| row.filled_cells() > 0).take(ROWS_ABOVE_HEADER)
}

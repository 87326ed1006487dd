//! Tells a text's format from its start, and finds a table's separator and header.

use anyhow::{Result, bail};

use super::chunks;
use super::csv::Row;
use super::layout::{Format, Table};
use super::recognise::{column_number, parts_named};
use crate::decode::{Mapping, Settings, is_enriched_tsv, json};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// Titles and notes may stand above the header.
const ROWS_SEARCHED: usize = 30;

/// The format, and the length of what stands before the first record.
pub fn sniff(head: &[u8], settings: &Settings) -> Result<(Format, usize)> {
    let lines: Vec<_> = chunks::lines(head).take(ROWS_SEARCHED).map(|line| &head[line]).collect();
    let Some(first) = lines.first().map(|line| line.trim_ascii_start()) else { return Ok((Format::Lines, 0)) };
    let is_json = |line: &[u8]| str::from_utf8(line).is_ok_and(|line| json::validate(line).is_ok());
    let opens_array = first.starts_with(b"[") && !(is_json(first) && lines.len() > 1);
    let has_whole_line = lines.iter().any(|line| line.starts_with(b"{") && is_json(line));
    if opens_array || (first.starts_with(b"{") && !has_whole_line && !is_json(first) && spans_lines(head)) {
        Ok((Format::Objects, 0))
    } else if has_whole_line || first.starts_with(b"{") || (is_enriched_tsv(lines[0]) && !first.starts_with(b"app_id"))
    {
        Ok((Format::Lines, 0))
    } else if first.contains(&0) {
        bail!("this is neither UTF-8 text nor Parquet")
    } else {
        table(head, settings).map(|(table, skip)| (Format::Table(table), skip))
    }
}

/// Whether the first object is laid out over lines, or shares its line with the next.
fn spans_lines(head: &[u8]) -> bool {
    let second_line = chunks::lines(head).nth(1).map(|line| head[line.start]);
    chunks::objects(head).next().is_some_and(|(_, whole)| whole) || second_line.is_some_and(|byte| byte != b'{')
}

/// A row, as one separator splits it.
struct Candidate {
    separator: u8,
    cells: Vec<String>,
    start: usize,
    end: usize,
}

fn table(head: &[u8], settings: &Settings) -> Result<(Table, usize)> {
    let rows: Vec<_> = SEPARATORS.iter().flat_map(|&separator| candidates(head, separator)).collect();
    let times = Mapping::new(settings)?.times;
    let is_time = |cell: &String| cell.len() >= 8 && (times.read(cell).is_some() || cell.matches('/').count() == 2);
    let filled = |row: &Candidate| row.cells.iter().filter(|cell| !cell.is_empty()).count();
    // The row that names most parts of an event; failing that, the first of the widest.
    let named = rows.iter().rev().map(|row| (parts_named(&row.cells, settings), row)).max_by_key(|(parts, _)| *parts);
    let widest = rows.iter().rev().max_by_key(|row| row.cells.len());
    let first_full = widest.and_then(|widest| {
        rows.iter()
            .find(|row| row.separator == widest.separator && filled(row) > 1 && 2 * filled(row) >= filled(widest))
    });
    let Some(row) = named.filter(|(parts, _)| *parts > 1).map(|(_, row)| row).or(first_full).or(widest) else {
        bail!("a quote in its first row is never closed")
    };
    let time_column = settings.shape().timestamp.iter().find_map(|name| row.cells.get(column_number(name)?));
    let is_data = time_column.map_or_else(|| row.cells.iter().any(is_time), |cell| cell.contains(char::is_numeric));
    if is_data && parts_named(&row.cells, settings) < 2 {
        let width = widest.map_or(0, |widest| widest.cells.len()).max(row.cells.len());
        let numbers = (1..=width).map(|number| number.to_string()).collect();
        return Ok((Table::new(row.separator, numbers, &head[row.start..]), row.start));
    }
    let mut seen = hashbrown::HashSet::new();
    if let Some(name) = row.cells.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
        bail!("two columns are named {name:?}: rename one of them");
    }
    Ok((Table::new(row.separator, row.cells.clone(), &head[row.end..]), row.end))
}

fn candidates(head: &[u8], separator: u8) -> impl Iterator<Item = Candidate> {
    let (mut row, mut at) = (Row::default(), 0);
    let rows = std::iter::from_fn(move || {
        let end = row.split(head, at, separator).filter(|_| at < head.len())?;
        let end = head.len().min(end + 1);
        let name =
            |cell: &std::ops::Range<_>| String::from_utf8_lossy(&head[cell.clone()]).trim().replace("\"\"", "\"");
        let cells = row.cells.iter().map(name).collect();
        Some(Candidate { separator, cells, start: std::mem::replace(&mut at, end), end })
    });
    rows.filter(|row| row.cells.iter().any(|cell| !cell.is_empty())).take(ROWS_SEARCHED)
}

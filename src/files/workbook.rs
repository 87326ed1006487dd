//! An xlsx workbook's sheet of events, written out as CSV so that it is read like any other table.

use std::{
    fs::File,
    io::{self, BufReader, Seek},
};

use anyhow::{Context, Result, bail, ensure};
use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx};
use zip::ZipArchive;

use super::expansion::{self, Bounded};
use super::recognise::parts_named;
use super::table::{MAX_COLUMNS, ROWS_ABOVE_HEADER};
use crate::decode::Settings;

/// Excel's own limit.
const MAX_ROWS: u32 = 1 << 20;
/// Sheets are streamed. The other parts, such as the shared strings, are held in memory.
const MAX_HELD_BYTES: u64 = 256 << 20;
/// Excel keeps 15 digits of a number.
const ROUNDED_FROM: f64 = 1e15;

type Workbook = Xlsx<BufReader<File>>;

/// Whether the archive is an xlsx workbook. Workbooks of other kinds are refused.
pub fn is_xlsx(archive: &ZipArchive<File>) -> Result<bool> {
    let has = |name| archive.index_for_name(name).is_some();
    ensure!(!has("xl/workbook.bin") && !has("META-INF/manifest.xml"), "{OTHER_KIND}");
    Ok(has("[Content_Types].xml"))
}

pub const OTHER_KIND: &str = "this is a workbook of a kind that is not read: save it as xlsx or CSV, with no password";

/// `allowance` bounds both the workbook's XML and the CSV.
pub fn to_csv(mut archive: ZipArchive<File>, settings: &Settings, allowance: u64) -> Result<File> {
    check_sizes(&mut archive, allowance)?;
    let mut workbook = Xlsx::new(BufReader::new(archive.into_inner())).context("cannot read the workbook")?;
    let sheet = choose_sheet(&mut workbook, settings)?;
    let mut csv = csv::WriterBuilder::new().flexible(true).from_writer(tempfile::tempfile()?);
    let mut written = 0;
    each_row(&mut workbook, &sheet, |row| {
        written += row.iter().map(|cell| cell.len() as u64 + 1).sum::<u64>();
        expansion::check(written, allowance)?;
        csv.write_record(row)?;
        Ok(true)
    })?;
    let mut file = csv.into_inner()?;
    file.rewind()?;
    Ok(file)
}

/// Inflates every part once, since the sizes that an archive declares may be false.
fn check_sizes(archive: &mut ZipArchive<File>, allowance: u64) -> Result<()> {
    let mut total = 0;
    let mut held = 0;
    for index in 0..archive.len() {
        let part = archive.by_index(index)?;
        let name = part.name()?.to_ascii_lowercase();
        let size = io::copy(&mut Bounded::new(part, || allowance - total), &mut io::sink())?;
        total += size;
        if name.ends_with(".xml") && !name.contains("worksheets/") && !name.contains("pivotcache") {
            held += size;
        }
        ensure!(held <= MAX_HELD_BYTES, "its texts and styles are over the limit of 256 MiB: save the sheet as CSV");
    }
    Ok(())
}

/// The sheet that the user named, or else the one visible sheet whose header names most parts of an event.
fn choose_sheet(workbook: &mut Workbook, settings: &Settings) -> Result<String> {
    let all = workbook.sheet_names();
    if let Some(wanted) = &settings.sheet {
        let found = all.iter().find(|name| name.to_lowercase() == wanted.to_lowercase());
        return found.cloned().with_context(|| format!("no sheet is named {wanted:?}. It has {all:?}"));
    }
    let mut scored = Vec::new();
    for sheet in workbook.sheets_metadata().to_vec() {
        if sheet.typ != SheetType::WorkSheet || sheet.visible != SheetVisible::Visible {
            continue;
        }
        let mut scores = Vec::new();
        each_row(workbook, &sheet.name, |row| {
            if row.iter().any(|cell| !cell.is_empty()) {
                scores.push(parts_named(row, settings));
            }
            Ok(scores.len() < ROWS_ABOVE_HEADER)
        })?;
        scored.extend(scores.into_iter().max().map(|score| (score, sheet.name)));
    }
    let best = scored.iter().map(|(score, _)| *score).max().context("all of its sheets are empty")?;
    let names: Vec<_> = scored.into_iter().filter(|(score, _)| *score == best).map(|(_, name)| name).collect();
    match &names[..] {
        [only] => Ok(only.clone()),
        _ => bail!("several sheets may hold the events: choose one of {names:?} with --sheet"),
    }
}

/// Visits the rows in order until `visit` returns false. Empty rows are visited too, so that a row's number is its line.
fn each_row(workbook: &mut Workbook, sheet: &str, mut visit: impl FnMut(&[String]) -> Result<bool>) -> Result<()> {
    let mut cells = workbook.worksheet_cells_reader(sheet)?;
    let mut row = vec![String::new()];
    let mut row_number = 0;
    let mut row_bytes = 0;
    while let Some(cell) = cells.next_cell()? {
        let (cell_row, column) = cell.get_position();
        let column = column as usize;
        ensure!(cell_row < MAX_ROWS && column < MAX_COLUMNS, "sheet {sheet:?} has a cell outside Excel's grid");
        ensure!(cell_row >= row_number, "the rows of sheet {sheet:?} are out of order");
        while row_number < cell_row {
            if !visit(&row)? {
                return Ok(());
            }
            row = vec![String::new()];
            row_number += 1;
            row_bytes = 0;
        }
        let text = text_of(cell.get_value());
        row_bytes += text.len();
        ensure!(row_bytes <= crate::decode::MAX_RECORD_BYTES, "row {} is over the limit of 16 MiB", row_number + 1);
        if !text.is_empty() {
            row.resize(row.len().max(column + 1), String::new());
            row[column] = text;
        }
    }
    visit(&row).map(drop)
}

fn text_of(value: &DataRef) -> String {
    match value {
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text.clone(),
        DataRef::SharedString(text) => (*text).to_owned(),
        DataRef::Int(number) => number.to_string(),
        // Spelled as Excel shows it, which is how rounded ids are recognised.
        DataRef::Float(number) if number.abs() >= ROUNDED_FROM => format!("{number:E}").replace('E', "E+"),
        DataRef::Float(number) => number.to_string(),
        DataRef::Bool(truth) => truth.to_string(),
        DataRef::DateTime(time) => wall_time(time),
        DataRef::Error(error) => error.to_string(),
        DataRef::Empty => String::new(),
    }
}

/// A date, a time of day, or both. A workbook's times have no zone.
fn wall_time(time: &ExcelDateTime) -> String {
    // The serial number of 1 January 10000.
    const END_OF_CALENDAR: f64 = 2_958_466.0;
    let days = time.as_f64();
    if !(0.0..END_OF_CALENDAR).contains(&days) || (time.is_duration() && days >= 1.0) {
        return days.to_string();
    }
    let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
    let date = format!("{year:04}-{month:02}-{day:02}");
    let clock = format!("{hour:02}:{minute:02}:{second:02}.{milli:03}");
    let clock = clock.trim_end_matches(".000");
    match (days < 1.0, days.fract() == 0.0) {
        (true, _) => clock.to_owned(),
        (false, true) => date,
        (false, false) => format!("{date} {clock}"),
    }
}

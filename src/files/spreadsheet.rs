//! Writes CSV that is safe to open in a spreadsheet.

use std::io::{Result, Write};

use crate::decode::json::is_number;

pub fn write_rows<R: IntoIterator<Item = String>>(
    header: &[&str],
    rows: impl IntoIterator<Item = R>,
    out: &mut dyn Write,
) -> Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    let as_io = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => std::io::Error::other(format!("{other:?}")),
    };
    writer.write_record(header.iter().map(|name| inert((*name).to_owned()))).map_err(as_io)?;
    rows.into_iter().try_for_each(|row| writer.write_record(row.into_iter().map(inert))).map_err(as_io)?;
    writer.flush()
}

/// An apostrophe keeps what looks like a formula a text.
fn inert(cell: String) -> String {
    let is_formula = cell.starts_with(['\t', '\r']) || cell.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula && !is_number(&cell) { format!("'{cell}") } else { cell }
}

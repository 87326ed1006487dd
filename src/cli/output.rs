//! Results on standard output, and what there is to say about them on standard error.

use std::io::{self, Write};

use anyhow::Result;

use crate::files::Files;

/// Says on standard error which fields are taken, so that a wrong guess is seen.
pub fn say_fields_taken(files: &Files) {
    if !files.first.recognition.is_empty() {
        eprintln!("{}", files.first.recognition);
    }
}

pub fn json(value: &impl serde::Serialize, out: &mut dyn Write) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

/// Warnings come last, where they are still on the screen. A reader that has seen enough, like `head`, is no error.
pub fn print(warnings: &[String], write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    let written = write(&mut out).and_then(|()| out.flush());
    for warning in warnings {
        eprintln!("warning: {warning}");
    }
    Ok(written.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })?)
}

//! Files of events: wherever they are, however they are packed, and whatever their columns are called.
//!
//! A [`Place`] gives bytes, a [`Reader`] cuts them into chunks of whole records, and its [`Layout`] says how to read
//! those. [`Files`] reads places once, on all cores; a [`Follower`] reads them as they grow.

mod chunks;
mod csv;
mod follow;
mod header;
mod layout;
mod numbers;
mod parquet;
mod place;
mod reader;
mod recognise;
mod report;
mod scan;
mod spreadsheet;
mod stream;

use std::{io::Read, path::Path};

pub use self::parquet::parquet_schema;
use anyhow::Context;
use encoding_rs_io::DecodeReaderBytesBuilder;
pub use follow::Follower;
pub use layout::Layout;
pub use place::Place;
pub use reader::Reader;
pub use recognise::recognise;
pub use report::{Report, excerpt};
pub use scan::{Files, Reading, Sink};
pub use spreadsheet::write_rows;

/// Reads a text file that is UTF-8 or has a byte-order mark.
pub fn read_text(path: impl AsRef<Path>) -> anyhow::Result<String> {
    let (path, mut text) = (path.as_ref(), String::new());
    let read = std::fs::File::open(path).and_then(|file| as_utf8(file).read_to_string(&mut text));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text)
}

fn as_utf8(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

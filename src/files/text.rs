//! Between bytes and text.

use std::{io::Read, path::Path};

use anyhow::{Context, Result};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Reads a text file that is UTF-8 or has a byte-order mark.
pub fn read_text(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref();
    let mut text = String::new();
    let read = std::fs::File::open(path).and_then(|file| as_utf8(file, None).read_to_string(&mut text));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text)
}

pub fn encoding_named(name: &str) -> Result<&'static Encoding> {
    // Python and R spell these with a hyphen or an underscore, which the WHATWG's labels lack.
    let spellings = [name.to_owned(), name.replace('_', "-"), name.replace(['_', '-'], "")];
    let found = spellings.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()));
    found.with_context(|| format!("{name:?} is not an encoding such as windows-1252, shift_jis, gbk or utf-16le"))
}

/// A byte-order mark overrides `encoding`. With neither, the bytes pass unchecked.
pub fn as_utf8(bytes: impl Read, encoding: Option<&'static Encoding>) -> impl Read {
    let encoding = encoding.filter(|encoding| *encoding != encoding_rs::UTF_8);
    DecodeReaderBytesBuilder::new()
        .encoding(encoding)
        .bom_override(true)
        .utf8_passthru(encoding.is_none())
        .strip_bom(true)
        .build(bytes)
}

/// The start of a text from a file, safe to print on a terminal.
pub fn excerpt(bytes: &[u8]) -> String {
    const SHOWN: usize = 200;
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN)]).replace(char::is_control, " ");
    if bytes.len() > SHOWN { text + "…" } else { text }
}

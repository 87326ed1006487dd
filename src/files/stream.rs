//! From a file's bytes to its content. Formats are told by their first bytes, never by a name.

use std::{
    fs::File,
    io::{self, Cursor, Read, Seek, SeekFrom},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use anyhow::{Context, Result, bail};
use tempfile::NamedTempFile;
use zip::ZipArchive;

use super::avro::AvroLines;
use super::expansion::{self, Bounded};
use super::input_file::InputFile;
use super::text::{as_utf8, encoding_named};
use super::workbook;
use crate::decode::Settings;

pub type ByteStream = Box<dyn Read + Send>;
/// The bytes read of a file as it is stored.
pub type Consumed = Arc<AtomicU64>;

pub enum Content {
    /// UTF-8, unless the file is in another encoding and nothing says so. Avro and workbooks are turned into text.
    Text(ByteStream),
    /// With the local copy, if one had to be made.
    Parquet(File, Option<Arc<NamedTempFile>>),
    /// The files in a zip archive.
    Archive(Vec<InputFile>),
}

/// Opens a file; of a text, the first `skip` bytes are left out.
pub fn open(file: &InputFile, settings: &Settings, skip: u64, consumed: &Consumed) -> Result<Content> {
    let encoding = settings.encoding.as_deref().map(encoding_named).transpose()?;
    let allowance = {
        let consumed = Arc::clone(consumed);
        let of_member = file.allowance();
        move || of_member.unwrap_or_else(|| expansion::allowance(consumed.load(Relaxed)))
    };
    let (magic, stored) = peek(Box::new(Counted(file.open()?, Arc::clone(consumed))))?;
    let (unpacked, path): (ByteStream, _) = match magic[..] {
        [0x1f, 0x8b, ..] => {
            (Box::new(Bounded::new(flate2::read::MultiGzDecoder::new(stored), allowance.clone())), None)
        }
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            (Box::new(Bounded::new(zstd::Decoder::new(stored)?, allowance.clone())), None)
        }
        _ => (stored, file.path()),
    };
    let (magic, bytes) = peek(unpacked)?;
    let mut text: ByteStream = match (&magic[..], path) {
        (b"PAR1", _) => return seekable(bytes, path).map(|(file, copy)| Content::Parquet(file, copy)),
        (b"PK\x03\x04" | b"PK\x05\x06", _) => {
            let (zip, _) = seekable(bytes, path)?;
            let stored_bytes = file.size.max(consumed.load(Relaxed));
            let archive = ZipArchive::new(zip).context("the zip archive or workbook is damaged or cut short")?;
            if !workbook::is_xlsx(&archive)? {
                return file.members(archive, stored_bytes).map(Content::Archive);
            }
            let allowance = file.allowance().unwrap_or(expansion::allowance(stored_bytes));
            Box::new(workbook::to_csv(archive, settings, allowance)?)
        }
        (b"Obj\x01", _) => Box::new(Bounded::new(AvroLines::open(bytes)?, allowance)),
        (b"\xd0\xcf\x11\xe0", _) => bail!(workbook::OTHER_KIND),
        (b"\xfd7zX" | b"7z\xbc\xaf" | b"Rar!" | [b'B', b'Z', b'h', b'1'..=b'9'], _) => {
            bail!("only gzip, zstd and zip are read: unpack it first")
        }
        // No byte-order mark and no encoding, so an offset in the text is one in the file.
        ([..0x80, ..], Some(path)) if skip > 0 && encoding.is_none() => {
            let mut file = File::open(path)?;
            file.seek(SeekFrom::Start(skip))?;
            return Ok(Content::Text(Box::new(file)));
        }
        _ => Box::new(as_utf8(bytes, encoding)),
    };
    io::copy(&mut (&mut text).take(skip), &mut io::sink())?;
    Ok(Content::Text(text))
}

/// The first four bytes, and the whole stream.
fn peek(mut stream: ByteStream) -> io::Result<(Vec<u8>, ByteStream)> {
    let mut magic = Vec::new();
    (&mut stream).take(4).read_to_end(&mut magic)?;
    Ok((magic.clone(), Box::new(Cursor::new(magic).chain(stream))))
}

/// The file at `path`, or else a temporary copy of `bytes`.
fn seekable(mut bytes: ByteStream, path: Option<&Path>) -> Result<(File, Option<Arc<NamedTempFile>>)> {
    if let Some(path) = path {
        return Ok((File::open(path)?, None));
    }
    let mut copy = NamedTempFile::new()?;
    io::copy(&mut bytes, &mut copy)?;
    Ok((copy.reopen()?, Some(copy.into())))
}

struct Counted(ByteStream, Consumed);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.fetch_add(count as u64, Relaxed);
        Ok(count)
    }
}

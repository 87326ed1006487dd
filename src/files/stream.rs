//! From a file's bytes to its content. Formats are told by their first bytes, never by a name.

use std::{
    fs::File,
    io::{self, Cursor, Read, Seek, SeekFrom},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use anyhow::{Result, bail};
use tempfile::NamedTempFile;

use super::{Place, as_utf8};

/// Deflate's best is 1,032 to 1, on a run of one byte. Events differ at least in their times, and stay far below.
const MAX_RATIO: u64 = 900;
const RATIO_HOLDS_FROM: u64 = 64 << 20;

pub type Stream = Box<dyn Read + Send>;
/// The bytes read of a file as it is stored.
pub type Consumed = Arc<AtomicU64>;

pub enum Content {
    /// UTF-8, unless the file is in another encoding and does not say so.
    Text(Stream),
    /// With the local copy, if one had to be made.
    Parquet(File, Option<Arc<NamedTempFile>>),
}

/// Opens a file; of a text, the first `skip` bytes are left out.
pub fn open(place: &Place, skip: u64, consumed: &Consumed) -> Result<Content> {
    let (magic, stored) = peek(Box::new(Counted(place.open()?, Arc::clone(consumed))))?;
    let guarded = |inner| Box::new(Guarded { inner, produced: 0, consumed: Arc::clone(consumed) });
    let (magic, mut bytes, as_stored) = match magic[..] {
        [0x1f, 0x8b, ..] => {
            peek(guarded(Box::new(flate2::read::MultiGzDecoder::new(stored)))).map(|(m, b)| (m, b, None))?
        }
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            peek(guarded(Box::new(zstd::Decoder::new(stored)?))).map(|(m, b)| (m, b, None))?
        }
        _ => (magic, stored, place.path()),
    };
    match (&magic[..], as_stored) {
        (b"PAR1", Some(path)) => Ok(Content::Parquet(File::open(path)?, None)),
        (b"PAR1", None) => {
            let mut copy = NamedTempFile::new()?;
            io::copy(&mut bytes, &mut copy)?;
            Ok(Content::Parquet(copy.reopen()?, Some(copy.into())))
        }
        (b"PK\x03\x04", _) => bail!("this is a zip archive or a workbook: unpack it, or save the sheet as CSV"),
        (b"\xd0\xcf\x11\xe0", _) => bail!("this is a workbook: save the sheet as CSV"),
        (b"\xfd7zX" | [b'B', b'Z', b'h', b'1'..=b'9'], _) => bail!("only gzip and zstd are read: decompress it first"),
        ([..0x80, ..], Some(path)) if skip > 0 => {
            let mut file = File::open(path)?;
            file.seek(SeekFrom::Start(skip))?;
            Ok(Content::Text(Box::new(file)))
        }
        _ => {
            let mut text = as_utf8(bytes);
            io::copy(&mut (&mut text).take(skip), &mut io::sink())?;
            Ok(Content::Text(Box::new(text)))
        }
    }
}

/// The first four bytes, and the whole stream.
fn peek(mut stream: Stream) -> io::Result<(Vec<u8>, Stream)> {
    let mut magic = Vec::new();
    (&mut stream).take(4).read_to_end(&mut magic)?;
    Ok((magic.clone(), Box::new(Cursor::new(magic).chain(stream))))
}

struct Counted(Stream, Consumed);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| _ = self.1.fetch_add(count as u64, Relaxed))
    }
}

/// Refuses a compression bomb.
struct Guarded {
    inner: Stream,
    produced: u64,
    consumed: Consumed,
}

impl Read for Guarded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let damaged = |error| io::Error::other(format!("the compressed data is damaged or cut short: {error}"));
        let count = self.inner.read(buffer).map_err(damaged)?;
        self.produced += count as u64;
        if self.produced > RATIO_HOLDS_FROM.max(MAX_RATIO * self.consumed.load(Relaxed)) {
            return Err(io::Error::other(format!(
                "it expands past the limit of {MAX_RATIO} times its size; if it does hold events, decompress it first"
            )));
        }
        Ok(count)
    }
}

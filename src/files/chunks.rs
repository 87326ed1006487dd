//! Cuts a text into chunks of whole records, which threads can then read side by side.

use std::{io::Read, num::NonZero, ops::Range};

use anyhow::{Result, bail};
use arrow_array::RecordBatch;
use memchr::{memchr_iter, memchr2, memrchr2};

use super::csv;
use crate::decode::seek::{is, u8x16};
use crate::decode::{MAX_RECORD_BYTES, json};

/// Small enough to stay in a core's cache between being read and being decoded.
pub const CHUNK_BYTES: usize = 256 << 10;

/// What ends a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    Lines,
    /// JSON objects that may span lines, in an array or one after another.
    Objects,
    /// With this separator.
    Rows(u8),
}

/// What to make of the end of a text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// The text is all there.
    Final,
    /// It is being written, so its last record may be unfinished.
    Growing,
    /// It comes as it is written: a read may wait for long, and records must not wait with it.
    Trickling,
}

/// A place in a file. In Parquet, both count rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FilePosition {
    pub offset: u64,
    /// From 0.
    pub line: u64,
}

#[derive(Debug, Default)]
pub struct FileChunk {
    /// Longer than `length`, so that it need not be zeroed for each read.
    buffer: Vec<u8>,
    length: usize,
    pub rows: Option<RecordBatch>,
    pub start: FilePosition,
    /// The offset after it. A line past the limit is kept only in part.
    pub end: u64,
}

impl FileChunk {
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.length]
    }

    /// The line, from 1, of the record at `at`.
    pub fn line_at(&self, at: usize) -> u64 {
        1 + self.start.line + if self.rows.is_some() { at as u64 } else { lines_in(&self.bytes()[..at]) }
    }
}

fn lines_in(bytes: &[u8]) -> u64 {
    match memchr_iter(b'\n', bytes).count() {
        0 => memchr_iter(b'\r', bytes).count() as u64,
        lines => lines as u64,
    }
}

pub struct Chunker {
    stream: Box<dyn Read + Send>,
    pub framing: Framing,
    ending: Ending,
    /// Read, and not yet handed out.
    carried: Vec<u8>,
    next: FilePosition,
    ended: bool,
}

impl Chunker {
    pub fn new(stream: Box<dyn Read + Send>, framing: Framing, ending: Ending, offset: u64) -> Self {
        Self { stream, framing, ending, carried: Vec::new(), next: FilePosition { offset, line: 0 }, ended: false }
    }

    /// The start of the text, which is still to be handed out.
    pub fn head(&mut self) -> Result<&[u8]> {
        let mut chunk = FileChunk::default();
        let shows_format = |head: &[u8]| lines_in(head) > u64::from(!head.starts_with(b"{"));
        while !self.ended && chunk.length < CHUNK_BYTES {
            if self.ending == Ending::Trickling && shows_format(chunk.bytes()) {
                break;
            }
            self.fill(&mut chunk, CHUNK_BYTES)?;
        }
        self.carried = chunk.bytes().to_vec();
        Ok(&self.carried)
    }

    /// Leaves out the first bytes of the head.
    pub fn skip(&mut self, length: usize) {
        self.next.offset += length as u64;
        self.next.line += lines_in(&self.carried[..length]);
        self.carried.drain(..length);
    }

    /// Returns false at the end.
    pub fn next(&mut self, chunk: &mut FileChunk) -> Result<bool> {
        chunk.buffer.resize(chunk.buffer.len().max(self.carried.len()), 0);
        chunk.buffer[..self.carried.len()].copy_from_slice(&self.carried);
        chunk.length = self.carried.len();
        chunk.rows = None;
        chunk.start = self.next;
        self.carried.clear();
        let mut wanted = CHUNK_BYTES;
        let mut whole = if self.ending == Ending::Trickling { self.whole_records(chunk.bytes()) } else { 0 };
        while whole == 0 {
            self.fill(chunk, wanted)?;
            whole = self.whole_records(chunk.bytes());
            if whole == 0 && chunk.length > MAX_RECORD_BYTES {
                return self.oversized(chunk);
            } else if whole == 0 && self.ended {
                break;
            }
            wanted = (2 * chunk.length).clamp(wanted, MAX_RECORD_BYTES + 1);
        }
        self.hand_out(chunk, whole);
        Ok(whole > 0)
    }

    fn hand_out(&mut self, chunk: &mut FileChunk, length: usize) {
        self.carried.extend_from_slice(&chunk.bytes()[length..]);
        chunk.length = length;
        self.next.offset += length as u64;
        self.next.line += lines_in(chunk.bytes());
        chunk.end = self.next.offset;
    }

    fn fill(&mut self, chunk: &mut FileChunk, wanted: usize) -> Result<()> {
        chunk.buffer.resize(chunk.buffer.len().max(wanted), 0);
        while !self.ended && chunk.length < wanted {
            let count = self.stream.read(&mut chunk.buffer[chunk.length..wanted])?;
            chunk.length += count;
            self.ended = count == 0;
            if self.ending == Ending::Trickling {
                break;
            }
        }
        Ok(())
    }

    fn whole_records(&self, bytes: &[u8]) -> usize {
        match self.framing {
            _ if self.ended && self.ending != Ending::Growing => bytes.len(),
            Framing::Rows(separator) => csv::whole_rows(bytes, separator),
            Framing::Objects => objects(bytes).filter(|(_, whole)| *whole).last().map_or(0, |(span, _)| span.end),
            Framing::Lines => {
                let whole = memrchr2(b'\n', b'\r', bytes).map_or(0, |end| end + 1);
                let is_object = |last: &str| last.ends_with('}') && json::validate(last).is_ok();
                if self.ended && str::from_utf8(&bytes[whole..]).is_ok_and(is_object) { bytes.len() } else { whole }
            }
        }
    }

    /// Hands out the first line, or as much of it as shows that it is too long.
    fn oversized(&mut self, chunk: &mut FileChunk) -> Result<bool> {
        if self.framing == Framing::Objects {
            bail!(
                "the JSON value that starts near line {} is never closed, or is over the limit of 16 MiB: \
                 write the events as an array, or one to a line",
                self.next.line + 1
            );
        }
        let mut rest = FileChunk::default();
        if let Some(end) = memchr2(b'\n', b'\r', chunk.bytes()) {
            self.hand_out(chunk, end + 1);
            return Ok(true);
        }
        self.hand_out(chunk, chunk.length);
        while !self.ended {
            self.fill(&mut rest, CHUNK_BYTES)?;
            let end = memchr2(b'\n', b'\r', rest.bytes());
            let length = end.unwrap_or(rest.length);
            self.hand_out(&mut rest, length);
            chunk.end = rest.end;
            rest.length = 0;
            if end.is_some() {
                return Ok(true);
            }
        }
        Ok(self.ending != Ending::Growing)
    }
}

/// The lines that are not blank.
#[inline]
pub fn lines(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    let ends = memchr::memchr2_iter(b'\n', b'\r', bytes).chain([bytes.len()]);
    let lines = ends.map(move |end| std::mem::replace(&mut start, end + 1)..end);
    lines.filter(|line| !bytes[line.clone()].trim_ascii_start().is_empty())
}

/// The outermost objects, and any stray text between them; each with whether its end was seen.
pub fn objects(bytes: &[u8]) -> impl Iterator<Item = (Range<usize>, bool)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = at + bytes[at..].iter().position(|byte| !b" \t\r\n[],".contains(byte))?;
        let end = match bytes[start] {
            b'{' => object_end(bytes, start),
            _ => memchr2(b'\n', b'{', &bytes[start..]).map(|length| start + length),
        };
        at = end.unwrap_or(bytes.len());
        Some((start..at, end.is_some()))
    })
}

/// Sixteen bytes at a time, each a bit in a mask.
fn object_end(bytes: &[u8], start: usize) -> Option<usize> {
    let mut depth = 0_usize;
    // These two carry over from one block to the next.
    let mut in_string = false;
    let mut is_escaped = false;
    for at in (start..bytes.len()).step_by(16) {
        let block = u8x16::from_array(
            bytes[at..]
                .first_chunk()
                .copied()
                .unwrap_or_else(|| std::array::from_fn(|lane| bytes.get(at + lane).copied().unwrap_or(0))),
        );
        let mask = |byte| is(block, byte).to_bitmask();
        let mut escaped = u32::from(is_escaped);
        let mut backslashes = mask(b'\\');
        while let Some(lane) = NonZero::new(backslashes & !escaped).map(|lanes| lanes.trailing_zeros()) {
            escaped |= 2 << lane;
            backslashes &= u32::MAX << (lane + 1);
        }
        // Each quote flips the lanes from its own on.
        let quotes = (mask(b'"') & !escaped) ^ u32::from(in_string);
        let strings = [1, 2, 4, 8].iter().fold(quotes, |strings, shift| strings ^ strings << shift);
        in_string = strings >> 15 & 1 != 0;
        is_escaped = escaped >> 16 != 0;

        let mut braces = (mask(b'{') | mask(b'}')) & !strings;
        while let Some(lane) = NonZero::new(braces).map(|braces| braces.trailing_zeros() as usize) {
            depth = if bytes[at + lane] == b'{' { depth + 1 } else { depth - 1 };
            if depth == 0 {
                return Some(at + lane + 1);
            }
            braces &= braces - 1;
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_object_ends_where_json_says_wherever_its_escapes_fall(
            [outer, inner, value, last] in prop::array::uniform4(r#"["\\{}a]{0,40}"#),
        ) {
            let object = serde_json::json!({outer: {inner: value}, "last": last}).to_string();
            let followed = format!(" {object},{{}}");
            prop_assert_eq!(object_end(followed.as_bytes(), 1), Some(1 + object.len()));
            prop_assert_eq!(object_end(&object.as_bytes()[..object.len() - 1], 0), None);
        }
    }
}

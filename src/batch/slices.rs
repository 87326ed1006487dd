//! Records grouped into slices of users, in memory up to a budget and on disk beyond it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::subject_hash::SubjectHash;

pub const SLICES: usize = 1 << SubjectHash::SLICE_BITS;
const CHUNK_BYTES: usize = 32 << 10;

/// The room that all the slices of one scan share.
pub struct Spool {
    free_memory: AtomicUsize,
    dir: PathBuf,
    /// An unnamed file, made at the first spill, and its length.
    spill: Mutex<Option<(Arc<File>, u64)>>,
}

/// Whole records of one slice.
enum SliceChunk {
    Held(Vec<u8>),
    Spilled { file: Arc<File>, at: u64, length: usize },
}

impl Spool {
    pub fn new(memory: usize, dir: PathBuf) -> Arc<Self> {
        Arc::new(Self { free_memory: AtomicUsize::new(memory), dir, spill: Mutex::default() })
    }

    fn keep(&self, bytes: Vec<u8>) -> Result<SliceChunk> {
        if self.free_memory.try_update(Relaxed, Relaxed, |free| free.checked_sub(bytes.capacity())).is_ok() {
            return Ok(SliceChunk::Held(bytes));
        }
        self.spill(&bytes).with_context(|| {
            format!("the events do not fit the memory allowed, and cannot be spilled to {}", self.dir.display())
        })
    }

    fn spill(&self, bytes: &[u8]) -> std::io::Result<SliceChunk> {
        let mut spill = self.spill.lock();
        let (file, at) = match spill.take() {
            Some(begun) => begun,
            None => (Arc::new(tempfile::tempfile_in(&self.dir)?), 0),
        };
        *spill = Some((Arc::clone(&file), at + bytes.len() as u64));
        drop(spill);
        file.write_all_at(bytes, at)?;
        Ok(SliceChunk::Spilled { file, at, length: bytes.len() })
    }
}

pub struct Slices {
    spool: Arc<Spool>,
    chunks: Vec<Mutex<Vec<SliceChunk>>>,
}

impl Slices {
    pub fn new(spool: &Arc<Spool>) -> Self {
        Self { spool: Arc::clone(spool), chunks: (0..SLICES).map(|_| Mutex::default()).collect() }
    }

    pub fn writer(&self) -> SliceWriter<'_> {
        SliceWriter { slices: self, buffers: Box::new([const { Vec::new() }; SLICES]) }
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.iter().all(|chunks| chunks.lock().is_empty())
    }

    pub fn bytes_in(&self, slice: usize) -> usize {
        let length = |chunk: &SliceChunk| match chunk {
            SliceChunk::Held(bytes) => bytes.len(),
            SliceChunk::Spilled { length, .. } => *length,
        };
        self.chunks[slice].lock().iter().map(length).sum()
    }

    /// Visits the slice as runs of whole records.
    pub fn read(&self, slice: usize, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut buffer = Vec::new();
        self.chunks[slice].lock().iter().try_for_each(|chunk| match chunk {
            SliceChunk::Held(bytes) => visit(bytes),
            SliceChunk::Spilled { file, at, length } => {
                buffer.resize(*length, 0);
                file.read_exact_at(&mut buffer, *at).context("cannot read spilled events back")?;
                visit(&buffer)
            }
        })
    }

    /// Empties the slice, and gives its memory back to the spool.
    pub fn release(&self, slice: usize) {
        for chunk in self.chunks[slice].lock().drain(..) {
            if let SliceChunk::Held(bytes) = chunk {
                self.spool.free_memory.fetch_add(bytes.capacity(), Relaxed);
            }
        }
    }
}

/// One thread's way into [`Slices`].
pub struct SliceWriter<'a> {
    slices: &'a Slices,
    buffers: Box<[Vec<u8>; SLICES]>,
}

impl SliceWriter<'_> {
    /// The buffer to which a record of `length` bytes for this user is to be appended.
    #[inline]
    pub fn room(&mut self, user: SubjectHash, length: usize) -> Result<&mut Vec<u8>> {
        let slice = user.slice();
        if self.buffers[slice].len() + length > CHUNK_BYTES {
            self.flush(slice, CHUNK_BYTES)?;
        }
        Ok(&mut self.buffers[slice])
    }

    /// Appends a record that is a user, a header of fixed size, and a text. [`labelled`] reads these.
    pub fn write_labelled(&mut self, user: SubjectHash, header: &[u8], text: &str) -> Result<()> {
        let record = [&user.to_bytes()[..], header, &(text.len() as u32).to_le_bytes(), text.as_bytes()];
        let buffer = self.room(user, record.iter().map(|part| part.len()).sum())?;
        for part in record {
            buffer.extend_from_slice(part);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        (0..SLICES).try_for_each(|slice| self.flush(slice, 0))
    }

    #[cold]
    fn flush(&mut self, slice: usize, next_capacity: usize) -> Result<()> {
        if !self.buffers[slice].is_empty() {
            let full = std::mem::replace(&mut self.buffers[slice], Vec::with_capacity(next_capacity));
            let chunk = self.slices.spool.keep(full)?;
            self.slices.chunks[slice].lock().push(chunk);
        }
        Ok(())
    }
}

/// The records that [`SliceWriter::write_labelled`] wrote.
pub fn labelled<const HEADER: usize>(mut bytes: &[u8]) -> impl Iterator<Item = (SubjectHash, &[u8; HEADER], &str)> {
    std::iter::from_fn(move || {
        let (user, rest) = bytes.split_first_chunk()?;
        let (header, rest) = rest.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (text, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        bytes = rest;
        Some((SubjectHash::from_bytes(user), header, str::from_utf8(text).ok()?))
    })
}

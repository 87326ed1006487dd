//! Opens files of stored events, so that every byte is checked as it is read.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use arrow_array::RecordBatch;
use bytes::Bytes;
use hashbrown::HashMap;
use parking_lot::Mutex;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use tokio::runtime::Handle;

use super::checksums::{Checksum, ChunkChecksums, chunk_ranges};
use super::columns::{Columns, name};
use super::file_stats::StoredFile;
use super::parquet_file::{Blob, ParquetFile};
use crate::store::Objects;

/// The checksums of a file of format 1, which has only one for its whole. They are worked out at its first reading.
struct DerivedChecksums {
    footer: Checksum,
    chunks: ChunkChecksums,
}

/// By the checksum of the whole file. No more such files are written, and each takes 8 bytes a column chunk here.
static FORMAT_1_CHECKSUMS: LazyLock<Mutex<HashMap<u64, Arc<DerivedChecksums>>>> = LazyLock::new(Mutex::default);

/// For threads that may block.
#[derive(Debug, Clone)]
pub struct EventFileReader {
    objects: Objects,
    runtime: Handle,
}

impl EventFileReader {
    pub fn new(objects: Objects, runtime: Handle) -> Self {
        Self { objects, runtime }
    }

    pub fn is_remote(&self) -> bool {
        self.objects.local_path("").is_none()
    }

    /// Runs `read` on the opened file, and names the file in any error.
    pub fn with<T>(&self, file: &StoredFile, read: impl FnOnce(&ParquetFile) -> Result<T>) -> Result<T> {
        let outcome = self.open(file).and_then(|opened| read(&opened));
        outcome.with_context(|| format!("while reading the stored events in {}", file.name))
    }

    /// Visits some columns of all the file's rows.
    pub fn read(
        &self,
        file: &StoredFile,
        columns: &[&str],
        visit: impl FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<()> {
        self.with(file, |opened| opened.read(columns, (0..opened.row_groups().len()).collect(), None, visit))
    }

    /// Visits each batch of whole rows, with those of its rows whose tenant and event type are `wanted`, if it has any.
    pub fn read_events(
        &self,
        file: &StoredFile,
        wanted: impl Fn(&str, &str) -> bool,
        mut visit: impl FnMut(&Columns<'_>, &[usize]) -> Result<()>,
    ) -> Result<()> {
        self.read(file, &name::ALL, |batch| {
            let columns = Columns::of(batch)?;
            let types = columns.event_type.as_ref().context("the file has no event types")?;
            let rows: Vec<_> =
                columns.rows().filter(|&row| wanted(columns.tenant.text(row), types.text(row))).collect();
            if rows.is_empty() { Ok(()) } else { visit(&columns, &rows) }
        })
    }

    fn open(&self, file: &StoredFile) -> Result<ParquetFile> {
        let blob = match self.objects.local_path(&file.name) {
            Some(path) => Blob::Local(path),
            None => Blob::Remote {
                objects: self.objects.raw(),
                path: file.name.as_str().into(),
                length: file.bytes,
                runtime: self.runtime.clone(),
            },
        };
        let read_footer = |checksum| parse_footer(&read_end(&blob, file, checksum)?);
        let (footer, chunks) = match file.stats.footer {
            Some(checksum) => {
                let footer = read_footer(checksum)?;
                let chunks = ChunkChecksums::in_footer(&footer)?.by_range(&footer);
                (footer, chunks)
            }
            None => {
                let derived = derive_checksums(&blob, file)?;
                let footer = read_footer(derived.footer)?;
                let chunks = derived.chunks.by_range(&footer);
                (footer, chunks)
            }
        };
        Ok(ParquetFile::with_footer(blob, footer, name::is_coded)?.checked_by(chunks))
    }
}

/// The last bytes of the file, of which `checksum` is.
fn read_end(blob: &Blob, file: &StoredFile, checksum: Checksum) -> Result<Bytes> {
    let range = file.bytes.saturating_sub(checksum.bytes)..file.bytes;
    let bytes = blob.read(std::slice::from_ref(&range))?.remove(0);
    checksum.verify(&bytes)?;
    Ok(bytes)
}

fn parse_footer(end: &Bytes) -> Result<ParquetMetaData> {
    Ok(ParquetMetaDataReader::new().parse_and_finish(end)?)
}

fn derive_checksums(blob: &Blob, file: &StoredFile) -> Result<Arc<DerivedChecksums>> {
    /// Bounds the memory of whole files.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    if let Some(known) = FORMAT_1_CHECKSUMS.lock().get(&file.checksum) {
        return Ok(Arc::clone(known));
    }
    let _turn = ONE_AT_A_TIME.lock();
    let whole = read_end(blob, file, Checksum { bytes: file.bytes, xxh3: file.checksum })?;
    let footer = parse_footer(&whole)?;
    let mut chunks = ChunkChecksums::default();
    chunks.add(footer.row_groups(), 0, &whole)?;
    let footer_start = chunk_ranges(footer.row_groups()).map(|chunk| chunk.end).max().unwrap_or(0);
    let derived = Arc::new(DerivedChecksums { footer: Checksum::of(&whole[footer_start as usize..]), chunks });
    FORMAT_1_CHECKSUMS.lock().insert(file.checksum, Arc::clone(&derived));
    Ok(derived)
}

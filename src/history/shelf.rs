//! Where stored events are read from.

use anyhow::{Context, Result, ensure};
use arrow_array::RecordBatch;
use parquet::file::metadata::PageIndexPolicy;
use tokio::runtime::Handle;

use super::columns::name;
use super::{Blob, ParquetFile, StoredFile};
use crate::store::{Objects, digest};

/// Opens files of stored events, from threads that may block.
#[derive(Debug, Clone)]
pub struct Shelf {
    objects: Objects,
    runtime: Handle,
}

impl Shelf {
    pub fn new(objects: Objects, runtime: Handle) -> Self {
        Self { objects, runtime }
    }

    pub fn objects(&self) -> &Objects {
        &self.objects
    }

    pub fn is_remote(&self) -> bool {
        self.objects.local_path("").is_none()
    }

    /// Runs `read` on the opened file, and names the file in any error.
    pub fn with<T>(&self, file: &StoredFile, read: impl FnOnce(&ParquetFile) -> Result<T>) -> Result<T> {
        let remote = || {
            let (objects, runtime) = (self.objects.raw(), self.runtime.clone());
            Blob::Remote { objects, path: file.name.as_str().into(), length: file.bytes, runtime }
        };
        let is_coded =
            |column: &str| [name::TENANT, name::EVENT_TYPE].contains(&column) || column.starts_with(name::FIELD);
        let opened = || {
            let blob = self.objects.local_path(&file.name).map_or_else(remote, Blob::Local);
            read(&ParquetFile::open(blob, PageIndexPolicy::Skip, is_coded)?)
        };
        opened().with_context(|| format!("while reading the stored events in {}", file.name))
    }

    /// Most columns have no check of their own, and a folder, unlike a bucket, has none either.
    pub(super) fn verify(&self, file: &StoredFile) -> Result<()> {
        if let Some((path, checksum)) = self.objects.local_path(&file.name).zip(file.checksum) {
            let found = self.runtime.block_on(digest(&path)).with_context(|| format!("cannot read {}", file.name))?;
            ensure!(found == (file.bytes, checksum), "{} is damaged: its checksum does not match", file.name);
        }
        Ok(())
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
}

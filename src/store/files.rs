//! Moving checksummed files between the local disk and the store.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStoreExt, buffered::BufWriter};
use tokio::{
    io::{AsyncWriteExt, BufReader},
    task::spawn_blocking,
};
use xxhash_rust::xxh3::Xxh3;

use super::{EventFile, Objects, StateFile, metrics, objects::TRANSFERS, sealed::Damaged};

/// How many parts of one file move at once.
const PARTS: usize = 2;
/// Small enough to pass within the client's timeout, which is for a whole request.
const PART: u64 = 8 << 20;
const CHUNK: usize = 1 << 20;

/// A closed Parquet file. The lease removes it from the disk once it is committed.
#[derive(Debug, Clone)]
pub struct NewEventFile {
    pub local: PathBuf,
    /// Where it goes among the partition's events, such as `tenant=acme/date=2024-04-06`.
    pub folder: String,
    pub about: serde_json::Value,
}

/// Whether a state file never changes once written, so that checkpoints and folders can share it.
pub fn is_immutable(file: &str) -> bool {
    file.ends_with(".sst")
}

/// A file's length and checksum.
pub async fn digest(path: &Path) -> io::Result<(u64, u64)> {
    let path = path.to_owned();
    spawn_blocking(move || {
        let mut file = File::open(path)?;
        let mut hash = Xxh3::new();
        let mut length = 0;
        let mut chunk = vec![0; CHUNK / 16];
        loop {
            match file.read(&mut chunk)? {
                0 => return Ok((length, hash.digest())),
                read => {
                    hash.update(&chunk[..read]);
                    length += read as u64;
                }
            }
        }
    })
    .await?
}

impl Objects {
    /// Stores a closed Parquet file under `name`.
    pub async fn store_event_file(&self, file: &NewEventFile, name: String) -> Result<EventFile> {
        let unreadable = || format!("cannot read {}", file.local.display());
        let (bytes, checksum) = digest(&file.local).await.with_context(unreadable)?;
        self.upload(&file.local, &name, true).await?;
        metrics::UPLOADED_BYTES.inc_by(bytes);
        Ok(EventFile { name, bytes, checksum, about: file.about.clone() })
    }

    /// Stores a file durably. If it is `immutable` and the store is on the same disk, no byte is copied.
    pub async fn upload(&self, from: &Path, name: &str, immutable: bool) -> Result<()> {
        let uploaded = async {
            if let Some(to) = self.local_path(name) {
                let from = from.to_owned();
                let depth = name.split('/').count();
                return spawn_blocking(move || place_durably(&from, &to, immutable, depth)).await?;
            }
            let _turn = self.transfers.acquire().await.map_err(io::Error::other)?;
            let mut file = BufReader::with_capacity(CHUNK, tokio::fs::File::open(from).await?);
            let mut object =
                BufWriter::with_capacity(self.raw(), name.into(), PART as usize).with_max_concurrency(PARTS);
            match tokio::io::copy_buf(&mut file, &mut object).await {
                Ok(_) => object.shutdown().await,
                Err(error) => {
                    // Unfinished parts are billed until they are aborted.
                    object.abort().await.ok();
                    Err(error)
                }
            }
        };
        uploaded.await.with_context(|| format!("cannot upload {} to the store {self}", from.display()))
    }

    /// Makes `dir` hold exactly `files`, fetching only those that it lacks. Fails with [`Damaged`] if the store has
    /// no good copy of one.
    pub(super) async fn restore(&self, files: &[StateFile], dir: &Path) -> Result<()> {
        clear_but(files, dir).with_context(|| format!("cannot prepare {}", dir.display()))?;
        let fetches = stream::iter(files.iter().map(Ok));
        fetches.try_for_each_concurrent(TRANSFERS, |file| self.fetch(file, dir)).await
    }

    async fn fetch(&self, file: &StateFile, dir: &Path) -> Result<()> {
        let to = dir.join(&file.file);
        let expected = (file.bytes, file.checksum);
        if let Ok(found) = digest(&to).await {
            if found == expected {
                return Ok(());
            }
            // Unlinked, not overwritten: it may be a link to a file of the store.
            fs::remove_file(&to)?;
        }
        let failed = || format!("cannot fetch {} from the store {self} to {}", file.name, to.display());
        if !self.download(file, &to).await.with_context(failed)? {
            bail!(Damaged::new(&file.name, "it is missing or has the wrong length"));
        }
        metrics::RESTORED_BYTES.inc_by(file.bytes);
        if digest(&to).await.with_context(failed)? != expected {
            bail!(Damaged::new(&file.name, "its checksum does not match"));
        }
        Ok(())
    }

    /// `false` if the store has no such object of that length.
    async fn download(&self, file: &StateFile, to: &Path) -> Result<bool> {
        if let Some(from) = self.local_path(&file.name) {
            if !from.try_exists()? {
                return Ok(false);
            }
            let to = to.to_owned();
            let immutable = is_immutable(&file.file);
            spawn_blocking(move || place(&from, &to, immutable)).await??;
            return Ok(true);
        }
        let _turn = self.transfers.acquire().await?;
        let raw = &self.raw();
        let name = &file.name.as_str().into();
        match raw.head(name).await {
            Ok(object) if object.size == file.bytes => {}
            Ok(_) | Err(object_store::Error::NotFound { .. }) => return Ok(false),
            Err(error) => return Err(error.into()),
        }
        let starts = stream::iter((0..file.bytes).step_by(PART as usize));
        let mut parts = starts.map(|start| raw.get_range(name, start..file.bytes.min(start + PART))).buffered(PARTS);
        let mut copy = tokio::fs::File::from_std(File::create(to)?);
        while let Some(part) = parts.try_next().await? {
            copy.write_all(&part).await?;
        }
        copy.flush().await?;
        Ok(true)
    }
}

/// Empties `dir` of all but the immutable ones of `files`.
fn clear_but(files: &[StateFile], dir: &Path) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            fs::remove_dir_all(entry.path())?;
        } else if !files.iter().any(|file| entry.file_name() == *file.file && is_immutable(&file.file)) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

fn place(from: &Path, to: &Path, immutable: bool) -> io::Result<()> {
    if immutable && fs::hard_link(from, to).is_ok() { Ok(()) } else { fs::copy(from, to).map(drop) }
}

/// Syncs the file and the `depth` folders above it, any of which may be new.
fn place_durably(from: &Path, to: &Path, immutable: bool, depth: usize) -> io::Result<()> {
    if let Some(folder) = to.parent() {
        fs::create_dir_all(folder)?;
    }
    place(from, to, immutable)?;
    to.ancestors().take(depth + 1).try_for_each(|path| File::open(path)?.sync_all())
}

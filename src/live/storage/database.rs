//! The database, and the flushes that are on their way into it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use anyhow::{Context, Result, bail, ensure};
use crossbeam_channel::{Receiver, Sender};
use parking_lot::{Mutex, MutexGuard, RwLock};
use rocksdb::checkpoint::Checkpoint;
use rocksdb::{DB, DEFAULT_COLUMN_FAMILY_NAME, IngestExternalFileOptions, Options, ReadOptions, SstFileWriter};

use super::expiry::{CompactionRules, Expiry, SharedRules, ValueCompactors};
use super::key::Key;
use super::options::{BlockCache, options};
use super::writes::{WriteOp, Writes};
use crate::live::encoding;

/// The state's format. It is the tag of the number of the last flush.
const FORMAT: u8 = 2;
/// More than the flushes that can be waiting.
const SPARE_DISK_BYTES: u64 = 256 << 20;

#[derive(Debug, thiserror::Error)]
#[error("the state has format {0}, and this funneld reads up to format {FORMAT}: run the release that wrote it")]
pub struct NewerFormat(u8);

/// All that a partition wrote since its last flush.
#[derive(Debug)]
pub struct FlushBatch {
    pub number: u32,
    /// Apart from the rest, which readers search.
    pub logs: Writes,
    pub timers: Writes,
    pub rest: Writes,
    pub expiry: Expiry,
    pub compaction: Option<FullCompaction>,
}

/// A reason to rewrite every table once a flush is ingested.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FullCompaction {
    /// To free what has expired. It can wait for [`Storage::compact_if_due`].
    Expire,
    /// To rid the next checkpoint of erased users.
    Purge,
}

pub struct Storage {
    db: DB,
    options: Options,
    incoming: PathBuf,
    rules: SharedRules,
    waiting: Mutex<VecDeque<Arc<FlushBatch>>>,
    ingesting: Mutex<()>,
    ingested: AtomicU32,
    compaction_is_due: AtomicBool,
    /// Nothing is ever sent. The sender is dropped after `db`, which tells a receiver that the folder is free.
    is_open: (Sender<()>, Receiver<()>),
}

/// Held while flushes are ingested, and by a checkpoint to keep later ones out.
pub struct IngestLock<'a>(#[expect(dead_code)] MutexGuard<'a, ()>);

impl Storage {
    pub(crate) fn open(directory: &Path, cache: &BlockCache, compactors: ValueCompactors) -> Result<Self> {
        let rules = SharedRules(Arc::new(RwLock::new(CompactionRules::new(compactors))));
        let options = options(cache, &rules);
        let families = [(DEFAULT_COLUMN_FAMILY_NAME, options.clone())];
        let db = DB::open_cf_with_opts(&options, directory, families);
        let db = db.with_context(|| format!("cannot open the state in {}", directory.display()))?;
        let last_flush = db.get(Key::FLUSH.to_bytes())?.unwrap_or_default();
        if let Some(&format) = last_flush.first().filter(|&&format| format > FORMAT) {
            bail!(NewerFormat(format));
        }
        Ok(Self {
            db,
            options,
            incoming: directory.join("incoming.flush"),
            rules,
            waiting: Mutex::default(),
            ingesting: Mutex::default(),
            ingested: AtomicU32::new(flush_number(&last_flush)),
            compaction_is_due: AtomicBool::new(false),
            is_open: crossbeam_channel::bounded(0),
        })
    }

    /// Cuts compactions short, and returns once every thread has let go of the storage.
    pub(crate) fn close(self: Arc<Self>) {
        let closed = self.is_open.1.clone();
        self.db.cancel_all_background_work(false);
        drop(self);
        let _ = closed.recv();
    }

    /// The number of the last flush that [`Self::get`] can see.
    pub fn ingested(&self) -> u32 {
        self.ingested.load(Ordering::Acquire)
    }

    pub fn bytes_on_disk(&self) -> u64 {
        self.db.property_int_value("rocksdb.live-sst-files-size").ok().flatten().unwrap_or(0)
    }

    /// Whether the disk could take a second copy of the state.
    pub fn has_room(&self) -> bool {
        rustix::fs::statvfs(self.db.path())
            .is_ok_and(|disk| disk.f_bavail * disk.f_frsize > self.bytes_on_disk() + SPARE_DISK_BYTES)
    }

    /// Reads what has been ingested. A missing value is empty.
    pub(crate) fn get(&self, key: Key) -> Result<Vec<u8>> {
        Ok(self.db.get(key.to_bytes())?.unwrap_or_default())
    }

    /// Reads what has been ingested, and shows each value that exists.
    pub(crate) fn get_many(&self, keys: &[Key], mut found: impl FnMut(Key, &[u8])) -> Result<()> {
        let family = self.db.cf_handle(DEFAULT_COLUMN_FAMILY_NAME).expect("opened with it");
        let encoded: Vec<_> = keys.iter().map(|key| key.to_bytes()).collect();
        for (key, value) in keys.iter().zip(self.db.batched_multi_get_cf(family, &encoded, false)) {
            if let Some(value) = value? {
                found(*key, &value);
            }
        }
        Ok(())
    }

    /// Shows what has been ingested, in order, until `visit` breaks. Returns the number of the last flush in that.
    pub(crate) fn scan(&self, keys: &Range<Key>, mut visit: impl FnMut(Key, &[u8]) -> ControlFlow<()>) -> Result<u32> {
        let snapshot = self.db.snapshot();
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(keys.end.to_bytes());
        let mut cursor = snapshot.raw_iterator_opt(options);
        cursor.seek(keys.start.to_bytes());
        while cursor.item().is_some_and(|(key, value)| visit(Key::from_bytes(key), value).is_continue()) {
            cursor.next();
        }
        cursor.status()?;
        Ok(flush_number(&snapshot.get(Key::FLUSH.to_bytes())?.unwrap_or_default()))
    }

    /// Reads anything but logs, from every flush, whether or not it has been ingested.
    pub(crate) fn range(&self, keys: &Range<Key>) -> Result<BTreeMap<Key, Vec<u8>>> {
        // In this order: a flush that is ingested in between is in both, and its number tells.
        let waiting = self.waiting.lock().clone();
        let mut values = BTreeMap::new();
        let ingested = self.scan(keys, |key, value| {
            values.insert(key, value.to_vec());
            ControlFlow::Continue(())
        })?;
        for flush in waiting.iter().filter(|flush| flush.number > ingested) {
            flush.timers.overlay(keys, &mut values);
            flush.rest.overlay(keys, &mut values);
        }
        Ok(values)
    }

    pub(crate) fn enqueue(&self, mut flush: FlushBatch) {
        flush.rest.put(Key::FLUSH, |out| encoding::put_frame(out, FORMAT, flush.number, &[]));
        self.waiting.lock().push_back(Arc::new(flush));
    }

    pub fn lock(&self) -> IngestLock<'_> {
        IngestLock(self.ingesting.lock())
    }

    /// Ingests the waiting flushes up to number `last`. After a failure, such as a full disk, they still wait.
    pub fn ingest(&self, _: &IngestLock<'_>, last: u32) -> Result<()> {
        while let Some(flush) = { self.waiting.lock().front().filter(|flush| flush.number <= last).cloned() } {
            self.ingest_one(&flush).context("cannot write state to disk")?;
            self.rules.0.write().expiry = flush.expiry.clone();
            self.ingested.store(flush.number, Ordering::Release);
            match flush.compaction {
                None => {}
                Some(FullCompaction::Expire) => self.compaction_is_due.store(true, Ordering::Relaxed),
                Some(FullCompaction::Purge) => self.purge().context("cannot rid the state of erased users")?,
            }
            self.waiting.lock().pop_front();
        }
        Ok(())
    }

    /// Links the files of what has been ingested into a new folder.
    pub fn checkpoint(&self, _: &IngestLock<'_>, directory: &Path) -> Result<()> {
        Checkpoint::new(&self.db)?.create_checkpoint(directory).context("cannot write a checkpoint to disk")
    }

    /// Frees what has expired, if an ingested flush asked for that. It takes long, and holds nothing else up.
    pub fn compact_if_due(&self) -> Result<()> {
        if self.compaction_is_due.swap(false, Ordering::Relaxed) { self.compact() } else { Ok(()) }
    }

    fn purge(&self) -> Result<()> {
        self.rules.0.write().purge = true;
        let outcome = self.compact();
        self.rules.0.write().purge = false;
        outcome
    }

    fn compact(&self) -> Result<()> {
        // The binding drops a compaction's outcome.
        let failures = || self.db.property_int_value("rocksdb.background-errors");
        let before = failures()?;
        self.db.compact_range(None::<&[u8]>, None::<&[u8]>);
        ensure!(failures()? == before, "RocksDB could not rewrite its tables");
        Ok(())
    }

    fn ingest_one(&self, flush: &FlushBatch) -> Result<()> {
        // An ingest that reported failure may have succeeded, and appends must not be made twice.
        if flush_number(&self.get(Key::FLUSH)?) >= flush.number {
            return Ok(());
        }
        let mut rules = self.rules.0.read().clone();
        rules.expiry = flush.expiry.clone();
        let _ = std::fs::remove_file(&self.incoming);
        let mut table = SstFileWriter::create(&self.options);
        table.open(&self.incoming)?;
        let mut writes: Vec<_> = [&flush.timers, &flush.rest, &flush.logs].into_iter().flat_map(Writes::iter).collect();
        writes.sort_by_key(|(key, ..)| *key);
        let mut value = Vec::new();
        for of_key in writes.chunk_by(|a, b| a.0 == b.0) {
            // The last put or delete, and the appends after it.
            let base = of_key.iter().rposition(|(_, op, _)| *op != WriteOp::Append);
            value.clear();
            for (.., frames) in &of_key[base.unwrap_or(0)..] {
                value.extend_from_slice(frames);
            }
            let key = of_key[0].0.to_bytes();
            let shorter = rules.shorten(key[0], &value);
            match (base, shorter.as_ref().unwrap_or(&value)) {
                (None, value) => table.merge(key, value)?,
                (Some(_), value) if value.is_empty() => table.delete(key)?,
                (Some(_), value) => table.put(key, value)?,
            }
        }
        table.finish()?;
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(true);
        Ok(self.db.ingest_external_file_opts(&options, vec![&self.incoming])?)
    }
}

/// 0 before the first flush.
fn flush_number(stored: &[u8]) -> u32 {
    encoding::headers(stored).next().unwrap_or(0)
}

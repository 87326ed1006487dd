//! One partition's RocksDB. The only folder that names it.
//!
//! Nothing is written key by key. A partition collects writes in memory and hands them over as a [`Spill`], which
//! another thread sorts into one table file and ingests. So there is no WAL and no memtable, the database always holds
//! a state that the partition once had, and a checkpoint costs the partition no more than the handing over.

mod expiry;
mod key;
mod writes;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::{Mutex, MutexGuard};
use rocksdb::checkpoint::Checkpoint;
use rocksdb::{
    BlockBasedOptions, DB, DBCompactionStyle, DBCompressionType, DEFAULT_COLUMN_FAMILY_NAME, IngestExternalFileOptions,
    LogLevel, MergeOperands, Options, ReadOptions, SstFileWriter, UniversalCompactOptions,
};

use self::expiry::Current;
pub use self::expiry::Expiry;
pub use self::key::Key;
use self::writes::Op;
pub use self::writes::Writes;
use super::wire;

/// More than the spills that can be waiting.
const ROOM: u64 = 256 << 20;

#[derive(Debug, thiserror::Error)]
#[error("the state has format {0}, and this funneld reads format {ours}: run the release that wrote it", ours = wire::FORMAT)]
pub struct NewerFormat(u8);

/// One cache of blocks, indexes and filters for all of a process's partitions.
#[derive(Clone)]
pub struct BlockCache(rocksdb::Cache);

impl BlockCache {
    pub fn new(bytes: usize) -> Self {
        let mut options = rocksdb::LruCacheOptions::default();
        options.set_capacity(bytes);
        // Few shards, so that a large table's filter fits in one.
        options.set_num_shard_bits(2);
        Self(rocksdb::Cache::new_lru_cache_opts(&options))
    }
}

/// All that a partition wrote since its last spill.
#[derive(Debug)]
pub struct Spill {
    pub number: u32,
    /// Apart from the rest, which readers search.
    pub users: Writes,
    pub timers: Writes,
    pub rest: Writes,
    pub expiry: Arc<Expiry>,
    pub sweep: Sweep,
}

/// Whether to rewrite every table after a spill has landed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sweep {
    No,
    /// To free what has expired.
    InBackground,
    /// To rid the next checkpoint of erased users.
    BeforeCheckpoint,
}

pub struct Storage {
    db: DB,
    options: Options,
    incoming: PathBuf,
    expiry: Current,
    waiting: Mutex<VecDeque<Arc<Spill>>>,
    /// Held while spills land, and by a checkpoint to keep later ones out.
    gate: Mutex<()>,
    landed: AtomicU32,
}

/// Keeps spills from landing behind its holder's back.
pub struct Gate<'a>(#[expect(dead_code)] MutexGuard<'a, ()>);

impl Storage {
    pub fn open(directory: &Path, cache: &BlockCache) -> Result<Self> {
        let expiry = Current::new();
        let options = options(cache, &expiry);
        let families = [(DEFAULT_COLUMN_FAMILY_NAME, options.clone())];
        let db = DB::open_cf_with_opts(&options, directory, families);
        let db = db.with_context(|| format!("cannot open the state in {}", directory.display()))?;
        let landed = match db.get(Key::SPILL.to_bytes())?.as_deref() {
            None => 0,
            Some(value @ [wire::FORMAT, ..]) => wire::from_value::<u32>(value).sum(),
            Some(value) => bail!(NewerFormat(value.first().copied().unwrap_or(0))),
        };
        let (incoming, landed) = (directory.join("incoming.spill"), AtomicU32::new(landed));
        Ok(Self { db, options, incoming, expiry, waiting: Mutex::default(), gate: Mutex::default(), landed })
    }

    /// The number of the last spill that reads can see.
    pub fn landed(&self) -> u32 {
        self.landed.load(Ordering::Acquire)
    }

    pub fn bytes_on_disk(&self) -> u64 {
        self.db.property_int_value("rocksdb.live-sst-files-size").ok().flatten().unwrap_or(0)
    }

    /// Reads what has landed.
    pub fn get(&self, key: Key) -> Result<Option<Vec<u8>>> {
        Ok(self.db.get(key.to_bytes())?)
    }

    /// Reads what has landed, and shows each value that exists with the position of its key.
    pub fn get_many(&self, keys: &[[u8; 17]], mut found: impl FnMut(usize, &[u8])) -> Result<()> {
        let family = self.db.cf_handle(DEFAULT_COLUMN_FAMILY_NAME).expect("opened with it");
        for (at, value) in self.db.batched_multi_get_cf(family, keys, false).into_iter().enumerate() {
            value?.inspect(|value| found(at, value));
        }
        Ok(())
    }

    /// Reads anything but users, from every spill, whether or not it has landed.
    pub fn range(&self, keys: &Range<Key>) -> Result<BTreeMap<Key, Vec<u8>>> {
        // In this order: a spill that lands in between is in both, and its number tells.
        let waiting = self.waiting.lock().clone();
        let snapshot = self.db.snapshot();
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(keys.end.to_bytes());
        let mut cursor = snapshot.raw_iterator_opt(options);
        cursor.seek(keys.start.to_bytes());
        let mut values = BTreeMap::new();
        while let Some((key, value)) = cursor.item() {
            values.insert(Key::from_bytes(key), value.to_vec());
            cursor.next();
        }
        cursor.status()?;
        if !waiting.is_empty() {
            let landed: u32 = wire::from_value::<u32>(&snapshot.get(Key::SPILL.to_bytes())?.unwrap_or_default()).sum();
            for spill in waiting.iter().filter(|spill| spill.number > landed) {
                [&spill.timers, &spill.rest].iter().for_each(|writes| writes.overlay(keys, &mut values));
            }
        }
        Ok(values)
    }

    pub fn hand_over(&self, mut spill: Spill) {
        spill.rest.put(Key::SPILL, |out| wire::put_piece(out, spill.number, &[]));
        self.waiting.lock().push_back(Arc::new(spill));
    }

    pub fn gate(&self) -> Gate<'_> {
        Gate(self.gate.lock())
    }

    /// Lands the waiting spills up to number `last`. After a failure, such as a full disk, they still wait.
    pub fn land(self: &Arc<Self>, _gate: &Gate<'_>, last: u32) -> Result<()> {
        while let Some(spill) = { self.waiting.lock().front().filter(|spill| spill.number <= last).cloned() } {
            self.ingest(&spill).context("cannot write state to disk")?;
            *self.expiry.0.write() = spill.expiry.clone();
            self.landed.store(spill.number, Ordering::Release);
            let storage = self.clone();
            match spill.sweep {
                Sweep::No => {}
                Sweep::InBackground => drop(std::thread::spawn(move || storage.sweep())),
                Sweep::BeforeCheckpoint => self.sweep().context("cannot rid the state of erased users")?,
            }
            self.waiting.lock().pop_front();
        }
        Ok(())
    }

    /// Links the files of what has landed into a new folder.
    pub fn checkpoint(&self, _gate: &Gate<'_>, directory: &Path) -> Result<()> {
        Checkpoint::new(&self.db)?.create_checkpoint(directory).context("cannot write a checkpoint to disk")
    }

    /// Cuts compactions short, so that their threads let go of the storage.
    pub fn stop_compacting(&self) {
        self.db.cancel_all_background_work(false);
    }

    /// Whether the disk could take a second copy of the state.
    pub fn has_room(&self) -> bool {
        rustix::fs::statvfs(self.db.path())
            .is_ok_and(|disk| disk.f_bavail * disk.f_frsize > self.bytes_on_disk() + ROOM)
    }

    fn sweep(&self) -> Result<()> {
        // The binding drops a compaction's outcome.
        let failures = || self.db.property_int_value("rocksdb.background-errors");
        let before = failures()?;
        self.db.compact_range(None::<&[u8]>, None::<&[u8]>);
        ensure!(failures()? == before, "RocksDB could not rewrite its tables");
        Ok(())
    }

    fn ingest(&self, spill: &Spill) -> Result<()> {
        // An ingest that reported failure may have landed, and appends must not land twice.
        if wire::from_value::<u32>(&self.get(Key::SPILL)?.unwrap_or_default()).any(|landed| landed >= spill.number) {
            return Ok(());
        }
        let _ = std::fs::remove_file(&self.incoming);
        let mut table = SstFileWriter::create(&self.options);
        table.open(&self.incoming)?;
        let mut entries: Vec<_> =
            [&spill.timers, &spill.rest, &spill.users].into_iter().flat_map(Writes::iter).collect();
        entries.sort_by_key(|(key, ..)| *key);
        let mut value = Vec::new();
        for run in entries.chunk_by(|a, b| a.0 == b.0) {
            let base = run.iter().rposition(|(_, op, _)| *op != Op::Append);
            value.clear();
            run[base.unwrap_or(0)..].iter().for_each(|(.., piece)| value.extend_from_slice(piece));
            let key = run[0].0.to_bytes();
            let shorter = spill.expiry.shorten(key[0], &value);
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

fn options(cache: &BlockCache, expiry: &Current) -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&cache.0);
    table.set_cache_index_and_filter_blocks(true);
    table.set_bloom_filter(10.0, false);

    // Logs are appended to and rarely overwritten, so tiers waste little space, and rewrite far less than levels.
    let mut tiers = UniversalCompactOptions::default();
    tiers.set_min_merge_width(4);
    tiers.set_size_ratio(50);
    tiers.set_max_size_amplification_percent(1000);

    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_block_based_table_factory(&table);
    options.set_compaction_style(DBCompactionStyle::Universal);
    options.set_universal_compaction_options(&tiers);
    options.set_level_zero_file_num_compaction_trigger(12);
    options.set_level_zero_slowdown_writes_trigger(1000);
    options.set_level_zero_stop_writes_trigger(1000);
    // Most of a log is hashes, which do not compress.
    options.set_compression_type(DBCompressionType::None);
    options.set_compaction_filter_factory(expiry.clone());
    let expiry = expiry.clone();
    options.set_merge_operator_associative("funneld", move |key: &[u8], base: Option<&[u8]>, more: &MergeOperands| {
        Some(expiry.merge(key, base, more))
    });
    options.set_max_manifest_file_size(256 << 10);
    options.set_manifest_preallocation_size(0);
    options.set_max_file_opening_threads(1);
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(1);
    options.set_stats_dump_period_sec(0);
    options.set_stats_persist_period_sec(0);
    options
}

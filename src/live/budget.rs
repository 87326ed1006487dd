//! How a process's memory is divided.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::storage::BlockCache;

/// Larger flushes would only take longer to sort.
const MAX_FLUSH_BYTES: usize = 64 << 20;

/// Half goes to users' logs. A quarter goes to writes, those that collect and those on their way to disk. An eighth
/// goes to RocksDB's blocks, and an eighth to records that were fetched and not yet read.
pub struct Budget {
    total: usize,
    partitions: AtomicUsize,
    pub(super) blocks: BlockCache,
}

impl Budget {
    pub fn new(total: usize) -> Self {
        Self { total, partitions: AtomicUsize::new(0), blocks: BlockCache::new(total / 8) }
    }

    pub fn fetched_bytes(&self) -> usize {
        self.total / 8
    }

    /// For one partition's cached logs.
    pub(super) fn cache_share(&self) -> usize {
        self.share() / 2
    }

    /// What one partition collects before it flushes.
    pub(super) fn flush_share(&self) -> usize {
        (self.share() / 6).min(MAX_FLUSH_BYTES)
    }

    /// How many claims one partition remembers having sent. This comes out of the quarter for writes.
    pub(super) fn remembered_claims(&self) -> usize {
        self.share() / 32 / (2 * size_of::<(u64, i64)>())
    }

    pub(super) fn join(&self) {
        self.partitions.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn leave(&self) {
        self.partitions.fetch_sub(1, Ordering::Relaxed);
    }

    fn share(&self) -> usize {
        self.total / self.partitions.load(Ordering::Relaxed).max(1)
    }
}

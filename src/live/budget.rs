//! How a process's memory is divided.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::storage::BlockCache;

/// Larger spills would only take longer to sort.
const MAX_SPILL: usize = 64 << 20;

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

    /// What one partition collects before it spills.
    pub(super) fn spill_share(&self) -> usize {
        (self.share() / 6).min(MAX_SPILL)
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

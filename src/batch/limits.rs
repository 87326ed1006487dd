//! What one question may use, and how far it has got.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};

use anyhow::{Result, ensure};
use bytesize::ByteSize;

use crate::model::Invalid;

/// However little memory is given, an answer may take this much.
const MIN_ANSWER_BYTES: usize = 16 << 20;

#[derive(Debug, Clone)]
pub struct Limits {
    /// Bytes of rows that are held in memory; the rest are spilled. The answer may take as much again.
    pub memory: usize,
    pub spill_dir: PathBuf,
    pub threads: usize,
    /// Lets another thread follow the work, and stop it.
    pub progress: Arc<ScanProgress>,
}

impl Default for Limits {
    fn default() -> Self {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        Self { memory: 1 << 30, spill_dir: std::env::temp_dir(), threads, progress: Arc::default() }
    }
}

impl Limits {
    pub(super) fn answer_bytes(&self) -> usize {
        self.memory.max(MIN_ANSWER_BYTES)
    }
}

/// The memory of what cannot be spilled: labels, event types, paths and lists of users.
#[derive(Debug)]
pub struct AnswerBudget {
    limit: usize,
    used: AtomicUsize,
}

impl AnswerBudget {
    pub fn new(limits: &Limits) -> Self {
        Self { limit: limits.answer_bytes(), used: AtomicUsize::new(0) }
    }

    /// Past the limit, the refusal blames `field` and advises `remedy`.
    pub fn take(&self, bytes: usize, field: &str, remedy: &str) -> Result<(), Invalid> {
        if self.used.fetch_add(bytes, Relaxed) + bytes <= self.limit {
            return Ok(());
        }
        let limit = ByteSize(self.limit as u64);
        Err(Invalid::new(
            field,
            format!("the answer is over the limit of {limit} (batch.memory or --memory); {remedy}"),
        ))
    }
}

#[derive(Debug, Default)]
pub struct ScanProgress {
    thousandths: AtomicU32,
    cancelled: AtomicBool,
}

impl ScanProgress {
    /// The share of the work that reading takes, as a rule.
    pub(super) const READING: f64 = 0.8;

    /// From 0 to 1.
    pub fn share_done(&self) -> f64 {
        f64::from(self.thousandths.load(Relaxed)) / 1000.0
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }

    pub(super) fn advance_to(&self, share: f64) {
        self.thousandths.fetch_max((share * 1000.0) as u32, Relaxed);
    }

    pub(super) fn check(&self) -> Result<()> {
        ensure!(!self.is_cancelled(), "the job was cancelled");
        Ok(())
    }
}

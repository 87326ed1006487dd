//! What a manifest says of a file of stored events, so that most need not be opened.

use std::ops::Range;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::checksums::Checksum;
use super::columns::StoredEvent;
use crate::model::Millis;
use crate::store::EventFile;

/// The folder of the files that checkpoints write, in the order of the log.
pub const RECENT: &str = "recent";
/// The folder of sorted files whose tenants and dates are too small to have their own.
pub const MIXED: &str = "mixed";

/// Every manifest repeats the list of a file's tenants, so a larger one is left out.
const MAX_TENANTS: usize = 16;
const MAX_TENANT_BYTES: usize = 128;
/// What a row takes in memory beside its body.
const ROW_OVERHEAD: usize = 128;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileStats {
    pub folder: String,
    pub rows: u64,
    /// The memory that the rows take once read.
    #[serde(rename = "weight")]
    pub uncompressed_bytes: u64,
    pub oldest: Millis,
    pub newest: Millis,
    pub first_offset: i64,
    /// `None` if there are many.
    pub tenants: Option<Vec<String>>,
    pub has_links: bool,
    /// The last erasure that the partition had applied when it read these events. None up to it covers them.
    #[serde(default)]
    pub stamp: u64,
    /// Compaction has removed all that the erasures up to this one cover.
    pub erased_through: u64,
    /// When the file was last searched for erased events, unless that was only in passing.
    pub purged_at: Option<Millis>,
    /// Of the end of the file, after its last column chunk. Format 1 has none.
    pub footer: Option<Checksum>,
    pub written_at: Millis,
}

impl FileStats {
    pub(super) fn new(folder: String, stamp: u64) -> Self {
        Self {
            folder,
            rows: 0,
            uncompressed_bytes: 0,
            oldest: Millis::MAX,
            newest: Millis::MIN,
            first_offset: i64::MAX,
            tenants: Some(Vec::new()),
            has_links: false,
            stamp,
            erased_through: 0,
            purged_at: None,
            footer: None,
            written_at: crate::now(),
        }
    }

    #[inline]
    pub(super) fn add(&mut self, event: &StoredEvent<'_>) {
        self.rows += 1;
        self.uncompressed_bytes += (event.body.len() + ROW_OVERHEAD) as u64;
        self.oldest = self.oldest.min(event.time);
        self.newest = self.newest.max(event.time);
        self.first_offset = self.first_offset.min(event.position.offset);
        self.has_links |= !event.links.is_empty();
        if !self.may_have_tenant(event.tenant) {
            match &mut self.tenants {
                Some(tenants) if tenants.len() < MAX_TENANTS && event.tenant.len() <= MAX_TENANT_BYTES => {
                    tenants.push(event.tenant.to_owned());
                }
                _ => self.tenants = None,
            }
        }
    }

    #[inline]
    pub fn may_have_tenant(&self, tenant: &str) -> bool {
        self.tenants.as_ref().is_none_or(|tenants| tenants.iter().any(|known| known == tenant))
    }

    pub fn overlaps(&self, times: &Range<Millis>) -> bool {
        self.oldest < times.end && times.start <= self.newest
    }

    pub(super) fn to_json(&self) -> serde_json::Value {
        serde_json::to_value(self).expect("plain data serializes")
    }
}

/// A file in the store.
#[derive(Debug, Clone, PartialEq)]
pub struct StoredFile {
    pub name: String,
    pub bytes: u64,
    /// Of the whole file.
    pub checksum: u64,
    /// `None` for imported events.
    pub partition: Option<u32>,
    pub stats: FileStats,
}

impl StoredFile {
    pub fn all(listed: &[EventFile], partition: Option<u32>) -> Result<Vec<Self>> {
        let read = |file: &EventFile| {
            let stats =
                FileStats::deserialize(&file.about).with_context(|| format!("{} is listed wrongly", file.name))?;
            Ok(Self { name: file.name.clone(), bytes: file.bytes, checksum: file.checksum, partition, stats })
        };
        listed.iter().map(read).collect()
    }
}

//! What a manifest says of a file of stored events, so that most need not be opened.

use std::ops::Range;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::columns::StoredEvent;
use crate::model::Millis;
use crate::store::EventFile;

/// The folder of the files that checkpoints write, in the order of the log.
pub const RECENT: &str = "recent";
/// The folder of sorted files whose tenants and dates are too small to have their own.
pub const MIXED: &str = "mixed";

const MAX_TENANTS: usize = 16;
/// What a row takes in memory beside its body.
const ROW_OVERHEAD: usize = 128;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct About {
    pub folder: String,
    pub rows: u64,
    /// The memory that the rows take once read.
    pub weight: u64,
    pub oldest: Millis,
    pub newest: Millis,
    pub first_offset: i64,
    /// `None` if there are many.
    pub tenants: Option<Vec<String>>,
    pub has_links: bool,
    /// The file holds nothing that the erasures up to this one cover.
    pub erased_through: u64,
    pub written_at: Millis,
}

impl About {
    pub(super) fn new(folder: String, erased_through: u64) -> Self {
        Self {
            folder,
            rows: 0,
            weight: 0,
            oldest: Millis::MAX,
            newest: Millis::MIN,
            first_offset: i64::MAX,
            tenants: Some(Vec::new()),
            has_links: false,
            erased_through,
            written_at: crate::now(),
        }
    }

    #[inline]
    pub(super) fn add(&mut self, event: &StoredEvent<'_>) {
        self.rows += 1;
        self.weight += (event.body.len() + ROW_OVERHEAD) as u64;
        (self.oldest, self.newest) = (self.oldest.min(event.time), self.newest.max(event.time));
        self.first_offset = self.first_offset.min(event.offset);
        self.has_links |= !event.links.is_empty();
        if !self.may_have_tenant(event.tenant) {
            self.tenants.take_if(|tenants| tenants.len() == MAX_TENANTS);
            self.tenants.iter_mut().for_each(|tenants| tenants.push(event.tenant.to_owned()));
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
    /// `None` for a file that is not yet in the store.
    pub checksum: Option<u64>,
    /// `None` for imported events.
    pub partition: Option<u32>,
    pub about: About,
}

impl StoredFile {
    pub fn all(listed: &[EventFile], partition: Option<u32>) -> Result<Vec<Self>> {
        let read = |file: &EventFile| {
            let about = About::deserialize(&file.about).with_context(|| format!("{} is listed wrongly", file.name))?;
            Ok(Self { name: file.name.clone(), bytes: file.bytes, checksum: Some(file.checksum), partition, about })
        };
        listed.iter().map(read).collect()
    }
}

//! The files in a zip archive.

use std::{
    fs::File,
    io::{self, Seek},
    sync::Arc,
};

use anyhow::Result;
use parking_lot::Mutex;
use zip::ZipArchive;

use super::expansion::{self, Bounded};

#[derive(Debug, Clone)]
pub struct ZipMember {
    archive: Arc<Mutex<ZipArchive<File>>>,
    index: usize,
    /// Its path within the archive.
    pub name: String,
    pub size: u64,
    /// Its share of what the whole archive may expand to. This also bounds a member that is itself compressed.
    pub allowance: u64,
}

impl ZipMember {
    pub fn all(archive: ZipArchive<File>, archive_bytes: u64) -> Result<Vec<Self>> {
        let mut entries = Vec::new();
        for index in 0..archive.len() {
            let entry = archive.by_index_data(index)?;
            if entry.is_file() {
                entries.push((index, entry.name()?.into_owned(), entry.size(), entry.compressed_size()));
            }
        }
        let all_compressed: f64 = entries.iter().map(|&(.., compressed)| compressed as f64).sum();
        let allowance_per_byte = expansion::allowance(archive_bytes) as f64 / all_compressed.max(1.0);
        let archive = Arc::new(Mutex::new(archive));
        let member = |(index, name, size, compressed): (usize, String, u64, u64)| {
            let allowance = (allowance_per_byte * compressed as f64) as u64;
            Self { archive: Arc::clone(&archive), index, name, size: size.min(allowance), allowance }
        };
        Ok(entries.into_iter().map(member).collect())
    }

    /// Copies the member to a nameless temporary file, and verifies its checksum on the way.
    pub fn extract(&self) -> io::Result<File> {
        let mut copy = tempfile::tempfile()?;
        let mut archive = self.archive.lock();
        let member = archive.by_index(self.index)?;
        expansion::check(member.size(), self.allowance)?;
        io::copy(&mut Bounded::new(member, || self.allowance), &mut copy)?;
        copy.rewind()?;
        Ok(copy)
    }
}

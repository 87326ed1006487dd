//! Writes that wait in memory for the next spill.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Key;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Op {
    Put,
    Append,
    Delete,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Entry {
    pub key: Key,
    pub op: Op,
    value: (usize, u32),
}

/// In the order made.
#[derive(Debug, Default)]
pub struct Writes {
    pub(super) entries: Vec<Entry>,
    values: Vec<u8>,
}

impl Writes {
    #[inline]
    pub fn put(&mut self, key: Key, write: impl FnOnce(&mut Vec<u8>)) {
        self.push(key, Op::Put, write);
    }

    #[inline]
    pub fn append(&mut self, key: Key, write: impl FnOnce(&mut Vec<u8>)) {
        self.push(key, Op::Append, write);
    }

    pub fn delete(&mut self, key: Key) {
        self.push(key, Op::Delete, |_| {});
    }

    pub fn bytes(&self) -> usize {
        self.entries.len() * size_of::<Entry>() + self.values.len()
    }

    /// Applies the writes within `keys` to values read from below.
    pub fn overlay(&self, keys: &Range<Key>, values: &mut BTreeMap<Key, Vec<u8>>) {
        for entry in self.entries.iter().filter(|entry| keys.contains(&entry.key)) {
            match entry.op {
                Op::Put => drop(values.insert(entry.key, self.value(entry).to_vec())),
                Op::Append => values.entry(entry.key).or_default().extend_from_slice(self.value(entry)),
                Op::Delete => drop(values.remove(&entry.key)),
            }
        }
    }

    #[inline]
    pub(super) fn value(&self, entry: &Entry) -> &[u8] {
        &self.values[entry.value.0..][..entry.value.1 as usize]
    }

    #[inline]
    fn push(&mut self, key: Key, op: Op, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.values.len();
        write(&mut self.values);
        self.entries.push(Entry { key, op, value: (start, (self.values.len() - start) as u32) });
    }
}

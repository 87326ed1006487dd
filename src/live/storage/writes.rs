//! Writes that wait in memory for the next flush.

use std::collections::BTreeMap;
use std::ops::Range;

use super::key::Key;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum WriteOp {
    Put,
    Append,
    Delete,
}

#[derive(Debug, Clone, Copy)]
struct PendingWrite {
    key: Key,
    op: WriteOp,
    value: (usize, u32),
}

/// In the order made.
#[derive(Debug, Default)]
pub struct Writes {
    entries: Vec<PendingWrite>,
    values: Vec<u8>,
}

impl Writes {
    #[inline]
    pub fn put(&mut self, key: Key, write: impl FnOnce(&mut Vec<u8>)) {
        self.push(key, WriteOp::Put, write);
    }

    #[inline]
    pub fn append(&mut self, key: Key, write: impl FnOnce(&mut Vec<u8>)) {
        self.push(key, WriteOp::Append, write);
    }

    pub fn delete(&mut self, key: Key) {
        self.push(key, WriteOp::Delete, |_| {});
    }

    pub fn bytes(&self) -> usize {
        self.entries.len() * size_of::<PendingWrite>() + self.values.len()
    }

    /// Applies the writes within `keys` to values read from below.
    pub fn overlay(&self, keys: &Range<Key>, values: &mut BTreeMap<Key, Vec<u8>>) {
        for (key, op, value) in self.iter().filter(|(key, ..)| keys.contains(key)) {
            match op {
                WriteOp::Put => drop(values.insert(key, value.to_vec())),
                WriteOp::Append => values.entry(key).or_default().extend_from_slice(value),
                WriteOp::Delete => drop(values.remove(&key)),
            }
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Key, WriteOp, &[u8])> {
        self.entries.iter().map(|&PendingWrite { key, op, value: (start, length) }| {
            (key, op, &self.values[start..][..length as usize])
        })
    }

    #[inline]
    fn push(&mut self, key: Key, op: WriteOp, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.values.len();
        write(&mut self.values);
        self.entries.push(PendingWrite { key, op, value: (start, (self.values.len() - start) as u32) });
    }
}

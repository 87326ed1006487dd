//! Keys: a kind and two numbers, big-endian, so that bytes sort as the numbers do.

use crate::model::{Day, Millis, UserKey};

pub(super) const CELL: u8 = b'c';
pub(super) const SINGLE: u8 = b'm';
pub(super) const TIMER: u8 = b'o';
pub(super) const TOTALS: u8 = b't';
pub(super) const LOG: u8 = b'u';

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub(super) u8, u64, u64);

impl Key {
    pub(super) const FLUSH: Self = Self(SINGLE, 0, 0);
    pub const PROGRESS: Self = Self(SINGLE, 0, 1);
    pub const ACTIVATIONS: Self = Self(SINGLE, 0, 2);
    pub const DICTIONARY: Self = Self(SINGLE, 0, 3);
    pub const FACTS: Self = Self(SINGLE, 0, 4);

    #[inline]
    pub fn log(subject: UserKey) -> Self {
        Self(LOG, subject.0, subject.1)
    }

    /// The subject of a log.
    pub fn subject(self) -> UserKey {
        UserKey(self.1, self.2)
    }

    pub fn cell(activation: u32, day: Day) -> Self {
        Self(CELL, activation.into(), unsigned(day.0.into()))
    }

    pub fn totals(activation: u32, day: Day) -> Self {
        Self(TOTALS, activation.into(), unsigned(day.0.into()))
    }

    pub fn timer(deadline: Millis, attempt: u64) -> Self {
        Self(TIMER, unsigned(deadline), attempt)
    }

    /// The activation and day of a cell or its totals.
    pub fn cell_id(self) -> (u32, Day) {
        (self.1 as u32, Day(signed(self.2) as i32))
    }

    pub fn deadline(self) -> Millis {
        signed(self.1)
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; 17] {
        let mut bytes = [self.0; 17];
        bytes[1..].copy_from_slice(&(u128::from(self.1) << 64 | u128::from(self.2)).to_be_bytes());
        bytes
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Self {
        let numbers = u128::from_be_bytes(bytes[1..].try_into().expect("every key has 17 bytes"));
        Self(bytes[0], (numbers >> 64) as u64, numbers as u64)
    }
}

fn unsigned(number: i64) -> u64 {
    number as u64 ^ 1 << 63
}

fn signed(number: u64) -> i64 {
    (number ^ 1 << 63) as i64
}

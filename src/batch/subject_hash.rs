//! What a scan knows a user by.

use crate::history::user_hash;
use crate::model::identity::Id;

/// A 96-bit hash of an id: enough to tell apart the users of one tenant, and it keeps a row at 32 bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(Rust, packed(4))]
pub struct SubjectHash(u64, u32);

impl SubjectHash {
    pub const SLICE_BITS: u32 = 8;

    #[inline]
    pub fn of(id: Id<'_>) -> Self {
        Self::hashed(user_hash(id.text), id.anonymous)
    }

    /// An anonymous id differs from the user id of the same text in its last bit, so sorted files stay in key order.
    #[inline]
    pub fn hashed((high, low): (u64, u32), anonymous: bool) -> Self {
        Self(high, low ^ u32::from(anonymous))
    }

    #[inline]
    pub fn slice(self) -> usize {
        (self.0 >> (64 - Self::SLICE_BITS)) as usize
    }

    /// Where the user stands among all users, from 0 to 1. Slices follow this order.
    pub fn rank(self) -> f64 {
        (self.0 >> 11) as f64 / (1u64 << 53) as f64
    }

    /// The `bits` that follow the slice's.
    #[inline]
    pub fn bucket(self, bits: u32) -> usize {
        (self.0 << Self::SLICE_BITS >> (64 - bits)) as usize
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; 12] {
        let mut bytes = [0; 12];
        bytes[..8].copy_from_slice(&{ self.0 }.to_le_bytes());
        bytes[8..].copy_from_slice(&{ self.1 }.to_le_bytes());
        bytes
    }

    #[inline]
    pub fn from_bytes(bytes: &[u8; 12]) -> Self {
        Self(u64::from_le_bytes(part(bytes, 0)), u32::from_le_bytes(part(bytes, 8)))
    }
}

/// The `N` bytes at `at`.
#[inline]
pub fn part<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    *bytes[at..].first_chunk().expect("records have a fixed layout")
}

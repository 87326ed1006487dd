//! Names of tenants, funnels and users.

use std::fmt;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::Invalid;

pub const DEFAULT_TENANT: &str = "default";

/// Tenant and funnel ids go into Redis keys and URLs, so their alphabet holds no separator.
pub fn check_id(field: &str, id: &str) -> Result<(), Invalid> {
    let plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte));
    if plain && (1..=128).contains(&id.len()) {
        return Ok(());
    }
    Err(Invalid::new(field, "must be 1 to 128 characters of A-Z, a-z, 0-9, `_`, `.` and `-`"))
}

/// A funnel's name across all its versions.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FunnelKey {
    pub tenant: String,
    pub funnel: String,
}

impl fmt::Display for FunnelKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.tenant, self.funnel)
    }
}

/// One user or anonymous visitor of one tenant: a 128-bit hash, wide enough that two users never share one by chance.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct UserKey(pub u64, pub u64);

impl UserKey {
    /// The key of a user id.
    #[inline]
    pub fn new(tenant: &str, user: &str) -> Self {
        let hash = xxh3_128_with_seed(user.as_bytes(), xxh3_64(tenant.as_bytes()));
        Self((hash >> 64) as u64, hash as u64)
    }

    /// The key of the anonymous id with this user id's text, and the other way round.
    ///
    /// Format 1 had one key for both, and kept only that of an erased id, so each must follow from the other.
    #[inline]
    pub fn namesake(self) -> Self {
        Self(self.0 ^ 0x9e37_79b9_7f4a_7c15, self.1 ^ 0xc2b2_ae3d_27d4_eb4f)
    }
}

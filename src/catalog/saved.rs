//! One funnel of the catalog, loaded or not.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use utoipa::ToSchema;
use xxhash_rust::xxh3::xxh3_64;

use super::stored::{StoredFunnel, StoredOrigin};
use crate::model::{DEFAULT_TENANT, Funnel, FunnelKey, Invalid, deserialize_json};

/// Who manages a funnel.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Api,
    /// Loaded with `--funnels`, and so read-only in the API.
    File,
}

/// A definition as it was saved, which every funnel has whether or not it can be loaded.
#[derive(Debug, Clone)]
pub struct SavedText {
    pub origin: Origin,
    pub json: Arc<RawValue>,
}

/// A funnel that is counted.
#[derive(Debug, Clone)]
pub struct Saved {
    pub funnel: Arc<Funnel>,
    pub text: SavedText,
    /// The revision at which the funnel last began to be counted in its present form. Renaming it keeps this.
    /// It is 0 for a funnel that has not changed since format 1.
    pub activated_at: u64,
}

/// A stored funnel that cannot be loaded, as when it is past a limit that an earlier version did not have.
/// Nothing counts it, and it stays in the store until it is replaced or deleted.
#[derive(Debug, Clone)]
pub struct SetAside {
    pub key: FunnelKey,
    pub text: SavedText,
    pub problem: Invalid,
}

impl SavedText {
    /// Changes with every edit, also one that keeps the funnel's version.
    pub fn etag(&self) -> String {
        format!("\"{:016x}\"", xxh3_64(self.json.get().as_bytes()))
    }

    pub(super) fn to_stored(&self, activated_at: u64) -> StoredFunnel {
        let origin = match self.origin {
            Origin::Api => StoredOrigin::Api,
            Origin::File => StoredOrigin::File,
        };
        StoredFunnel { origin, activated_at, definition: Arc::clone(&self.json) }
    }

    pub(super) fn compile(&self) -> Result<Funnel, Invalid> {
        Funnel::new(deserialize_json(&mut serde_json::Deserializer::from_str(self.json.get()))?)
    }

    /// The ids in the text, however faulty the rest is. With no readable id, its hash is the funnel's.
    pub(super) fn key(&self) -> FunnelKey {
        #[derive(Default, Deserialize)]
        struct Ids {
            tenant_id: Option<String>,
            funnel_id: Option<String>,
        }
        let ids: Ids = serde_json::from_str(self.json.get()).unwrap_or_default();
        FunnelKey {
            tenant: ids.tenant_id.unwrap_or_else(|| DEFAULT_TENANT.to_owned()),
            funnel: ids.funnel_id.unwrap_or_else(|| self.etag().replace('"', "")),
        }
    }
}

impl Saved {
    pub(super) fn new(funnel: Funnel, origin: Origin) -> Self {
        let json = to_raw_value(&funnel.definition).expect("a definition is plain JSON").into();
        Self { funnel: Arc::new(funnel), text: SavedText { origin, json }, activated_at: 0 }
    }
}

impl std::fmt::Display for SetAside {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { key, problem, .. } = self;
        write!(f, "The funnel {key} is set aside, and nothing counts it ({problem}). Replace or delete it.")
    }
}

impl From<StoredFunnel> for SavedText {
    fn from(stored: StoredFunnel) -> Self {
        let origin = match stored.origin {
            StoredOrigin::Api => Origin::Api,
            StoredOrigin::File => Origin::File,
        };
        Self { origin, json: stored.definition }
    }
}

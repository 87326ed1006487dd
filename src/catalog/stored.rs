//! The `definitions` and `seen` documents as the store holds them; see `state-schema/store.md`.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::value::RawValue;

/// The `definitions` document. Version 2 added `activated_at`.
pub(super) type DefinitionsDocument = Vec<StoredFunnel>;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct StoredFunnel {
    pub origin: StoredOrigin,
    #[serde(default)]
    pub activated_at: u64,
    /// Left as text, so that a definition which cannot be loaded is written back unchanged.
    pub definition: Arc<RawValue>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum StoredOrigin {
    Api,
    File,
}

impl StoredFunnel {
    /// Whether the two were saved alike, whenever that was.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.origin == other.origin && self.definition.get() == other.definition.get()
    }
}

const SEEN_VERSION: u32 = 2;

/// The `seen` document. It is read from any version, and written in the newest.
#[derive(Debug, Serialize)]
pub(super) struct SeenDocument {
    version: u32,
    pub tenants: BTreeMap<String, StoredTenant>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct StoredTenant {
    pub erased_in: u64,
    /// Each with its witnesses and its fields.
    pub event_types: Vec<(String, Vec<u32>, Vec<String>)>,
    /// Each with its witnesses and its values.
    pub fields: Vec<(String, Vec<u32>, Vec<StoredValue>)>,
    pub unlisted: Vec<u32>,
    pub partial: bool,
}

/// A value and its witnesses.
pub(super) type StoredValue = (String, Vec<u32>);

/// A tenant in version 1, which knew no witnesses.
#[derive(Deserialize)]
struct TenantV1 {
    event_types: BTreeMap<String, Vec<String>>,
    fields: BTreeMap<String, Vec<String>>,
}

impl SeenDocument {
    pub(super) fn new(tenants: BTreeMap<String, StoredTenant>) -> Self {
        Self { version: SEEN_VERSION, tenants }
    }

    fn read(parts: &BTreeMap<String, Box<RawValue>>) -> serde_json::Result<Self> {
        // Version 1 is a bare map by tenant. A tenant there may be called "version", but is never a number.
        let tenants = match parts.get("version").and_then(|version| version.get().parse().ok()) {
            None => {
                let read = |json: &RawValue| serde_json::from_str::<TenantV1>(json.get()).map(StoredTenant::from);
                parts.iter().map(|(tenant, json)| Ok((tenant.clone(), read(json)?))).collect()
            }
            Some(SEEN_VERSION) => serde_json::from_str(parts.get("tenants").map_or("", |json| json.get())),
            Some(version) => Err(Error::custom(format!("it has version {version}: run the funneld that wrote it"))),
        };
        tenants.map(Self::new)
    }
}

impl<'de> Deserialize<'de> for SeenDocument {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::read(&BTreeMap::deserialize(deserializer)?).map_err(Error::custom)
    }
}

impl From<TenantV1> for StoredTenant {
    fn from(old: TenantV1) -> Self {
        let unwitnessed = |values: Vec<String>| values.into_iter().map(|value| (value, Vec::new())).collect();
        Self {
            event_types: old.event_types.into_iter().map(|(name, fields)| (name, Vec::new(), fields)).collect(),
            fields: old.fields.into_iter().map(|(path, values)| (path, Vec::new(), unwitnessed(values))).collect(),
            ..Self::default()
        }
    }
}

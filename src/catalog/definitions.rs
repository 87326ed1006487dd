//! The set of funnels at one moment, and its stored form. Pure.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use xxhash_rust::xxh3::xxh3_64;

use crate::model::{Definition, Funnel, FunnelKey, Invalid};

pub const MAX_FUNNELS_PER_TENANT: usize = 5000;

/// Who manages a funnel.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Api,
    /// Loaded with `--funnels`, and so read-only in the API.
    File,
}

#[derive(Debug, Clone)]
pub struct Saved {
    pub funnel: Arc<Funnel>,
    pub origin: Origin,
}

impl Saved {
    /// Changes with every edit, also one that keeps the funnel's version.
    pub fn etag(&self) -> String {
        let written = serde_json::to_vec(&self.funnel.definition).expect("a definition is plain JSON");
        format!("\"{:016x}\"", xxh3_64(&written))
    }
}

/// One element of the stored document.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Stored {
    origin: Origin,
    definition: Definition,
}

/// Every tenant's funnels. A funnel that an edit left alone keeps its `Arc`.
#[derive(Debug, Clone, Default)]
pub struct Definitions {
    revision: u64,
    funnels: BTreeMap<FunnelKey, Saved>,
}

impl Definitions {
    /// The number of the stored document. It rises with each edit, and is the same on every pod.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Funnel>> {
        self.funnels.values().map(|saved| &saved.funnel)
    }

    pub fn get(&self, key: &FunnelKey) -> Option<&Arc<Funnel>> {
        self.saved(key).map(|saved| &saved.funnel)
    }

    pub fn saved(&self, key: &FunnelKey) -> Option<&Saved> {
        self.funnels.get(key)
    }

    /// One tenant's funnels, by id.
    pub fn of<'a>(&'a self, tenant: &'a str) -> impl Iterator<Item = &'a Saved> {
        let first = FunnelKey { tenant: tenant.to_owned(), funnel: String::new() };
        self.funnels.range(first..).take_while(move |(key, _)| key.tenant == tenant).map(|(_, saved)| saved)
    }

    pub(super) fn insert(&mut self, funnel: Arc<Funnel>, origin: Origin) -> Option<Saved> {
        self.funnels.insert(funnel.key.clone(), Saved { funnel, origin })
    }

    pub(super) fn remove(&mut self, key: &FunnelKey) {
        self.funnels.remove(key);
    }

    /// Makes these the only funnels that come from files. A file takes over a funnel that the API made.
    pub(super) fn replace_files(&mut self, funnels: &[Arc<Funnel>]) {
        self.funnels.retain(|_, saved| saved.origin != Origin::File);
        funnels.iter().for_each(|funnel| _ = self.insert(funnel.clone(), Origin::File));
    }

    pub(super) fn check_limit(&self) -> Result<(), Invalid> {
        let keys: Vec<_> = self.funnels.keys().collect();
        match keys.chunk_by(|a, b| a.tenant == b.tenant).find(|keys| keys.len() > MAX_FUNNELS_PER_TENANT) {
            Some(keys) => Err(Invalid::new(
                format!("tenant {:?}", keys[0].tenant),
                format!("{} funnels are over the limit of {MAX_FUNNELS_PER_TENANT}", keys.len()),
            )),
            None => Ok(()),
        }
    }

    pub(super) fn to_stored(&self) -> Vec<Stored> {
        let stored = |saved: &Saved| Stored { origin: saved.origin, definition: saved.funnel.definition.clone() };
        self.funnels.values().map(stored).collect()
    }

    /// Reads a stored document, compiling only the funnels that differ from these.
    pub(super) fn followed_by(&self, revision: u64, stored: &[Stored]) -> anyhow::Result<Self> {
        let mut next = Self { revision, ..Self::default() };
        for Stored { origin, definition } in stored {
            let key = definition_key(definition);
            let funnel = match self.get(&key).filter(|known| known.definition == *definition) {
                Some(known) => known.clone(),
                None => Arc::new(Funnel::new(definition.clone()).with_context(|| format!("stored funnel {key}"))?),
            };
            next.insert(funnel, *origin);
        }
        Ok(next)
    }
}

fn definition_key(definition: &Definition) -> FunnelKey {
    let tenant = definition.tenant_id.as_deref().unwrap_or(crate::model::DEFAULT_TENANT);
    FunnelKey { tenant: tenant.to_owned(), funnel: definition.funnel_id.clone() }
}

//! Where the events of format 1 end in a store.
//!
//! Under some presets, format 1 compared copies by another time, and that went into the fingerprints which it stored.
//! A later copy of such an event, redelivered or imported, must get the same fingerprint. So events up to the clock at
//! which the store was upgraded keep the old rule.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::imports::Imports;
use crate::model::Millis;
use crate::store::{Generation, Objects, Store};

/// Written once, before this version stores its first event.
#[derive(Serialize, Deserialize)]
struct UpgradeClocks {
    /// The stream's clock holds only until the store is started over.
    generation: Option<Generation>,
    stream: Option<Millis>,
    imports: Option<Millis>,
}

/// For [`crate::decode::Settings::format_1_clock`]. `None` for a store that format 1 put no event into.
pub async fn format_1_clock(objects: &Objects) -> Result<Option<Millis>> {
    let store = Store::find(objects.clone()).await?;
    let generation = store.as_ref().map(Store::generation);
    let documents = objects.documents("format-1-clock");
    if documents.get::<UpgradeClocks>(1).await?.is_none() {
        let mut stream = None;
        if let Some(store) = &store {
            for partition in 0..store.partitions() {
                let progress = store.latest(partition).await?.and_then(|manifest| manifest.progress);
                stream = stream.max(progress.and_then(|progress| progress.clock));
            }
        }
        let imports = Arc::new(Imports::default()).caught_up(objects).await?.all.clock;
        documents.create(1, &UpgradeClocks { generation, stream, imports }).await?;
    }
    let clocks: UpgradeClocks = documents.get(1).await?.context("the store has lost a document that it just took")?;
    Ok(clocks.imports.max(clocks.stream.filter(|_| clocks.generation == generation)))
}

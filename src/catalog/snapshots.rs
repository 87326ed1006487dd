//! A value that pods change in turn: each document of a numbered sequence holds the whole of it.

use std::{marker::PhantomData, time::Duration};

use anyhow::{Result, anyhow};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use serde::{Serialize, de::DeserializeOwned};

use crate::store::{Documents, Store};

pub(super) struct Snapshots<T> {
    documents: Documents,
    /// A document is deleted once this many have followed it.
    kept: u64,
    value: PhantomData<fn() -> T>,
}

impl<T: Serialize + DeserializeOwned> Snapshots<T> {
    pub(super) fn new(store: &Store, name: &str, kept: u64) -> Self {
        Self { documents: store.documents(name), kept, value: PhantomData }
    }

    /// The newest document and its number, if that is above `known`.
    pub(super) async fn newer_than(&self, known: u64) -> Result<Option<(u64, T)>> {
        self.documents.latest_after(known).await
    }

    /// Writes the successor of document `number - 1`. `false` if another pod did first: read again, and retry.
    pub(super) async fn write(&self, number: u64, document: &T) -> Result<bool> {
        if !self.documents.create(number, document).await? {
            return Ok(false);
        }
        let numbers = self.documents.numbers(0).await?;
        if let Err(error) = self.delete_old_among(&numbers).await {
            tracing::debug!("old documents stay until the next write: {error:#}");
        }
        // Far below the newest, the number was free only because its document had been deleted.
        Ok(numbers.last().is_none_or(|newest| *newest < number + self.kept))
    }

    pub(super) async fn delete_old(&self) -> Result<()> {
        self.delete_old_among(&self.documents.numbers(0).await?).await
    }

    async fn delete_old_among(&self, numbers: &[u64]) -> Result<()> {
        let newest = numbers.last().copied().unwrap_or(0);
        let old: Vec<_> = numbers.iter().copied().filter(|number| number + self.kept <= newest).collect();
        self.documents.delete(old).await
    }
}

/// The pauses between the tries of a write that other pods keep getting ahead of.
pub(super) struct ConflictBackoff(ExponentialBackoff);

impl ConflictBackoff {
    pub(super) fn new() -> Self {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(5))
            .with_max_delay(Duration::from_millis(200))
            .with_max_times(100)
            .with_jitter();
        Self(pauses.build())
    }

    pub(super) async fn wait(&mut self) -> Result<()> {
        let pause = self.0.next().ok_or_else(|| anyhow!("too many pods are writing the same document at once"))?;
        tokio::time::sleep(pause).await;
        Ok(())
    }
}

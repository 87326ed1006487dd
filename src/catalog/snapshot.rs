//! A value that pods change in turn: each document of a sequence holds the whole of it.

use std::marker::PhantomData;

use serde::{Serialize, de::DeserializeOwned};

use crate::store::{Documents, Store};

/// A document is deleted once this many have followed it.
const KEPT: u64 = 20;

pub(super) struct Snapshot<T> {
    documents: Documents,
    /// The newest document taken in; 0 before the first.
    number: u64,
    value: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> Snapshot<T> {
    pub(super) fn new(store: &Store, name: &str) -> Self {
        Self { documents: store.documents(name), number: 0, value: PhantomData }
    }

    /// Hands over the newest document, if there is a new one. No write builds on one that was not taken in.
    pub(super) async fn read_newer(
        &mut self,
        take_in: impl FnOnce(u64, T) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        if let Some((number, document)) = self.documents.latest_after(self.number).await? {
            take_in(number, document)?;
            self.number = number;
        }
        Ok(())
    }

    /// Writes the successor of the document last read. `false` if another pod did first.
    pub(super) async fn write(&mut self, document: &T) -> anyhow::Result<bool> {
        let number = self.number + 1;
        if !self.documents.create(number, document).await? {
            return Ok(false);
        }
        let numbers = self.documents.numbers(0).await?;
        // The number was free only because its document had been deleted.
        if numbers.last().is_some_and(|newest| *newest >= number + KEPT) {
            return Ok(false);
        }
        let old: Vec<_> = numbers.into_iter().filter(|old| old + KEPT <= number).collect();
        if let Err(error) = self.documents.delete(old).await {
            tracing::debug!("old documents stay until the next write: {error:#}");
        }
        // Last, so that a caller who is cancelled before it has taken the document in will read it as new.
        self.number = number;
        Ok(true)
    }
}

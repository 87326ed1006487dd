//! Numbered, create-only documents: the one way in which processes agree through the store.

use anyhow::{Result, bail};
use object_store::path::Path;
use serde::{Serialize, de::DeserializeOwned};

use super::{Objects, layout, sealed};

/// A sequence of JSON documents, numbered from 1. Of all who create the same number, exactly one succeeds.
#[derive(Debug, Clone)]
pub struct Documents {
    objects: Objects,
    folder: Path,
}

impl Objects {
    /// Documents that outlive generations.
    pub fn documents(&self, name: &str) -> Documents {
        Documents::new(self.clone(), layout::documents(name))
    }
}

impl Documents {
    pub(super) fn new(objects: Objects, folder: Path) -> Self {
        Self { objects, folder }
    }

    /// The numbers above `after` that exist, ascending.
    pub async fn numbers(&self, after: u64) -> Result<Vec<u64>> {
        let listed = self.objects.list_after(&self.folder, &self.path(after)).await?;
        let mut numbers: Vec<u64> = listed.iter().filter_map(|object| layout::number_of(&object.location)).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub async fn get<T: DeserializeOwned>(&self, number: u64) -> Result<Option<T>> {
        let path = self.path(number);
        self.objects.read(&path).await?.map(|bytes| sealed::unseal(path.as_ref(), &bytes)).transpose()
    }

    pub async fn latest<T: DeserializeOwned>(&self) -> Result<Option<(u64, T)>> {
        self.latest_after(0).await
    }

    /// The newest document, if its number is above `after`.
    pub async fn latest_after<T: DeserializeOwned>(&self, mut after: u64) -> Result<Option<(u64, T)>> {
        while let Some(number) = self.numbers(after).await?.pop() {
            if let Some(document) = self.get(number).await? {
                return Ok(Some((number, document)));
            }
            after = number;
        }
        Ok(None)
    }

    /// Every document above `after`, in order.
    pub async fn after<T: DeserializeOwned>(&self, after: u64) -> Result<Vec<(u64, T)>> {
        let mut documents = Vec::new();
        for number in self.numbers(after).await? {
            documents.extend(self.get(number).await?.map(|document| (number, document)));
        }
        Ok(documents)
    }

    /// `false` if someone else has that number. After an error the document may exist or not.
    /// Where old documents are deleted, their numbers can be created again: check [`Self::numbers`] afterwards.
    pub async fn create(&self, number: u64, document: &impl Serialize) -> Result<bool> {
        self.objects.create(&self.path(number), sealed::seal(document)?.into()).await
    }

    /// Adds a document after the last, and gives its number.
    pub async fn append(&self, document: &impl Serialize) -> Result<u64> {
        let mut last = 0;
        for _ in 0..100 {
            last = self.numbers(last).await?.pop().unwrap_or(last);
            if self.create(last + 1, document).await? {
                return Ok(last + 1);
            }
        }
        bail!("too many processes are adding to {} at once: try again", self.folder)
    }

    pub async fn delete(&self, numbers: impl IntoIterator<Item = u64>) -> Result<()> {
        self.objects.delete(numbers.into_iter().map(|number| self.path(number)).collect()).await
    }

    fn path(&self, number: u64) -> Path {
        layout::numbered(&self.folder, number)
    }
}

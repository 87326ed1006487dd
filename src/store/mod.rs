//! The shared object store: checkpoints, the fence between a partition's owners, and numbered documents.
//! `state-schema/store.md` describes what is written.

mod documents;
mod failpoint;
mod files;
mod identity;
mod ids;
mod layout;
mod lease;
mod manifest;
mod metrics;
mod objects;
mod recovery;
mod refusal;
mod retention;
mod sealed;
mod settings;

use std::sync::Arc;

use anyhow::{Context, Result};
pub use documents::Documents;
pub(crate) use failpoint::failpoint;
pub use files::NewEventFile;
use identity::Identity;
pub use identity::Stream;
pub use ids::{Epoch, Generation};
use layout::Layout;
pub use lease::{Commit, CommitError, EventChanges, Lease};
use manifest::Manifests;
pub use manifest::{CheckpointSummary, EventFile, Manifest, StateFile};
use object_store::ObjectStore;
pub use objects::Objects;
pub use refusal::Refusal;
pub use settings::Settings;

/// One generation of a store: the checkpoints of one stream. A cheap clone.
#[derive(Debug, Clone)]
pub struct Store {
    objects: Objects,
    identity: Arc<Identity>,
    start_over: bool,
}

impl Store {
    /// Opens the store for `stream`, and sets it up if it is empty. A store of another stream is a [`Refusal`],
    /// unless `start_over` allows a new generation.
    pub async fn open(objects: Objects, stream: &Stream, start_over: bool) -> Result<Self> {
        objects.check_conditional_writes().await?;
        let identity = Identity::establish(&objects, stream, start_over).await?;
        Ok(Self { objects, identity: Arc::new(identity), start_over })
    }

    /// Opens a store that `funneld run` has set up, whatever its stream.
    pub async fn existing(objects: Objects) -> Result<Self> {
        Self::find(objects.clone()).await?.with_context(|| {
            format!("{objects} holds no checkpoints: give the --store or --state-dir that `funneld run` was given")
        })
    }

    /// The same, or none if nothing has been set up.
    pub async fn find(objects: Objects) -> Result<Option<Self>> {
        let identity = Identity::current(&objects).await?;
        Ok(identity.map(|identity| Self { objects, identity: Arc::new(identity), start_over: false }))
    }

    /// The store as it was left in one of its earlier generations, to read.
    pub async fn earlier(&self, generation: Generation) -> Result<Self> {
        let identity = Identity::of(&self.objects, generation).await?;
        let identity = identity.with_context(|| format!("{} never had generation {generation}", self.objects))?;
        Ok(Self { identity: Arc::new(identity), ..self.clone() })
    }

    /// A store that ends with the process.
    pub async fn in_memory(partitions: u32) -> Result<Self> {
        Self::open(Objects::in_memory(), &Stream { partitions, ..Stream::default() }, false).await
    }

    /// Begins a generation with no checkpoints. Definitions, erasures and imports stay.
    pub async fn start_over(&self) -> Result<Self> {
        let identity = Identity::create(&self.objects, self.stream(), Some(&self.identity)).await?;
        let identity = identity.context("another process started this store over at the same moment")?;
        Ok(Self { identity: Arc::new(identity), ..self.clone() })
    }

    pub fn stream(&self) -> &Stream {
        &self.identity.stream
    }

    pub fn partitions(&self) -> u32 {
        self.stream().partitions
    }

    pub fn generation(&self) -> Generation {
        self.identity.generation
    }

    /// The generations that this store had before it was started over, oldest first.
    pub fn replaces(&self) -> &[Generation] {
        &self.identity.replaces
    }

    /// What the processes that share this store prove themselves with.
    pub fn peer_secret(&self) -> &str {
        &self.identity.peer_secret
    }

    /// Checks a generation that was left in `place` (the consumer group, a Redis prefix): one that this store
    /// never had means that the store was lost, or that another store feeds the same place.
    pub fn check_marker(&self, found: Generation, place: &str) -> Result<(), Refusal> {
        if found == self.generation() || self.replaces().contains(&found) || self.start_over {
            return Ok(());
        }
        Err(Refusal(format!(
            "{place} was written from a store of generation {found}, but {} is generation {}. Either --store is not \
             the one that the other processes use, or the store was lost. Give the right --store, or count anew \
             from what the log still holds with --start-over",
            self.objects,
            self.generation()
        )))
    }

    /// The newest manifest of a partition that can be read; none before its first owner.
    pub async fn latest(&self, partition: u32) -> Result<Option<Manifest>> {
        self.manifests(partition).latest().await
    }

    /// Every kept manifest of a partition that can be read, oldest first.
    pub async fn checkpoints(&self, partition: u32) -> Result<Vec<Manifest>> {
        self.manifests(partition).all().await
    }

    /// The store apart from its generation.
    pub fn base(&self) -> &Objects {
        &self.objects
    }

    pub fn documents(&self, name: &str) -> Documents {
        self.objects.documents(name)
    }

    /// Every object, by its name in the store. Clean-up touches only what is under `generations/`.
    pub fn objects(&self) -> Arc<dyn ObjectStore> {
        self.objects.raw()
    }

    fn layout(&self, partition: u32) -> Layout {
        Layout::new(self.generation(), partition)
    }

    fn manifests(&self, partition: u32) -> Manifests {
        Manifests::new(Documents::new(self.objects.clone(), self.layout(partition).manifests()))
    }
}

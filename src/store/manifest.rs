//! A partition's manifests. The newest says who owns the partition and what its state is.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Documents, Epoch, sealed::Damaged};
use crate::model::Millis;

/// How far a checkpoint is, for those who do not open its state.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckpointSummary {
    /// The first offset not yet reflected in state; with several inputs of events, the sum of theirs.
    pub next_offset: i64,
    /// Records reflected in state, rejected ones too.
    pub records_read: u64,
    /// The newest event time; none before the first event.
    pub clock: Option<Millis>,
    /// The stream's clock, if the partition had read to its end. Format 1 lacks it.
    #[serde(default)]
    pub stream_clock: Option<Millis>,
    /// The number of the last erasure that the counts reflect.
    pub erasures_applied: u64,
    /// How many of those may still have left something in the state's files. Format 1 lacks it, and left nothing.
    #[serde(default)]
    pub erasures_unpurged: u64,
}

impl CheckpointSummary {
    /// The number of the last erasure of which the state's files hold no trace.
    pub fn erasures_purged(&self) -> u64 {
        self.erasures_applied - self.erasures_unpurged
    }
}

/// One file of a checkpoint folder.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateFile {
    /// Its name in the folder.
    pub file: String,
    /// Its name in the store.
    pub name: String,
    pub bytes: u64,
    pub checksum: u64,
}

/// One Parquet file of stored events.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EventFile {
    /// Its name in the store.
    pub name: String,
    pub bytes: u64,
    pub checksum: u64,
    /// What its writer says of it; the store does not read this.
    pub about: serde_json::Value,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub number: u64,
    pub epoch: Epoch,
    /// Where peers reach the owner. Empty after a rollback, until a process takes the partition.
    pub owner: String,
    pub written_at: Millis,
    /// The number of the manifest that committed this checkpoint, which takeovers and rollbacks repeat; 0 for none.
    pub checkpoint: u64,
    /// None until the partition's first checkpoint.
    pub progress: Option<CheckpointSummary>,
    pub state: Vec<StateFile>,
    /// The stored events of every record before `progress.next_offset`, each once.
    pub events: Vec<EventFile>,
    /// Event files that others have replaced, and when. They stay a while for the jobs that are reading them.
    pub retired: Vec<(String, Millis)>,
}

impl Manifest {
    pub fn state_bytes(&self) -> u64 {
        self.state.iter().map(|file| file.bytes).sum()
    }

    pub fn event_bytes(&self) -> u64 {
        self.events.iter().map(|file| file.bytes).sum()
    }

    /// The objects that this checkpoint is made of, with their sizes.
    pub(super) fn files(&self) -> impl Iterator<Item = (&str, u64)> {
        let state = self.state.iter().map(|file| (file.name.as_str(), file.bytes));
        state.chain(self.events.iter().map(|file| (file.name.as_str(), file.bytes)))
    }
}

/// What came of creating a manifest.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Created {
    Newest,
    /// Another manifest has this number.
    Taken,
    /// A manifest with a higher number exists.
    Overtaken,
}

#[derive(Debug)]
pub(super) struct Manifests {
    documents: Documents,
}

impl Manifests {
    pub fn new(documents: Documents) -> Self {
        Self { documents }
    }

    pub async fn numbers(&self) -> Result<Vec<u64>> {
        self.documents.numbers(0).await
    }

    /// None if it is gone or damaged.
    pub async fn readable(&self, number: u64) -> Result<Option<Manifest>> {
        match self.documents.get(number).await {
            Err(error) if error.is::<Damaged>() => {
                tracing::warn!("{error}");
                Ok(None)
            }
            outcome => outcome,
        }
    }

    pub async fn get(&self, number: u64) -> Result<Option<Manifest>> {
        self.documents.get(number).await
    }

    pub async fn latest(&self) -> Result<Option<Manifest>> {
        match self.documents.latest().await {
            Err(error) if error.is::<Damaged>() => self.all().await?.pop().map(Some).ok_or(error),
            outcome => Ok(outcome?.map(|(_, manifest)| manifest)),
        }
    }

    pub async fn all(&self) -> Result<Vec<Manifest>> {
        let mut all = Vec::new();
        for number in self.numbers().await? {
            all.extend(self.readable(number).await?);
        }
        Ok(all)
    }

    /// The fence. Winning the number is not enough, since clean-up may have freed it long ago.
    pub async fn create(&self, manifest: &Manifest) -> Result<Created> {
        if !self.documents.create(manifest.number, manifest).await? {
            return Ok(Created::Taken);
        }
        Ok(if self.is_newest(manifest.number).await? { Created::Newest } else { Created::Overtaken })
    }

    pub async fn is_newest(&self, number: u64) -> Result<bool> {
        Ok(self.documents.numbers(number - 1).await? == [number])
    }

    pub async fn delete(&self, numbers: Vec<u64>) -> Result<()> {
        self.documents.delete(numbers).await
    }
}

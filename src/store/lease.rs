//! Owning a partition, and committing its checkpoints.

use std::{
    collections::{HashMap, HashSet},
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result};
use futures::{StreamExt, stream};

use super::{
    CheckpointSummary, Epoch, EventFile, Manifest, StateFile, Store, failpoint,
    files::{NewEventFile, digest, is_immutable},
    manifest::Created,
    metrics,
    objects::TRANSFERS,
    retention::Cleaner,
};
use crate::model::{HOUR, Millis};

/// How long a replaced event file stays for the jobs that began with it.
const RETIRED_FOR: Millis = HOUR;

/// A checkpoint on the local disk.
#[derive(Debug, Clone)]
pub struct Commit {
    /// A folder of files that no longer change. The caller removes it afterwards.
    pub dir: PathBuf,
    pub progress: CheckpointSummary,
    pub events: EventChanges,
}

/// What changed in the stored events since the last call of [`Lease::commit`], whatever came of that.
#[derive(Debug, Clone, Default)]
pub struct EventChanges {
    pub added: Vec<NewEventFile>,
    /// Names of [`EventFile`]s that compaction or retention has replaced. Unknown ones are ignored.
    pub removed: Vec<String>,
    /// Names of [`EventFile`]s, each with its new `about`. Unknown ones are ignored.
    pub relabelled: Vec<(String, serde_json::Value)>,
}

impl EventChanges {
    pub fn extend(&mut self, later: Self) {
        self.added.extend(later.added);
        self.removed.extend(later.removed);
        self.relabelled.extend(later.relabelled);
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CommitError {
    /// Drop the state: the partition has a newer owner, or was rolled back.
    #[error("the partition has a newer owner")]
    Fenced,
    /// Commit a later checkpoint; the lease carries the event changes over. A [`super::Refusal`] will not pass.
    #[error("{0:#}")]
    Failed(#[from] anyhow::Error),
}

/// Tells one local file from a later one of the same name, without reading it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Stamp {
    inode: u64,
    bytes: u64,
    modified: SystemTime,
}

/// The right to commit a partition's checkpoints, until another process takes it.
#[derive(Debug)]
pub struct Lease {
    store: Store,
    partition: u32,
    /// The newest manifest that is known to have been committed.
    manifest: Manifest,
    /// State files that are in the store, by their name in the folder.
    uploaded: HashMap<String, (Stamp, StateFile)>,
    /// Event files that await a commit, and their copy in the store once there is one.
    added: Vec<(NewEventFile, Option<EventFile>)>,
    removed: HashSet<String>,
    relabelled: HashMap<String, serde_json::Value>,
    cleaner: Cleaner,
}

impl Lease {
    pub(super) fn new(store: Store, partition: u32, manifest: Manifest, dir: &Path) -> Result<Self> {
        let stamped = |file: &StateFile| Ok((file.file.clone(), (stamp(&dir.join(&file.file))?, file.clone())));
        let uploaded = manifest.state.iter().map(stamped).collect::<io::Result<_>>()?;
        Ok(Self {
            store,
            partition,
            manifest,
            uploaded,
            added: Vec::new(),
            removed: HashSet::new(),
            relabelled: HashMap::new(),
            cleaner: Cleaner::default(),
        })
    }

    pub fn epoch(&self) -> Epoch {
        self.manifest.epoch
    }

    /// The checkpoint that was restored, or last committed.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Where to resume; none if the partition has never had a checkpoint.
    pub fn progress(&self) -> Option<&CheckpointSummary> {
        self.manifest.progress.as_ref()
    }

    /// Uploads what is new, creates the manifest, and cleans up.
    pub async fn commit(&mut self, commit: Commit) -> Result<(), CommitError> {
        for file in commit.events.added {
            if !self.added.iter().any(|(known, _)| known.local == file.local) {
                self.added.push((file, None));
            }
        }
        self.removed.extend(commit.events.removed);
        self.relabelled.extend(commit.events.relabelled);
        self.manifest = self.write(&commit.dir, commit.progress).await.inspect_err(|error| match error {
            CommitError::Fenced => metrics::FENCED.inc(),
            CommitError::Failed(_) => metrics::failed("commit"),
        })?;
        failpoint("committed");
        self.removed.clear();
        self.relabelled.clear();
        for (file, _) in self.added.drain(..) {
            fs::remove_file(file.local).ok();
        }
        self.clean_up().await;
        Ok(())
    }

    async fn write(&mut self, dir: &Path, progress: CheckpointSummary) -> Result<Manifest, CommitError> {
        self.store.identity.check_current(&self.store.objects).await?;
        let state = self.upload_state(dir).await?;
        failpoint("state-uploaded");
        self.upload_events().await?;
        failpoint("events-uploaded");

        let mut manifest = self.next_manifest(progress, state);
        let manifests = self.store.manifests(self.partition);
        loop {
            manifest.number += 1;
            manifest.checkpoint = manifest.number;
            match manifests.create(&manifest).await? {
                Created::Newest => return Ok(manifest),
                // One of our own commits that seemed to fail has landed after all. This one covers it.
                Created::Taken
                    if manifests.readable(manifest.number).await?.is_some_and(|m| m.epoch == self.epoch()) => {}
                Created::Taken | Created::Overtaken => return Err(CommitError::Fenced),
            }
        }
    }

    fn next_manifest(&self, progress: CheckpointSummary, state: Vec<StateFile>) -> Manifest {
        let mut manifest = self.manifest.clone();
        let now = (self.store.objects.now)();
        manifest.retired.retain(|(_, since)| now - since < RETIRED_FOR);
        let replaced = manifest.events.extract_if(.., |file| self.removed.contains(&file.name));
        manifest.retired.extend(replaced.map(|file| (file.name, now)));
        for file in &mut manifest.events {
            if let Some(about) = self.relabelled.get(&file.name) {
                file.about = about.clone();
            }
        }
        manifest.events.extend(self.added.iter().filter_map(|(_, stored)| stored.clone()));
        Manifest { written_at: now, progress: Some(progress), state, ..manifest }
    }

    async fn upload_state(&mut self, dir: &Path) -> Result<Vec<StateFile>> {
        let names = fs::read_dir(dir).and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect::<io::Result<Vec<_>>>()
        });
        let mut names = names.with_context(|| format!("cannot read the checkpoint in {}", dir.display()))?;
        names.sort();
        self.uploaded.retain(|name, _| names.binary_search(name).is_ok());
        let uploads: Vec<_> = names.iter().map(|name| self.upload_state_file(dir, name)).collect();
        let outcomes = until_first_failure(uploads).await;
        for (stamp, file) in outcomes.iter().flatten() {
            self.uploaded.insert(file.file.clone(), (*stamp, file.clone()));
        }
        outcomes.into_iter().map(|outcome| Ok(outcome?.1)).collect()
    }

    async fn upload_state_file(&self, dir: &Path, file: &str) -> Result<(Stamp, StateFile)> {
        let path = dir.join(file);
        let stamp = stamp(&path)?;
        let known = self.uploaded.get(file);
        if let Some(known) = known.filter(|(known, _)| *known == stamp && is_immutable(file)) {
            return Ok(known.clone());
        }
        let (bytes, checksum) = digest(&path).await?;
        if let Some((_, same)) = known.filter(|(_, known)| (known.bytes, known.checksum) == (bytes, checksum)) {
            return Ok((stamp, same.clone()));
        }
        let name = self.store.layout(self.partition).new_state_file(self.epoch(), file);
        self.store.objects.upload(&path, &name, is_immutable(file)).await?;
        metrics::UPLOADED_BYTES.inc_by(bytes);
        Ok((stamp, StateFile { file: file.to_owned(), name, bytes, checksum }))
    }

    async fn upload_events(&mut self) -> Result<()> {
        let objects = &self.store.objects;
        let layout = &self.store.layout(self.partition);
        let epoch = self.epoch();
        let mut uploads = Vec::new();
        for (file, stored) in self.added.iter_mut().filter(|(_, stored)| stored.is_none()) {
            uploads.push(async move {
                *stored = Some(objects.store_event_file(file, layout.new_event_file(epoch, &file.folder)).await?);
                Ok(())
            });
        }
        until_first_failure(uploads).await.into_iter().collect()
    }

    /// A failure here loses nothing, and the next commit tries again.
    async fn clean_up(&mut self) {
        match self.cleaner.run(&self.store, self.partition, &self.manifest).await {
            // What has vanished from the store is uploaded again while the disk still has it.
            Ok(Some(present)) => self.uploaded.retain(|_, (_, file)| present.contains(&file.name)),
            Ok(None) => {}
            Err(error) => {
                metrics::failed("clean_up");
                tracing::warn!(partition = self.partition, "old checkpoints were not cleaned up: {error:#}");
            }
        }
    }
}

/// Runs transfers a few at a time, and gives their outcomes in order, up to the first failure.
async fn until_first_failure<T>(transfers: Vec<impl Future<Output = Result<T>>>) -> Vec<Result<T>> {
    let mut running = stream::iter(transfers).buffered(TRANSFERS);
    let mut outcomes = Vec::new();
    while let Some(outcome) = running.next().await {
        outcomes.push(outcome);
        if outcomes.last().is_some_and(Result::is_err) {
            break;
        }
    }
    outcomes
}

fn stamp(path: &Path) -> io::Result<Stamp> {
    let metadata = fs::metadata(path)?;
    Ok(Stamp { inode: metadata.ino(), bytes: metadata.len(), modified: metadata.modified()? })
}

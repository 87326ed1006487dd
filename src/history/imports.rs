//! Past exports, stored beside the stream's events. They belong to no partition, and have a list of their own.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use hashbrown::HashMap;
use object_store::ObjectStoreExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::{runtime::Handle, task::spawn_blocking};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::columns::{RecordPosition, StoredEvent};
use super::compaction::Compactor;
use super::compaction_plan::{self, CompactionTask};
use super::compaction_thread::run_at_low_priority;
use super::erasures::Erasures;
use super::file_reader::EventFileReader;
use super::file_stats::{FileStats, StoredFile};
use super::settings::Settings;
use super::writer::Recorder;
use crate::model::{DAY, Event, HOUR, Millis, UserKey, Vocabulary};
use crate::store::{EventChanges, EventFile, NewEventFile, Objects};

const FOLDER: &str = "imports";
/// The fields of one event in this many are noted, and of the first of each type.
const FIELD_SAMPLE: u64 = 256;
/// Every process keeps the names in each imported tenant's events.
const MAX_TENANTS: usize = 10_000;

/// What an import held.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Imported {
    pub events: u64,
    /// The same for the same events, in any order.
    pub digest: u64,
    pub clock: Option<Millis>,
    pub tenants: BTreeMap<String, ImportedTenant>,
    /// The same events had been imported before, so nothing was added.
    #[serde(skip)]
    pub repeated: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ImportedTenant {
    pub oldest: Millis,
    pub newest: Millis,
    pub vocabulary: Vocabulary,
}

impl Imported {
    /// Notes that the tenant has events of these times, and gives its vocabulary.
    fn note(&mut self, tenant: &str, oldest: Millis, newest: Millis) -> &mut Vocabulary {
        if !self.tenants.contains_key(tenant) {
            self.tenants
                .insert(tenant.to_owned(), ImportedTenant { oldest, newest, vocabulary: Vocabulary::default() });
        }
        let known = self.tenants.get_mut(tenant).expect("just added");
        known.oldest = known.oldest.min(oldest);
        known.newest = known.newest.max(newest);
        &mut known.vocabulary
    }

    fn check_tenants(&self) -> Result<()> {
        let remedy = "is the right field read as the tenant? If so, import them in parts";
        ensure!(self.tenants.len() <= MAX_TENANTS, "one import takes up to {MAX_TENANTS} tenants: {remedy}");
        Ok(())
    }

    fn merge(&mut self, other: &Self) {
        self.events += other.events;
        self.digest = self.digest.wrapping_add(other.digest);
        self.clock = self.clock.max(other.clock);
        for (tenant, ImportedTenant { oldest, newest, vocabulary }) in &other.tenants {
            self.note(tenant, *oldest, *newest).merge(vocabulary);
        }
    }
}

/// One entry of the list: an import, or a compaction.
#[derive(Debug, Default, Serialize, Deserialize)]
struct ImportChange {
    at: Millis,
    imported: Option<Imported>,
    added: Vec<EventFile>,
    removed: Vec<String>,
    relabelled: Vec<(String, serde_json::Value)>,
}

/// The list, folded.
#[derive(Debug, Clone, Default)]
pub struct Imports {
    number: u64,
    files: BTreeMap<String, EventFile>,
    /// When each replaced file was.
    retired: HashMap<String, Millis>,
    digests: Vec<u64>,
    /// The sum of all imports.
    pub all: Imported,
}

impl Imports {
    /// The list as the store has it now.
    pub async fn caught_up(mut self: Arc<Self>, objects: &Objects) -> Result<Arc<Self>> {
        if !objects.documents(FOLDER).numbers(self.number).await?.is_empty() {
            Arc::make_mut(&mut self).refresh(objects).await?;
        }
        Ok(self)
    }

    async fn refresh(&mut self, objects: &Objects) -> Result<()> {
        for (number, change) in objects.documents(FOLDER).after::<ImportChange>(self.number).await? {
            self.number = number;
            for name in change.removed {
                self.files.remove(&name);
                self.retired.insert(name, change.at);
            }
            for (name, about) in change.relabelled {
                self.files.entry(name).and_modify(|file| file.about = about);
            }
            self.files.extend(change.added.into_iter().map(|file| (file.name.clone(), file)));
            if let Some(imported) = change.imported {
                self.digests.push(imported.digest);
                self.all.merge(&imported);
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.number == 0
    }

    pub fn files(&self) -> Result<Vec<StoredFile>> {
        StoredFile::all(&self.files.values().cloned().collect::<Vec<_>>(), None)
    }

    /// Adds `change` to the list, unless another process has made it moot. Returns whether it did.
    async fn commit(&mut self, objects: &Objects, change: &ImportChange) -> Result<bool> {
        loop {
            self.refresh(objects).await?;
            let repeated = change.imported.as_ref().is_some_and(|imported| self.digests.contains(&imported.digest));
            if repeated || !change.removed.iter().all(|name| self.files.contains_key(name)) {
                return Ok(false);
            }
            if objects.documents(FOLDER).create(self.number + 1, change).await? {
                return self.refresh(objects).await.map(|()| true);
            }
        }
    }

    /// Does for imported files what a [`super::Writer`] does for its partition's.
    pub(super) async fn compact(
        mut self,
        objects: &Objects,
        settings: &Settings,
        erasures: Arc<Erasures>,
        clock: Option<Millis>,
        dir: &Path,
    ) -> Result<()> {
        let tasks = compaction_plan::plan(self.files()?, &erasures, settings, clock, crate::now());
        let scratch = scratch_in(dir)?;
        let reader = EventFileReader::new(objects.clone(), Handle::current());
        let compactor =
            Arc::new(Compactor { reader, erasures, horizon: settings.horizon(clock), dir: scratch.path().into() });
        for task in tasks {
            let compactor = Arc::clone(&compactor);
            let change = compact_and_upload(objects, move || run_at_low_priority(&compactor, &task)).await?;
            self.commit(objects, &change).await?;
        }
        self.delete_unlisted(objects).await
    }

    /// Deletes replaced files once no job can be reading them, and those of imports that never finished.
    async fn delete_unlisted(&self, objects: &Objects) -> Result<()> {
        let raw = objects.raw();
        let now = crate::now();
        for object in raw.list(Some(&FOLDER.into())).try_collect::<Vec<_>>().await? {
            let name = object.location.as_ref();
            let due = self.retired.get(name).map_or(object.last_modified.timestamp_millis() + 7 * DAY, |at| at + HOUR);
            if now > due && !self.files.contains_key(name) {
                raw.delete(&object.location).await?;
            }
        }
        Ok(())
    }
}

fn scratch_in(dir: &Path) -> Result<TempDir> {
    let made = std::fs::create_dir_all(dir).and_then(|()| TempDir::with_prefix_in("import-", dir));
    made.with_context(|| format!("cannot write to {}", dir.display()))
}

/// Carries out a task, and uploads the files that it made.
async fn compact_and_upload(
    objects: &Objects,
    task: impl FnOnce() -> Result<EventChanges> + Send + 'static,
) -> Result<ImportChange> {
    let EventChanges { added, removed, relabelled } = spawn_blocking(task).await??;
    let mut change = ImportChange { at: crate::now(), removed, relabelled, ..ImportChange::default() };
    for file in added {
        let name = format!("{FOLDER}/{}/{:016x}.parquet", file.folder, fastrand::u64(..));
        change.added.push(objects.store_event_file(&file, name).await?);
        std::fs::remove_file(file.local)?;
    }
    Ok(change)
}

/// An import under way. Queries see nothing of it until [`Self::commit`], and then all.
pub struct Import {
    objects: Objects,
    scratch: TempDir,
    /// Stands in the `partition` column, and tells this import's rows from all others.
    partition: i32,
    next_offset: AtomicI64,
    written: Mutex<(Vec<NewEventFile>, Imported)>,
}

impl Import {
    /// Keeps the events in a folder under `dir` until they are committed.
    pub fn begin(objects: Objects, dir: &Path) -> Result<Self> {
        Ok(Self {
            objects,
            scratch: scratch_in(dir)?,
            partition: fastrand::i32(..0),
            next_offset: AtomicI64::new(0),
            written: Mutex::default(),
        })
    }

    /// One for each thread.
    pub fn writer(&self) -> ImportWriter<'_> {
        ImportWriter { import: self, recorder: Recorder::new(self.scratch.path(), 1), imported: Imported::default() }
    }

    /// Sorts and uploads the events.
    pub async fn commit(self) -> Result<Imported> {
        let (files, imported) = self.written.into_inner();
        let mut imports = Imports::default();
        imports.refresh(&self.objects).await?;
        if imports.digests.contains(&imported.digest) || files.is_empty() {
            return Ok(Imported { repeated: !files.is_empty(), ..imported });
        }
        let unsorted = |file: NewEventFile| {
            let name = file.local.strip_prefix(self.scratch.path())?.to_string_lossy().into_owned();
            let bytes = file.local.metadata()?.len();
            // The checksums in its footer serve in place of one for the whole.
            Ok(StoredFile { name, bytes, checksum: 0, partition: None, stats: FileStats::deserialize(file.about)? })
        };
        let mut files = files.into_iter().map(unsorted).collect::<Result<Vec<_>>>()?;
        files.sort_by_key(|file| file.stats.oldest);

        let dir = self.scratch.path().to_owned();
        let reader = EventFileReader::new(Objects::in_folder(&dir)?, Handle::current());
        let compactor = Arc::new(Compactor { reader, erasures: Arc::default(), horizon: Millis::MIN, dir });
        let sorts = compaction_plan::in_loads(files).into_iter().map(|load| {
            let compactor = Arc::clone(&compactor);
            compact_and_upload(&self.objects, move || compactor.run(&CompactionTask::Rewrite(load)))
        });
        let at_once = std::thread::available_parallelism().map_or(1, usize::from).min(4);
        let sorted: Vec<ImportChange> =
            stream::iter(sorts.collect::<Vec<_>>()).buffer_unordered(at_once).try_collect().await?;

        let added = sorted.into_iter().flat_map(|change| change.added).collect();
        let change =
            ImportChange { at: crate::now(), imported: Some(imported.clone()), added, ..ImportChange::default() };
        Ok(Imported { repeated: !imports.commit(&self.objects, &change).await?, ..imported })
    }
}

pub struct ImportWriter<'a> {
    import: &'a Import,
    recorder: Recorder,
    imported: Imported,
}

impl ImportWriter<'_> {
    pub fn append(&mut self, event: &Event<'_>) -> Result<()> {
        let Self { import, recorder, imported } = self;
        let offset = import.next_offset.fetch_add(1, Relaxed);
        let stored = StoredEvent::new(event, RecordPosition { topic: "", partition: import.partition, offset }, 0)?;
        imported.events += 1;
        // The seed stands for the mapping: the same rows, read another way, are other events.
        let user = UserKey::new(event.tenant, event.user);
        let seed = xxh3_64_with_seed(event.event_type.as_bytes(), user.0 ^ event.time as u64);
        imported.digest = imported.digest.wrapping_add(xxh3_64_with_seed(event.body, seed));
        imported.clock = imported.clock.max(Some(event.clock));
        let is_sampled = imported.events.is_multiple_of(FIELD_SAMPLE);
        let vocabulary = imported.note(event.tenant, event.time, event.time);
        if vocabulary.add_event_type(event.event_type) || is_sampled {
            crate::decode::each_field(stored.body, &mut |path, _| {
                vocabulary.add_field(path);
            });
        }
        imported.check_tenants()?;
        recorder.append(&stored)
    }

    /// Hands over what was appended. Without this, it is lost.
    pub fn finish(mut self) -> Result<()> {
        let files = self.recorder.close()?;
        let (all_files, all) = &mut *self.import.written.lock();
        all_files.extend(files);
        all.merge(&self.imported);
        all.check_tenants()
    }
}

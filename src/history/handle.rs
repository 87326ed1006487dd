//! A process's way to the stored events, the imports and the erasures.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::erasure_log::ErasureLog;
use super::erasures::Erasures;
use super::file_reader::EventFileReader;
use super::imports::Imports;
use super::settings::Settings;
use super::snapshot::Snapshot;
use super::writer::Writer;
use crate::chores;
use crate::model::{DEFAULT_TENANT, Millis};
use crate::store::Store;

/// A cheap clone.
#[derive(Clone)]
pub struct History(Arc<HistoryInner>);

struct HistoryInner {
    settings: Settings,
    store: Store,
    reader: EventFileReader,
    erasure_log: ErasureLog,
    imports: Mutex<Arc<Imports>>,
    /// The round, and the number of settled erasures, for which the imports were last compacted.
    imports_compacted: Mutex<(i64, u64)>,
}

impl History {
    /// Reads the lists of erasures and imports once.
    pub async fn open(settings: Settings, store: &Store) -> Result<Self> {
        let history = Self(Arc::new(HistoryInner {
            settings,
            store: store.clone(),
            reader: EventFileReader::new(store.base().clone(), Handle::current()),
            erasure_log: ErasureLog::open(store).await?,
            imports: Mutex::default(),
            imports_compacted: Mutex::default(),
        }));
        history.imports().await?;
        Ok(history)
    }

    /// Also follows those lists and compacts imported files, until the last clone is dropped. `dir` is scratch space.
    pub async fn start(settings: Settings, store: &Store, dir: PathBuf) -> Result<Self> {
        let history = Self::open(settings, store).await?;
        chores::repeat(&history.0, "following erasures", chores::SECOND, async |inner| {
            inner.erasure_log.refresh().await.map(drop)
        });
        chores::repeat(&history.0, "following imports", chores::SECOND, async |inner| {
            Self(inner).imports().await.map(drop)
        });
        chores::repeat(&history.0, "compacting imports", chores::SECOND, move |inner| {
            Self(inner).compact_imports(dir.clone())
        });
        Ok(history)
    }

    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub fn store(&self) -> &Store {
        &self.0.store
    }

    pub fn reader(&self) -> &EventFileReader {
        &self.0.reader
    }

    /// The erasures, within a second of any process's request.
    pub fn erasures(&self) -> watch::Receiver<Arc<Erasures>> {
        self.0.erasure_log.watch()
    }

    pub fn erasure_log(&self) -> &ErasureLog {
        &self.0.erasure_log
    }

    /// A partition's writer, for one ownership. `erasures_applied` is the number of the last erasure that the
    /// partition's state reflects. `dir` is scratch space of this writer alone, and is emptied.
    pub fn writer(&self, partition: u32, erasures_applied: u64, dir: &Path) -> Result<Writer> {
        let HistoryInner { settings, store, reader, .. } = &*self.0;
        let mut writer = Writer::open(settings, reader.clone(), self.erasures(), partition, store.partitions(), dir)?;
        writer.erased_through(erasures_applied);
        Ok(writer)
    }

    /// A tenant's stored events now.
    pub async fn snapshot(&self, tenant: &str) -> Result<Snapshot> {
        let HistoryInner { settings, store, reader, erasure_log, .. } = &*self.0;
        let erasures = erasure_log.refresh().await?;
        Snapshot::take(store, reader, settings, &*self.imports().await?, erasures, tenant).await
    }

    /// The imports as the store has them now.
    pub async fn imports(&self) -> Result<Arc<Imports>> {
        let known = Arc::clone(&self.0.imports.lock());
        let imports = known.caught_up(self.0.store.base()).await?;
        *self.0.imports.lock() = Arc::clone(&imports);
        Ok(imports)
    }

    /// The times of the tenant's oldest and newest imported events, within a second of the import.
    pub fn imported_span(&self, tenant: &str) -> Option<(Millis, Millis)> {
        self.0.imports.lock().all.tenants.get(tenant).map(|known| (known.oldest, known.newest))
    }

    async fn compact_imports(self, dir: PathBuf) -> Result<()> {
        let HistoryInner { settings, store, imports, imports_compacted, .. } = &*self.0;
        let round = chores::round();
        let settled = self.erasures().borrow().settled();
        if imports.lock().is_empty() || *imports_compacted.lock() == (round, settled) {
            return Ok(());
        }
        if chores::claim(store, &format!("imports-{round}-{settled}")).await? {
            let snapshot = self.snapshot(DEFAULT_TENANT).await?;
            let imports = Arc::unwrap_or_clone(self.imports().await?);
            imports.compact(store.base(), settings, snapshot.erasures, snapshot.clock, &dir).await?;
        }
        *imports_compacted.lock() = (round, settled);
        Ok(())
    }
}

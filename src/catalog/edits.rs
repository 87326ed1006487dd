//! Changing the definitions, and following the changes that other pods make.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio::{
    sync::{Mutex, watch},
    task::spawn_blocking,
};

use super::definitions::Definitions;
use super::funnel_files::FunnelFiles;
use super::metrics;
use super::poller::{POLL_INTERVAL, Poller};
use super::saved::{Origin, Saved};
use super::snapshots::{ConflictBackoff, Snapshots};
use super::stored::DefinitionsDocument;
use crate::{
    model::{Funnel, FunnelKey, Invalid},
    store::Store,
};

/// Earlier revisions are kept for a person to read, after a mistaken edit.
const KEPT_REVISIONS: u64 = 20;

/// What an edit expects to find under its funnel's id.
#[derive(Debug, Clone, Copy)]
pub enum Expect<'a> {
    Absent,
    /// A funnel that fits this `If-Match` value: `*`, or a list of ETags.
    Matching(&'a str),
}

#[derive(Debug, thiserror::Error)]
pub enum EditError {
    #[error("There is no funnel {:?} in the tenant {:?}.", .0.funnel, .0.tenant)]
    NotFound(FunnelKey),
    #[error("A funnel with the id {:?} exists already. Choose another id, or replace it.", .0.funnel)]
    Exists(FunnelKey),
    #[error("The funnel {:?} was changed since you read it. Load it again and repeat your edit.", .0.funnel)]
    Changed(FunnelKey),
    #[error("The funnel {:?} comes from a --funnels file, so it is read-only here. Edit that file.", .0.funnel)]
    ReadOnly(FunnelKey),
    #[error(transparent)]
    OverLimit(#[from] Invalid),
    #[error(transparent)]
    Store(#[from] anyhow::Error),
}

/// The definitions in the store. A cheap clone; it follows the store and the files while any clone lives.
#[derive(Clone)]
pub struct Catalog(Arc<CatalogState>);

struct CatalogState {
    /// Held while `current` is brought up to date or edited.
    snapshots: Mutex<Snapshots<DefinitionsDocument>>,
    current: watch::Sender<Arc<Definitions>>,
}

impl Catalog {
    /// Reads the store's definitions, then loads the file or folder at `path` into it.
    pub async fn open(store: &Store, path: Option<&Path>) -> anyhow::Result<Self> {
        let snapshots = Mutex::new(Snapshots::new(store, "definitions", KEPT_REVISIONS));
        let catalog = Self(Arc::new(CatalogState { snapshots, current: watch::Sender::default() }));
        catalog.refresh().await?;
        if let Some(path) = path {
            let files = FunnelFiles::read(path)?;
            catalog.load(files.clone()).await?;
            tokio::spawn(follow_files(
                Poller::new(&catalog.0, "the funnels stay as they were"),
                path.to_owned(),
                files,
            ));
        }
        let consequence = "cannot read the funnel definitions; going on with those at hand";
        tokio::spawn(follow_store(Poller::new(&catalog.0, consequence)));
        Ok(catalog)
    }

    pub fn current(&self) -> Arc<Definitions> {
        self.0.current.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Arc<Definitions>> {
        self.0.current.subscribe()
    }

    /// Catches up with the store now, without waiting for the next poll.
    pub async fn refresh(&self) -> anyhow::Result<()> {
        self.catch_up(&*self.0.snapshots.lock().await).await
    }

    pub async fn save(&self, funnel: Funnel, expect: Expect<'_>) -> Result<Saved, EditError> {
        let saved = Saved::new(funnel, Origin::Api);
        self.edit(|all| {
            expect.check(&saved.funnel.key, all)?;
            all.insert(saved.clone());
            Ok(EditKind::Adds)
        })
        .await?;
        Ok(saved)
    }

    pub async fn delete(&self, key: &FunnelKey, if_match: &str) -> Result<(), EditError> {
        self.edit(|all| {
            Expect::Matching(if_match).check(key, all)?;
            all.remove(key);
            Ok(EditKind::OnlyRemoves)
        })
        .await
    }

    async fn load(&self, files: FunnelFiles) -> anyhow::Result<()> {
        let funnels = spawn_blocking(move || files.funnels()).await??;
        let replace = |all: &mut Definitions| {
            all.replace_files(&funnels);
            Ok(EditKind::Adds)
        };
        Ok(self.edit(replace).await?)
    }

    /// Applies a change to the newest definitions, anew whenever another pod got in first.
    async fn edit(&self, change: impl Fn(&mut Definitions) -> Result<EditKind, EditError>) -> Result<(), EditError> {
        let snapshots = self.0.snapshots.lock().await;
        let mut backoff = ConflictBackoff::new();
        loop {
            self.catch_up(&snapshots).await?;
            let current = self.current();
            let mut draft = Definitions::clone(&current);
            let kind = change(&mut draft)?;
            if draft.is_like(&current) {
                return Ok(());
            }
            // Loading the document as every pod will shows whether it fits.
            let draft = Arc::new(draft);
            let mut next = load_after(Arc::clone(&draft), current.revision() + 1, draft.to_document()).await?;
            let displaced = next.set_aside().values().find(|faulty| draft.get(&faulty.key).is_some());
            if let (EditKind::Adds, Some(displaced)) = (kind, displaced) {
                return Err(displaced.problem.clone().into());
            }
            next.activate_after(&current);
            if snapshots.write(next.revision(), &next.to_document()).await? {
                self.announce(next);
                return Ok(());
            }
            backoff.wait().await?;
        }
    }

    async fn catch_up(&self, snapshots: &Snapshots<DefinitionsDocument>) -> anyhow::Result<()> {
        let current = self.current();
        if let Some((revision, document)) = snapshots.newer_than(current.revision()).await? {
            self.announce(load_after(current, revision, document).await?);
        }
        Ok(())
    }

    fn announce(&self, next: Definitions) {
        let current = self.current();
        for faulty in next.set_aside().values().filter(|faulty| !current.set_aside().contains_key(&faulty.key)) {
            tracing::error!("{faulty}");
        }
        metrics::FUNNELS.set((next.all().count() + next.set_aside().len()) as i64);
        metrics::FUNNELS_SET_ASIDE.set(next.set_aside().len() as i64);
        metrics::FUNNEL_BYTES.set(next.estimated_bytes() as i64);
        self.0.current.send_replace(Arc::new(next));
    }
}

enum EditKind {
    /// Refused if it would leave a funnel set aside that is not now.
    Adds,
    /// Never refused for a limit, since it is the way back under one.
    OnlyRemoves,
}

/// Compiling takes long, so it is done off the runtime's own threads.
async fn load_after(
    known: Arc<Definitions>,
    revision: u64,
    document: DefinitionsDocument,
) -> anyhow::Result<Definitions> {
    Ok(spawn_blocking(move || known.followed_by(revision, document)).await?)
}

impl Expect<'_> {
    fn check(self, key: &FunnelKey, all: &Definitions) -> Result<(), EditError> {
        let fault = match (self, all.text(key)) {
            (Self::Absent, None) => return Ok(()),
            (Self::Absent, Some(_)) => EditError::Exists,
            (Self::Matching(_), None) => EditError::NotFound,
            (Self::Matching(_), Some(text)) if text.origin == Origin::File => EditError::ReadOnly,
            (Self::Matching(tags), Some(text)) if tags == "*" || tags.contains(&text.etag()) => return Ok(()),
            (Self::Matching(_), Some(_)) => EditError::Changed,
        };
        Err(fault(key.clone()))
    }
}

async fn follow_store(mut poller: Poller<CatalogState>) {
    while let Some(catalog) = poller.after(POLL_INTERVAL).await.map(Catalog) {
        poller.report(catalog.refresh().await);
    }
}

/// A pod loads its files when they change, never because the store differs from them. So pods that hold
/// different files during a rollout do not undo each other: the last change stands.
async fn follow_files(mut poller: Poller<CatalogState>, path: PathBuf, mut loaded: FunnelFiles) {
    let mut previous = loaded.clone();
    while let Some(catalog) = poller.after(POLL_INTERVAL).await.map(Catalog) {
        let outcome = match FunnelFiles::read(&path) {
            Ok(files) if files == loaded => Ok(()),
            // Files must hold still for a poll, or a funnel on its way from one to another would lose its counts.
            Ok(files) if files != previous => {
                previous = files;
                poller.expect_another_outcome();
                continue;
            }
            Ok(files) => {
                let outcome = catalog.load(files.clone()).await;
                if outcome.is_ok() {
                    tracing::info!(path = %path.display(), "loaded the changed funnels");
                    loaded = files;
                }
                outcome
            }
            Err(error) => Err(error),
        };
        metrics::FILES_REFUSED.set(outcome.is_err().into());
        poller.report(outcome);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::catalog::quota::MAX_FUNNELS_PER_TENANT;

    fn written(tenant: &str, id: usize) -> serde_json::Value {
        let steps = json!([{"event_type": "a"}]);
        json!({"tenant_id": tenant, "funnel_id": format!("f{id}"), "steps": steps, "conversion_window": "1h"})
    }

    fn funnel(tenant: &str, id: usize) -> Funnel {
        Funnel::all_in(&written(tenant, id)).unwrap().remove(0)
    }

    #[tokio::test]
    async fn a_full_tenant_takes_edits_but_no_more_funnels() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let all: serde_json::Value = (1..MAX_FUNNELS_PER_TENANT).map(|id| written("acme", id)).collect();
        std::fs::write(&file, all.to_string()).unwrap();
        let catalog = Catalog::open(&Store::in_memory(1).await.unwrap(), Some(file.path())).await.unwrap();

        catalog.save(funnel("acme", 0), Expect::Absent).await.unwrap();
        let refusal = catalog.save(funnel("acme", MAX_FUNNELS_PER_TENANT), Expect::Absent).await.unwrap_err();
        assert_eq!(refusal.to_string(), "tenant \"acme\": 5001 funnels are over the limit of 5000");
        catalog.save(funnel("acme", 0), Expect::Matching("*")).await.unwrap();
        catalog.save(funnel("globex", 0), Expect::Absent).await.unwrap();
    }

    #[tokio::test]
    async fn a_funnel_is_activated_anew_by_all_but_a_new_name() {
        let store = Store::in_memory(1).await.unwrap();
        let catalog = Catalog::open(&store, None).await.unwrap();
        catalog.save(funnel("acme", 0), Expect::Absent).await.unwrap();
        let edits = [
            (json!({"name": "Renamed"}), Some(1)),
            (json!({"conversion_window": "2h"}), Some(3)),
            (json!({}), Some(4)),
            (json!({"outcomes": true}), Some(5)),
            (json!({"live": false}), None),
            (json!({}), Some(7)),
        ];
        for (keys, expected) in edits {
            let mut edited = written("acme", 0);
            edited.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
            catalog.save(Funnel::all_in(&edited).unwrap().remove(0), Expect::Matching("*")).await.unwrap();
            for pod in [&catalog, &Catalog::open(&store, None).await.unwrap()] {
                assert_eq!(pod.current().live().next().map(|(_, activated_at)| activated_at), expected, "{keys}");
            }
        }
    }

    #[tokio::test]
    async fn a_pod_that_slept_through_a_clean_up_loses_no_edit() {
        let store = Store::in_memory(1).await.unwrap();
        let asleep = Snapshots::<DefinitionsDocument>::new(&store, "definitions", KEPT_REVISIONS);
        let catalog = Catalog::open(&store, None).await.unwrap();
        for id in 0..30 {
            catalog.save(funnel("acme", id), Expect::Absent).await.unwrap();
        }
        assert!(!asleep.write(1, &Vec::new()).await.unwrap());
        let current = Catalog::open(&store, None).await.unwrap().current();
        assert_eq!((current.revision(), current.all().count()), (30, 30));
    }
}

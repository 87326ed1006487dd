//! Changing the definitions, and following the changes that other pods make.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use tokio::sync::{Mutex, watch};

use super::{
    Definitions, Origin, POLL, Saved, definitions::Stored, funnel_files::FunnelFiles, metrics, snapshot::Snapshot,
};
use crate::{
    model::{Funnel, FunnelKey, Invalid},
    store::Store,
};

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
pub struct Catalog(Arc<Inner>);

struct Inner {
    stored: Mutex<Snapshot<Vec<Stored>>>,
    current: watch::Sender<Arc<Definitions>>,
}

impl Catalog {
    /// Reads the store's definitions, then loads the file or folder at `path` into it.
    pub async fn open(store: &Store, path: Option<&Path>) -> anyhow::Result<Self> {
        let stored = Mutex::new(Snapshot::new(store, "definitions"));
        let catalog = Self(Arc::new(Inner { stored, current: watch::Sender::default() }));
        catalog.refresh().await?;
        if let Some(path) = path {
            let files = FunnelFiles::read(path)?;
            catalog.load(&files).await?;
            tokio::spawn(follow_files(Arc::downgrade(&catalog.0), path.to_owned(), files));
        }
        tokio::spawn(follow_store(Arc::downgrade(&catalog.0)));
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
        self.catch_up(&mut *self.0.stored.lock().await).await
    }

    pub async fn save(&self, funnel: Funnel, expect: Expect<'_>) -> Result<Saved, EditError> {
        let funnel = Arc::new(funnel);
        self.edit(|all| {
            expect.check(&funnel.key, all)?;
            all.insert(funnel.clone(), Origin::Api);
            Ok(())
        })
        .await?;
        Ok(Saved { funnel, origin: Origin::Api })
    }

    pub async fn delete(&self, key: &FunnelKey, if_match: &str) -> Result<(), EditError> {
        self.edit(|all| Expect::Matching(if_match).check(key, all).map(|()| all.remove(key))).await
    }

    async fn load(&self, files: &FunnelFiles) -> Result<(), EditError> {
        let funnels = files.funnels()?;
        self.edit(|all| {
            all.replace_files(&funnels);
            Ok(())
        })
        .await
    }

    /// Applies a change to the newest definitions, anew whenever another pod got in first.
    async fn edit(&self, change: impl Fn(&mut Definitions) -> Result<(), EditError>) -> Result<(), EditError> {
        let mut stored = self.0.stored.lock().await;
        loop {
            self.catch_up(&mut stored).await?;
            let current = self.current();
            let mut next = Definitions::clone(&current);
            change(&mut next)?;
            next.check_limit()?;
            let document = next.to_stored();
            if document == current.to_stored() {
                return Ok(());
            }
            if stored.write(&document).await? {
                return Ok(self.announce(current.revision() + 1, &document)?);
            }
        }
    }

    async fn catch_up(&self, stored: &mut Snapshot<Vec<Stored>>) -> anyhow::Result<()> {
        stored.read_newer(|revision, document| self.announce(revision, &document)).await
    }

    fn announce(&self, revision: u64, document: &[Stored]) -> anyhow::Result<()> {
        let next = self.current().followed_by(revision, document)?;
        metrics::FUNNELS.set(document.len() as i64);
        self.0.current.send_replace(Arc::new(next));
        Ok(())
    }
}

impl Expect<'_> {
    fn check(self, key: &FunnelKey, all: &Definitions) -> Result<(), EditError> {
        let fault = match (self, all.saved(key)) {
            (Self::Absent, None) => return Ok(()),
            (Self::Absent, Some(_)) => EditError::Exists,
            (Self::Matching(_), None) => EditError::NotFound,
            (Self::Matching(_), Some(saved)) if saved.origin == Origin::File => EditError::ReadOnly,
            (Self::Matching(tags), Some(saved)) if tags == "*" || tags.contains(&saved.etag()) => return Ok(()),
            (Self::Matching(_), Some(_)) => EditError::Changed,
        };
        Err(fault(key.clone()))
    }
}

async fn next_poll(catalog: &Weak<Inner>) -> Option<Catalog> {
    tokio::time::sleep(POLL).await;
    catalog.upgrade().map(Catalog)
}

async fn follow_store(catalog: Weak<Inner>) {
    let mut failing = false;
    while let Some(catalog) = next_poll(&catalog).await {
        let outcome = catalog.refresh().await;
        if let (Err(error), false) = (&outcome, failing) {
            tracing::warn!("cannot read the funnel definitions; going on with those at hand: {error:#}");
        }
        failing = outcome.is_err();
    }
}

/// A pod loads its files when they change, never because the store differs from them. So pods that hold
/// different files during a rollout do not undo each other: the last change stands.
async fn follow_files(catalog: Weak<Inner>, path: PathBuf, mut loaded: FunnelFiles) {
    let (mut previous, mut complaint) = (loaded.clone(), None);
    while let Some(catalog) = next_poll(&catalog).await {
        let outcome = match FunnelFiles::read(&path) {
            Ok(files) if files == loaded => Ok(()),
            // Files must hold still for a poll, or a funnel on its way from one to another would lose its counts.
            Ok(files) if files != previous => {
                previous = files;
                continue;
            }
            Ok(files) => catalog.load(&files).await.map_err(anyhow::Error::from).map(|()| {
                tracing::info!(path = %path.display(), "loaded the changed funnels");
                loaded = files;
            }),
            Err(error) => Err(error),
        };
        let problem = outcome.err().map(|error| format!("{error:#}"));
        metrics::FILES_REFUSED.set(problem.is_some().into());
        if let Some(problem) = problem.as_ref().filter(|_| problem != complaint) {
            tracing::error!("the funnels stay as they were: {problem}");
        }
        complaint = problem;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::catalog::MAX_FUNNELS_PER_TENANT;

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
    async fn a_pod_that_slept_through_a_clean_up_loses_no_edit() {
        let store = Store::in_memory(1).await.unwrap();
        let (mut asleep, catalog) = (Snapshot::new(&store, "definitions"), Catalog::open(&store, None).await.unwrap());
        for id in 0..30 {
            catalog.save(funnel("acme", id), Expect::Absent).await.unwrap();
        }
        assert!(!asleep.write(&Vec::<Stored>::new()).await.unwrap());
        let current = Catalog::open(&store, None).await.unwrap().current();
        assert_eq!((current.revision(), current.all().count()), (30, 30));
    }
}

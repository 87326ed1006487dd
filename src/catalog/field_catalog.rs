//! Shares the event types, fields and common values that each tenant's events have had, through the store.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::Mutex;

use super::metrics;
use super::observer::{Observations, Observer};
use super::poller::{POLL_INTERVAL, Poller};
use super::snapshots::{ConflictBackoff, Snapshots};
use super::stored::SeenDocument;
use super::tenant_fields::{FieldsByTenant, Suggestions, Totals};
use crate::model::{UserKey, Vocabulary};
use crate::store::Store;

/// How many events of a poll are read beyond those that must be. A quiet stream is so read whole.
const SPARE_READS: u32 = 300;

/// A cheap clone. Between erasures it only grows, so pods merge what they know and never conflict.
#[derive(Clone)]
pub struct FieldCatalog(Arc<FieldCatalogState>);

struct FieldCatalogState {
    observations: Arc<Observations>,
    snapshots: Snapshots<SeenDocument>,
    /// Held while the store is read or written.
    newest_read: tokio::sync::Mutex<u64>,
    /// The totals at the last write.
    saved: Mutex<Totals>,
}

/// Only the newest is kept, since older ones may hold what has been erased.
fn snapshots(store: &Store) -> Snapshots<SeenDocument> {
    Snapshots::new(store, "seen", 1)
}

/// Takes these users out of the tenant's suggestions in the store. Every pod follows when it next reads them.
///
/// Call it once every event that the erasure covers has been read: a pod then drops what it has not yet stored.
pub async fn forget_users(store: &Store, tenant: &str, users: &[UserKey]) -> Result<()> {
    let snapshots = snapshots(store);
    let mut backoff = ConflictBackoff::new();
    loop {
        let mut known = FieldsByTenant::default();
        let mut next = 1;
        if let Some((number, document)) = snapshots.newer_than(0).await? {
            known.merge(&document);
            next = number + 1;
        }
        known.forget(tenant, users, next);
        if snapshots.write(next, &known.to_document()).await? {
            return snapshots.delete_old().await;
        }
        backoff.wait().await?;
    }
}

impl FieldCatalog {
    /// Reads what the store holds, and keeps in step with it while any clone lives.
    pub async fn open(store: &Store) -> Result<Self> {
        let observations = Observations { known: Mutex::default(), spare_reads: AtomicU32::new(10 * SPARE_READS) };
        let catalog = Self(Arc::new(FieldCatalogState {
            observations: Arc::new(observations),
            snapshots: snapshots(store),
            newest_read: 0.into(),
            saved: Mutex::default(),
        }));
        catalog.refresh().await?;
        tokio::spawn(keep_in_step(Poller::new(&catalog.0, "cannot share the event types and fields seen")));
        Ok(catalog)
    }

    /// One for each thread and decoder: an observer remembers the decoder's slots.
    pub fn observer(&self) -> Observer {
        Observer::new(Arc::clone(&self.0.observations))
    }

    pub fn tenants(&self) -> Vec<String> {
        self.known().tenants()
    }

    pub fn vocabulary(&self, tenant: &str) -> Vocabulary {
        self.known().vocabulary(tenant)
    }

    /// Reads the store first, so that no pod shows what a complete erasure has removed.
    pub async fn suggestions(&self, tenant: &str) -> Result<Suggestions> {
        self.refresh().await?;
        Ok(self.known().suggestions(tenant))
    }

    /// Stores the event types and fields seen so far. Events before a checkpoint are never read again, so a name that
    /// was lost with its process would be warned of as never seen.
    pub async fn save_names(&self) -> Result<()> {
        let learnt = self.known().totals().name_changes;
        if learnt == self.0.saved.lock().name_changes {
            return Ok(());
        }
        self.sync().await
    }

    /// Takes in what other pods have seen, and stores what this one has. Runs by itself; call it before exiting.
    pub async fn sync(&self) -> Result<()> {
        let mut newest_read = self.0.newest_read.lock().await;
        let mut backoff = ConflictBackoff::new();
        loop {
            self.read_newer(&mut newest_read).await?;
            let totals = self.known().totals();
            if totals.changes == self.0.saved.lock().changes {
                return Ok(());
            }
            let document = self.known().to_document();
            if self.0.snapshots.write(*newest_read + 1, &document).await? {
                *newest_read += 1;
                *self.0.saved.lock() = totals;
                return Ok(());
            }
            backoff.wait().await?;
        }
    }

    async fn refresh(&self) -> Result<()> {
        self.read_newer(&mut *self.0.newest_read.lock().await).await
    }

    async fn read_newer(&self, newest_read: &mut u64) -> Result<()> {
        if let Some((number, document)) = self.0.snapshots.newer_than(*newest_read).await? {
            self.known().merge(&document);
            *newest_read = number;
        }
        Ok(())
    }

    fn known(&self) -> parking_lot::MutexGuard<'_, FieldsByTenant> {
        self.0.observations.known.lock()
    }
}

async fn keep_in_step(mut poller: Poller<FieldCatalogState>) {
    let mut took = Duration::ZERO;
    // With very many tenants the document is large, and sharing it must not crowd out the counting.
    while let Some(catalog) = poller.after((took * 20).clamp(POLL_INTERVAL, 30 * POLL_INTERVAL)).await.map(FieldCatalog)
    {
        let started = Instant::now();
        catalog.0.observations.spare_reads.fetch_max(SPARE_READS, Relaxed);
        poller.report(catalog.sync().await);
        took = started.elapsed();

        let is_full = catalog.known().is_full();
        if is_full && metrics::SUGGESTIONS_FULL.get() == 0 {
            tracing::warn!("suggestions are at their limit: further tenants get none. Counts are not affected");
        }
        metrics::SUGGESTIONS_FULL.set(is_full.into());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::catalog::tenant_fields::witness;
    use crate::model::{Funnel, Query};

    fn learn(pod: &FieldCatalog, user: &str, event_type: &str, field: &str) {
        let witnesses = [witness(UserKey::new("acme", user))];
        let mut known = pod.known();
        let mut tenant = known.edit("acme").unwrap();
        tenant.add_event_type(event_type, &witnesses);
        tenant.add_field(field, &witnesses);
    }

    async fn fields(pod: &FieldCatalog) -> Vec<String> {
        pod.suggestions("acme").await.unwrap().fields.into_keys().collect()
    }

    #[tokio::test]
    async fn a_pod_that_has_not_heard_of_an_erasure_brings_nothing_back_and_warns_of_nothing_it_saw() {
        let store = Store::in_memory(1).await.unwrap();
        let stale = FieldCatalog::open(&store).await.unwrap();
        learn(&stale, "ben", "visit", "plan");
        learn(&stale, "ana", "visit", "stored-of-ana");
        stale.sync().await.unwrap();
        learn(&stale, "ana", "only-ana", "unstored-of-ana");

        forget_users(&store, "acme", &[UserKey::new("acme", "ana")]).await.unwrap();
        stale.sync().await.unwrap();
        let fresh = FieldCatalog::open(&store).await.unwrap();
        assert_eq!([fields(&stale).await, fields(&fresh).await], [["plan"], ["plan"]]);
        assert_eq!(store.documents("seen").numbers(0).await.unwrap().len(), 1);

        let steps = json!([{"event_type": "only-ana"}, {"event_type": "vist"}]);
        let funnels = Funnel::all_in(&json!({"funnel_id": "f", "steps": steps, "conversion_window": "1h"})).unwrap();
        let warnings = fresh.vocabulary("acme").warnings(&funnels[0], &Query::default());
        assert_eq!(warnings, ["The event type \"vist\" was never seen. The nearest that was is \"visit\"."]);
    }

    #[tokio::test]
    async fn version_1_is_read_whole_and_an_erasure_clears_what_has_no_witness() {
        let store = Store::in_memory(1).await.unwrap();
        let tenant = json!({"event_types": {"visit": ["email", "plan"]}, "fields": {"email": ["ana@a"], "plan": []}});
        for number in 1..=3 {
            store.documents("seen").create(number, &json!({"acme": tenant, "version": tenant})).await.unwrap();
        }
        let pod = FieldCatalog::open(&store).await.unwrap();
        assert_eq!(json!(pod.suggestions("acme").await.unwrap()), tenant);
        learn(&pod, "ben", "visit", "plan");
        pod.sync().await.unwrap();

        forget_users(&store, "acme", &[UserKey::new("acme", "ana")]).await.unwrap();
        let left = json!({"event_types": {"visit": ["plan"]}, "fields": {"plan": []}});
        assert_eq!(json!(pod.suggestions("acme").await.unwrap()), left);
        assert_eq!(json!(pod.suggestions("version").await.unwrap()), tenant);
    }
}

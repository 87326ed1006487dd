//! Takes requests to erase people, and settles them.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::people::{self, ErasureTarget};
use super::status::{ErasureStatus, statuses};
use crate::batch::{self, Error};
use crate::history::{Erasure, History, InputEnd, Snapshot};
use crate::{catalog, chores};

/// How long a request looks for linked ids. Any that it misses, its follow-up finds.
const LINK_SEARCH_TIMEOUT: Duration = Duration::from_secs(5);
const LINK_SEARCHES_AT_ONCE: usize = 2;

/// A cheap clone.
#[derive(Clone)]
pub struct Eraser(Arc<EraserInner>);

struct EraserInner {
    history: History,
    /// Its results may name an erased user.
    batch: batch::Service,
    link_searches: Arc<Semaphore>,
}

impl Eraser {
    /// Settles erasures on the current runtime until the last clone is dropped.
    pub fn start(history: History, batch: batch::Service) -> Self {
        let inner =
            Arc::new(EraserInner { history, batch, link_searches: Semaphore::new(LINK_SEARCHES_AT_ONCE).into() });
        chores::repeat(&inner, "settling erasures", chores::SECOND, async |inner| {
            Self(inner).settle_ready_requests().await
        });
        Self(inner)
    }

    /// Erases each person that `target` names, whole. `ends` is where each input partition ends now.
    pub async fn erase(
        &self,
        tenant: &str,
        target: &ErasureTarget,
        ends: Vec<InputEnd>,
    ) -> Result<ErasureStatus, Error> {
        let named = Erasure { ends, ..target.to_request(tenant, crate::now())? };
        self.0.history.erasures().borrow().check_room_for(&named)?;
        let request = match tokio::time::timeout(LINK_SEARCH_TIMEOUT, self.widen(named.clone())).await {
            Ok(Ok(widened)) => widened,
            Ok(Err(error)) => {
                tracing::warn!("an erasure's linked ids were not found, which will be tried again: {error:#}");
                named
            }
            Err(_) => named,
        };
        let id = self.0.history.erasure_log().request(request).await?;
        Ok(self.status(id).await?.context("the erasure is not in the store")?)
    }

    pub async fn status(&self, id: u64) -> Result<Option<ErasureStatus>> {
        let erasures = self.0.history.erasure_log().refresh().await?;
        let Some(request) = erasures.request(id) else { return Ok(None) };
        Ok(statuses(&self.0.history, &erasures, &[request]).await?.pop())
    }

    /// Up to `limit` of a tenant's erasures with ids below `before`, newest first.
    pub async fn list(&self, tenant: &str, before: u64, limit: usize) -> Result<Vec<ErasureStatus>> {
        let erasures = self.0.history.erasure_log().refresh().await?;
        let requests = erasures.requests_of(tenant).rev().filter(|request| request.number < before);
        let requests: Vec<_> = requests.take(limit).collect();
        statuses(&self.0.history, &erasures, &requests).await
    }

    async fn widen(&self, request: Erasure) -> Result<Erasure> {
        // The search holds its turn to its end, also when the request has stopped waiting for it.
        let turn = Arc::clone(&self.0.link_searches).acquire_owned().await?;
        let snapshot = self.0.history.snapshot(&request.tenant).await?;
        spawn_blocking(move || {
            let _turn = turn;
            people::widen(request, &snapshot)
        })
        .await?
    }

    /// Writes the follow-up of each request that every partition's checkpoint has applied.
    async fn settle_ready_requests(&self) -> Result<()> {
        let history = &self.0.history;
        let erasures = Arc::clone(&history.erasures().borrow());
        for request in erasures.unsettled() {
            let snapshot = history.snapshot(&request.tenant).await?;
            // Partitions apply erasures in order, so no later one is ready either.
            if snapshot.erasures_applied < request.number {
                break;
            }
            if chores::claim(history.store(), &format!("settle-{}-{}", request.number, chores::round())).await? {
                self.settle(Arc::clone(request), snapshot).await?;
            }
        }
        Ok(())
    }

    async fn settle(&self, request: Arc<Erasure>, snapshot: Snapshot) -> Result<()> {
        let searched = Arc::clone(&request);
        let missed = spawn_blocking(move || people::missed_by(&searched, snapshot)).await??;
        // Results since the request may name the ids that it missed.
        let voided_below = if missed.is_empty() { request.number } else { u64::MAX };
        self.0.batch.remove_results(&request.tenant, voided_below).await?;
        let ids = [request.users.as_slice(), &missed].concat();
        catalog::forget_users(self.0.history.store(), &request.tenant, &ids).await?;
        self.0.history.erasure_log().settle(request.number, missed).await
    }
}

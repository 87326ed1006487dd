//! Erasing a user, and following how far that has got.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Error, Service};
use crate::history::{Erasure, LinkedIds, Snapshot, StoredFile};
use crate::model::{Invalid, UserKey, check_id, rfc3339};

/// How long a request looks for linked ids. Any that it misses, its sequel finds.
const LOOK_FOR_LINKS: Duration = Duration::from_secs(5);

/// How far the erasure of a user has got. They are out of every batch answer from the start.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ErasureStatus {
    pub erasure_id: u64,
    pub tenant_id: String,
    pub requested_at: String,
    /// The user's id and those linked to it.
    pub ids_erased: usize,
    /// The kept checkpoints and imported files that may still hold something of the user.
    pub copies_left: usize,
    /// No checkpoint or import holds anything of the user.
    pub complete: bool,
}

impl Service {
    /// Erases a user and the ids linked to them. `ends` is where each partition's log ends now: later events count anew.
    pub async fn erase(&self, tenant: &str, user: &str, ends: Vec<i64>) -> Result<ErasureStatus, Error> {
        check_id("tenant_id", tenant)?;
        if user.is_empty() {
            return Err(Invalid::new("user_id", "must not be empty").into());
        }
        let user = UserKey::new(tenant, user);
        let linked = tokio::time::timeout(LOOK_FOR_LINKS, ids_of(self.snapshot(tenant).await?, user, u64::MAX)).await;
        let users =
            [user].into_iter().chain(linked.unwrap_or(Ok(Vec::new()))?.into_iter().filter(|id| *id != user)).collect();
        let id = self.0.erasures.request(tenant, users, ends).await?;
        Ok(self.erasure(id).await?.context("the erasure is not in the store")?)
    }

    pub async fn erasure(&self, id: u64) -> Result<Option<ErasureStatus>, Error> {
        let erasures = self.0.erasures.refresh().await?;
        let Some(request) = erasures.request(id) else { return Ok(None) };
        let (store, sequel) = (&self.0.setup.store, erasures.sequel_of(id));
        let last = sequel.filter(|sequel| !sequel.users.is_empty()).map_or(id, |sequel| sequel.number);
        let may_hold = |file: &StoredFile| file.about.may_have_tenant(&request.tenant) && request.may_touch(file);

        let mut copies_left = self.imports().await?.files()?.iter().filter(|file| may_hold(file)).count();
        for partition in 0..store.partitions() {
            for manifest in store.checkpoints(partition).await? {
                let in_state = manifest.progress.is_some_and(|progress| progress.erasures_applied < last);
                copies_left +=
                    usize::from(in_state || StoredFile::all(&manifest.events, Some(partition))?.iter().any(may_hold));
            }
        }
        Ok(Some(ErasureStatus {
            erasure_id: id,
            tenant_id: request.tenant.clone(),
            requested_at: rfc3339(request.requested_at),
            ids_erased: request.users.len() + sequel.map_or(0, |sequel| sequel.users.len()),
            copies_left,
            complete: copies_left == 0 && sequel.is_some(),
        }))
    }

    /// Writes the sequel of each request whose events checkpoints now hold.
    pub(super) async fn settle_erasures(&self, round: i64) -> Result<()> {
        let erasures = Arc::clone(&self.erasures().borrow());
        for request in erasures.unsettled() {
            let snapshot = self.snapshot(&request.tenant).await?;
            // Later requests end no earlier.
            if request.ends.iter().zip(&snapshot.next_offsets).any(|(end, next)| next < end) {
                break;
            }
            if self.0.board.claim(&format!("settle-{}-{round}", request.number)).await? {
                self.settle(request, snapshot).await?;
            }
        }
        Ok(())
    }

    async fn settle(&self, request: &Erasure, snapshot: Snapshot) -> Result<()> {
        let mut linked =
            ids_of(snapshot, *request.users.first().context("an erasure has no user")?, request.number).await?;
        linked.retain(|id| !request.users.contains(id));
        self.0.board.remove_voided(request).await?;
        self.0.erasures.settle(request, linked).await
    }
}

/// By the links that the requests before `erasure` leave.
async fn ids_of(snapshot: Snapshot, user: UserKey, erasure: u64) -> Result<Vec<UserKey>> {
    let find = move || LinkedIds::find(&snapshot.tenant, [user], &|visit| snapshot.each_claim(erasure - 1, visit));
    Ok(tokio::task::spawn_blocking(find).await??.keys().into_iter().collect())
}

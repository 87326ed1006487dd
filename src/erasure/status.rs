//! How far erasures have got.

use std::sync::Arc;

use anyhow::Result;
use hashbrown::HashSet;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::history::{Erasure, Erasures, History, StoredFile};
use crate::model::rfc3339;

/// How far an erasure has got. Its users are out of every batch answer from the start.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ErasureStatus {
    pub erasure_id: u64,
    pub tenant_id: String,
    pub requested_at: String,
    /// The ids that were named, and those linked to them.
    pub ids_erased: usize,
    /// The kept checkpoints and imported files that may still hold something of the users.
    pub copies_left: usize,
    /// No checkpoint or import holds anything of the users.
    pub complete: bool,
}

/// The status of each request, from one reading of the checkpoints.
pub(super) async fn statuses(
    history: &History,
    erasures: &Erasures,
    requests: &[&Arc<Erasure>],
) -> Result<Vec<ErasureStatus>> {
    // Each request with its follow-up, if it has one.
    let entries: Vec<Vec<&Arc<Erasure>>> = requests
        .iter()
        .map(|&request| [request].into_iter().chain(erasures.follow_up_of(request.number)).collect())
        .collect();
    let mut copies_left = vec![0; requests.len()];
    let mut count_copy = |holds: &dyn Fn(&Erasure) -> bool| {
        for (entries, copies) in entries.iter().zip(&mut copies_left) {
            *copies += usize::from(entries.iter().any(|entry| !entry.users.is_empty() && holds(entry)));
        }
    };
    for file in history.imports().await?.files()? {
        count_copy(&|erasure| erasure.may_touch(&file));
    }
    let store = history.store();
    for partition in 0..store.partitions() {
        for manifest in store.checkpoints(partition).await? {
            let files = StoredFile::all(&manifest.events, Some(partition))?;
            let gone_from_state = manifest.progress.map_or(u64::MAX, |progress| progress.erasures_purged());
            count_copy(&|erasure| gone_from_state < erasure.number || files.iter().any(|file| erasure.may_touch(file)));
        }
    }
    Ok(entries.iter().zip(copies_left).map(|(entries, copies_left)| status(entries, copies_left)).collect())
}

fn status(entries: &[&Arc<Erasure>], copies_left: usize) -> ErasureStatus {
    let request = entries[0];
    // A user id and the anonymous id of the same text count as one id.
    let texts: HashSet<_> = entries.iter().flat_map(|entry| &entry.users).map(|key| key.namesake().min(*key)).collect();
    ErasureStatus {
        erasure_id: request.number,
        tenant_id: request.tenant.clone(),
        requested_at: rfc3339(request.requested_at),
        ids_erased: texts.len(),
        copies_left,
        complete: copies_left == 0 && entries.len() > 1,
    }
}

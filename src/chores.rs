//! Work that a process does unasked, again and again.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use object_store::{Error, PutMode, path::Path};

use crate::model::Millis;
use crate::store::Store;

/// The store's folder for claims and batch jobs, all of which are deleted after about a day.
pub const FOLDER: &str = "jobs";
pub const SECOND: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);
const ROUND: Millis = 10 * 60_000;

/// Runs `chore` on the current runtime every `period`, until `owner` is dropped.
pub fn repeat<T, F>(owner: &Arc<T>, name: &'static str, period: Duration, chore: impl Fn(Arc<T>) -> F + Send + 'static)
where
    T: Send + Sync + 'static,
    F: Future<Output = Result<()>> + Send,
{
    let owner = Arc::downgrade(owner);
    tokio::spawn(async move {
        while let Some(owner) = owner.upgrade() {
            match chore(owner).await {
                Ok(()) => tokio::time::sleep(period).await,
                Err(error) => {
                    tracing::warn!("{name} failed, and will be tried again: {error:#}");
                    tokio::time::sleep(period.max(PAUSE_AFTER_FAILURE)).await;
                }
            }
        }
    });
}

/// Changes every ten minutes. A claim with this in its name lapses, so a chore whose process died is taken up again.
pub fn round() -> i64 {
    crate::now() / ROUND
}

/// For a chore that one process is enough for. True for the first process to claim the name.
pub async fn claim(store: &Store, name: &str) -> Result<bool> {
    match store.objects().put_opts(&Path::from_iter([FOLDER, name]), "claimed".into(), PutMode::Create.into()).await {
        Ok(_) => Ok(true),
        Err(Error::AlreadyExists { .. }) => Ok(false),
        Err(error) => Err(error).context("cannot write to the store"),
    }
}

//! What processes tell each other of their jobs, through the store.

use std::time::Duration;

use anyhow::{Context, Result};
use backon::{ConstantBuilder, Retryable};
use bytes::Bytes;
use futures::TryStreamExt;
use object_store::{Error, ObjectMeta, ObjectStoreExt, path::Path};

use super::job::{Job, JobRecord};
use super::slot::JobSlot;
use super::spec::tenant_prefix;
use crate::chores::{self, FOLDER};
use crate::history::History;
use crate::model::{DAY, HOUR, Millis};

/// How often a job under way is posted.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// How often a caller that waits for another process's job looks at it.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// Long enough for a result to last from one nightly run to the next.
const KEEP_JOBS: Millis = DAY + 2 * HOUR;

pub struct JobStore {
    history: History,
}

/// Any text makes one segment of the path.
fn path(name: &str) -> Path {
    Path::from_iter([FOLDER, name])
}

impl JobStore {
    pub fn new(history: History) -> Self {
        Self { history }
    }

    /// Shows the slot's job to every process, and gives it.
    pub async fn post(&self, slot: &JobSlot) -> Result<Job> {
        let _turn = slot.posting.lock().await;
        slot.state.send_modify(|state| state.posted = true);
        let record = slot.record().context("the job has not begun")?.checked(&self.history.erasures().borrow());
        let posted = self
            .history
            .store()
            .objects()
            .put(&path(&format!("{}.json", slot.id)), serde_json::to_vec(&record)?.into())
            .await;
        posted.map(|_| record.job).context("cannot write the job to the store")
    }

    pub async fn read(&self, id: &str) -> Result<Option<JobRecord>> {
        if id.len() > 64 || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(None);
        }
        Ok(self.get(&format!("{id}.json")).await?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    /// The job once it has ended, or as it stands after `patience`.
    pub async fn wait_for_end(&self, id: &str, patience: Duration) -> Result<Option<JobRecord>> {
        // The error of an attempt is the job that is still under way.
        let attempt = || async {
            match self.read(id).await {
                Ok(Some(record)) if record.is_under_way() => Err(Box::new(record)),
                outcome => Ok(outcome),
            }
        };
        let polls = patience.div_duration_f64(POLL_INTERVAL) as usize;
        let polling = attempt.retry(ConstantBuilder::new().with_delay(POLL_INTERVAL).with_max_times(polls));
        polling.await.unwrap_or_else(|under_way| Ok(Some(*under_way)))
    }

    /// Asks the process that runs the job to stop it, and gives that a few heartbeats to do so.
    pub async fn request_cancel(&self, id: &str) -> Result<()> {
        if let Some(record) = self.read(id).await?.filter(JobRecord::is_under_way) {
            chores::claim(self.history.store(), &format!("cancel-{}", record.run)).await?;
            self.wait_for_end(id, HEARTBEAT * 3).await?;
        }
        Ok(())
    }

    pub async fn is_cancelled(&self, run: u64) -> Result<bool> {
        Ok(self.get(&format!("cancel-{run}")).await?.is_some())
    }

    /// Removes old jobs and claims, unless another process has in this round.
    pub async fn remove_old(&self) -> Result<()> {
        if !chores::claim(self.history.store(), &format!("jobs-{}", chores::round())).await? {
            return Ok(());
        }
        let time = crate::now() - KEEP_JOBS;
        for object in self.list().await?.iter().filter(|object| object.last_modified.timestamp_millis() < time) {
            found(self.history.store().objects().delete(&object.location).await)?;
        }
        Ok(())
    }

    /// Removes the tenant's results from before an erasure: they may name its users.
    pub async fn remove_results(&self, tenant: &str, erasure: u64) -> Result<()> {
        let prefix = tenant_prefix(tenant);
        for object in self.list().await? {
            let id = object.location.filename().and_then(|name| name.strip_suffix(".json"));
            if let Some(id) = id.filter(|id| id.starts_with(&prefix))
                && self.read(id).await?.is_some_and(|record| record.erasure < erasure)
            {
                found(self.history.store().objects().delete(&object.location).await)?;
            }
        }
        Ok(())
    }

    async fn list(&self) -> Result<Vec<ObjectMeta>> {
        self.history
            .store()
            .objects()
            .list(Some(&FOLDER.into()))
            .try_collect()
            .await
            .context("cannot list the jobs in the store")
    }

    async fn get(&self, name: &str) -> Result<Option<Bytes>> {
        found(async { self.history.store().objects().get(&path(name)).await?.bytes().await }.await)
    }
}

fn found<T>(outcome: object_store::Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(Error::NotFound { .. }) => Ok(None),
        outcome => outcome.map(Some).context("cannot reach the jobs in the store"),
    }
}

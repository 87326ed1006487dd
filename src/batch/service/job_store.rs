//! What processes tell each other of their jobs, through the store.

use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::TryStreamExt;
use object_store::{Error, ObjectMeta, ObjectStoreExt, path::Path};
use serde::{Deserialize, Serialize};

use super::job::{Job, JobStatus, Slot};
use super::run::tenant_prefix;
use crate::chores::{self, FOLDER};
use crate::history::{Erasures, History};
use crate::model::Millis;

/// How often a job under way is posted.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// A job that has not been posted for this long has lost its process.
const SILENCE: Millis = 20_000;

#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    pub job: Job,
    /// When the result was worked out; without one, when this was written.
    pub at: Millis,
    /// The tenant's newest erasure when the job began.
    pub erasure: u64,
    /// The nonce of the run under way.
    pub run: u64,
    pub inputs: Option<u64>,
}

impl Record {
    fn is_unfinished(&self) -> bool {
        matches!(self.job.status, JobStatus::Queued | JobStatus::Running)
    }

    pub fn is_under_way(&self) -> bool {
        self.is_unfinished() && crate::now() - self.at < SILENCE
    }

    /// Fails the job if it is void or has lost its process.
    pub fn checked(self, erasures: &Erasures) -> Self {
        let cause = if erasures.newest_of(&self.job.tenant_id) > self.erasure {
            "a user has been erased since the job began; ask again"
        } else if self.is_unfinished() && !self.is_under_way() {
            "the process that ran the job has gone; ask again"
        } else {
            return self;
        };
        Self { job: Job { status: JobStatus::Failed, result: None, error: Some(cause.to_owned()), ..self.job }, ..self }
    }
}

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
    pub async fn post(&self, slot: &Slot) -> Result<Job> {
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

    pub async fn read(&self, id: &str) -> Result<Option<Record>> {
        if id.len() > 64 || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(None);
        }
        Ok(self.get(&format!("{id}.json")).await?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    /// Asks the process that runs the job to stop it, and gives that a few heartbeats to do so.
    pub async fn request_cancel(&self, id: &str) -> Result<()> {
        for _ in 0..12 {
            let Some(record) = self.read(id).await?.filter(Record::is_under_way) else { break };
            chores::claim(self.history.store(), &format!("cancel-{}", record.run)).await?;
            tokio::time::sleep(HEARTBEAT / 4).await;
        }
        Ok(())
    }

    pub async fn is_cancelled(&self, run: u64) -> Result<bool> {
        Ok(self.get(&format!("cancel-{run}")).await?.is_some())
    }

    pub async fn remove_older_than(&self, time: Millis) -> Result<()> {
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

//! The running process: it owns partitions, feeds them, checkpoints them, and answers for all of them.

mod checkpoint;
mod chores;
mod context;
mod feed;
mod group;
mod intake;
mod log;
mod metrics;
mod outbox;
mod ownership;
mod peers;
mod query;
mod settings;
mod start;
mod status;
mod task;
mod worker;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use self::context::Context;
pub use self::feed::Input;
pub use self::outbox::Rejected;
pub use self::peers::PEER_PATH;
pub use self::settings::Settings;
pub use self::start::{Consent, Setup};
pub use self::status::{PartitionStatus, Status};
use crate::batch;
use crate::catalog::{Catalog, Seen};
use crate::erasure::{Eraser, ErasureStatus, ErasureTarget};
use crate::history::{History, InputEnd};
use crate::model::{FunnelKey, Invalid};

/// Why a request got no answer, by what the caller can do about it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("tenant {:?} has no funnel {:?}", .0.tenant, .0.funnel)]
    NoSuchFunnel(FunnelKey),
    /// Only the batch path could answer, and it was ruled out or has no events.
    #[error("{0}")]
    NeedsBatch(String),
    /// A partition's owner does not answer. Trying again may help.
    #[error("{0}")]
    Unavailable(String),
    #[error("the peer secret is wrong: the two processes do not share a store")]
    NotAPeer,
    #[error(transparent)]
    Batch(#[from] batch::Error),
    #[error("{0:#}")]
    Failed(#[from] anyhow::Error),
}

/// A cheap clone.
#[derive(Clone)]
pub struct Node(Arc<Context>);

impl Node {
    pub fn catalog(&self) -> &Catalog {
        &self.0.catalog
    }

    pub fn seen(&self) -> &Seen {
        &self.0.seen
    }

    pub fn batch(&self) -> &batch::Service {
        &self.0.batch
    }

    pub fn history(&self) -> &History {
        &self.0.history
    }

    pub fn eraser(&self) -> &Eraser {
        &self.0.eraser
    }

    /// From when the partitions that it was first given are open, so that a rolling update waits for their restore.
    /// Later moves do not count: any process answers any query.
    pub fn is_ready(&self) -> bool {
        self.0.has_opened.load(Ordering::Relaxed) && !self.0.stopping.is_cancelled()
    }

    /// Erases some people's events so far, everywhere.
    pub async fn erase(&self, tenant: &str, target: &ErasureTarget) -> Result<ErasureStatus, Error> {
        let ends = self.0.log_ends().await.map_err(|error| Error::Unavailable(format!("{error:#}")))?;
        let topic = &self.0.store.stream().topic;
        let ends = (0..).zip(ends).map(|(partition, offset)| InputEnd { topic: topic.clone(), partition, offset });
        Ok(self.0.eraser.erase(tenant, target, ends.collect()).await?)
    }
}

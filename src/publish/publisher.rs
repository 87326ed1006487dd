//! The handle by which a process hands its partitions to the publish loop.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::sync::{mpsc, oneshot, watch};

use super::publish_loop::{AttachedPartition, AttachedPartitions, FlushRequest, PublishLoop};
use super::server::RedisServer;
use super::{CountSource, RedisSync, Settings, metrics};
use crate::store::{Epoch, Refusal, Store};

const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

/// Publishes the partitions that this process owns, until the last clone is dropped.
/// Without `redis.url` it does nothing.
#[derive(Clone)]
pub struct Publisher(Option<LoopHandle>);

#[derive(Clone)]
struct LoopHandle {
    partitions: AttachedPartitions,
    flushes: mpsc::Sender<FlushRequest>,
    refusal: watch::Receiver<Option<Refusal>>,
}

impl Publisher {
    /// Fails on bad settings, and if Redis answers and is not ours to write. A Redis that is down is tried again.
    pub async fn start(settings: &Settings, store: &Store) -> Result<Self> {
        let Some(url) = &settings.url else { return Ok(Self(None)) };
        metrics::register();
        let server = RedisServer::new(url, settings)?;
        tracing::info!("counts go to Redis at {}, under the prefix {:?}", server.name, settings.prefix);
        let sync = RedisSync::new(&settings.prefix, &server.name, store)?;
        let partitions = AttachedPartitions::default();
        let publish_loop = PublishLoop::start(server, sync, partitions.clone()).await?;
        let (flushes, flush_requests) = mpsc::channel(1);
        let (refuse, refusal) = watch::channel(None);
        tokio::spawn(async move { refuse.send_replace(publish_loop.run(flush_requests).await) });
        Ok(Self(Some(LoopHandle { partitions, flushes, refusal })))
    }

    pub fn attach(&self, partition: u32, epoch: Epoch, source: Arc<dyn CountSource>) {
        if let Some(handle) = &self.0 {
            handle.partitions.lock().insert(partition, AttachedPartition { epoch, source, shown: None });
        }
    }

    pub fn detach(&self, partition: u32) {
        if let Some(handle) = &self.0 {
            handle.partitions.lock().remove(&partition);
        }
    }

    /// Whether Redis shows the partition up to `next_offset` and `whole_revision`; always so without Redis.
    pub fn shows(&self, partition: u32, next_offset: i64, whole_revision: u64) -> bool {
        let Some(handle) = &self.0 else { return true };
        let shown = handle.partitions.lock().get(&partition).and_then(|attached| attached.shown);
        shown.is_some_and(|(offset, revision)| offset >= next_offset && revision >= whole_revision)
    }

    /// Publishes what has changed, now. For a clean stop; it gives up after a few seconds.
    pub async fn flush(&self) {
        let Some(handle) = &self.0 else { return };
        let (request, answer) = oneshot::channel();
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, futures::future::join(handle.flushes.send(request), answer)).await;
    }

    /// Resolves if Redis turns out not to be ours to write. The process should then stop with this error.
    pub async fn refused(&self) -> Refusal {
        if let Some(mut handle) = self.0.clone()
            && let Some(refusal) = handle.refusal.wait_for(Option::is_some).await.ok().and_then(|it| it.clone())
        {
            return refusal;
        }
        std::future::pending().await
    }
}

/// Checks the settings, and that Redis answers and runs scripts for us. Writes nothing.
/// Gives the server's URL less its credentials; none without `redis.url`.
pub async fn check(settings: &Settings) -> Result<Option<String>> {
    let Some(url) = &settings.url else { return Ok(None) };
    let mut server = RedisServer::new(url, settings)?;
    server.check().await.with_context(|| format!("cannot publish to Redis at {}", server.name))?;
    Ok(Some(server.name))
}

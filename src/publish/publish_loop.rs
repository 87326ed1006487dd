//! The task that connects to Redis and runs a round of publishing whenever one is due.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use redis::{ErrorKind, RedisError};
use tokio::sync::{mpsc, oneshot};

use super::schedule::{HEARTBEAT, PublishDemand, RoundSchedule};
use super::server::RedisServer;
use super::{CountSource, RedisConnection, RedisSync, metrics};
use crate::store::{Epoch, Refusal};

const WARNING_INTERVAL: Duration = Duration::from_secs(30);

pub struct AttachedPartition {
    pub epoch: Epoch,
    pub source: Arc<dyn CountSource>,
    /// The offset and the whole revision up to which Redis shows the partition.
    pub shown: Option<(i64, u64)>,
}

pub type AttachedPartitions = Arc<Mutex<BTreeMap<u32, AttachedPartition>>>;

/// Asks for a round at once. The loop answers by dropping it when that round ends.
pub type FlushRequest = oneshot::Sender<()>;

pub struct PublishLoop {
    server: RedisServer,
    connection: Option<Box<dyn RedisConnection>>,
    sync: RedisSync,
    partitions: AttachedPartitions,
    /// The partitions that `sync` has been given. It follows `partitions` at the start of each round.
    given: BTreeMap<u32, Epoch>,
    /// When the present outage was last logged.
    warned_at: Option<Instant>,
}

impl PublishLoop {
    /// Runs a first round, so that wrong credentials or someone else's prefix stop the start.
    pub async fn start(server: RedisServer, sync: RedisSync, partitions: AttachedPartitions) -> Result<Self> {
        let mut this = Self { server, connection: None, sync, partitions, given: BTreeMap::new(), warned_at: None };
        if let Err(error) = this.round(false).await {
            if Refusal::is_cause_of(&error) || error.downcast_ref().is_some_and(is_denial) {
                return Err(error.context(format!("cannot publish to Redis at {}", this.server.name)));
            }
            this.report_failure(&error);
        }
        Ok(this)
    }

    /// Ends when the last sender is dropped, or with the reason why Redis is not ours to write.
    pub async fn run(mut self, mut flushes: mpsc::Receiver<FlushRequest>) -> Option<Refusal> {
        let mut schedule = RoundSchedule::new(Instant::now());
        let mut audited_at = Instant::now();
        loop {
            let flush = match tokio::time::timeout(schedule.tick(), flushes.recv()).await {
                Ok(request) => Some(request?),
                Err(_) => None,
            };
            let started = Instant::now();
            if !schedule.is_due(started, self.demand()) && flush.is_none() {
                continue;
            }
            let audit = started - audited_at >= HEARTBEAT;
            if audit {
                audited_at = started;
            }
            match self.round(audit).await {
                Ok(cells) => schedule.succeeded(started, Instant::now(), cells),
                Err(error) if Refusal::is_cause_of(&error) => return error.downcast().ok(),
                Err(error) => {
                    self.report_failure(&error);
                    schedule.failed(Instant::now());
                }
            }
        }
    }

    fn demand(&self) -> PublishDemand {
        let mut demand = PublishDemand { has_changes: false, any_at_end: false, all_at_end: true, offset_sum: 0 };
        for attached in self.partitions.lock().values() {
            let position = attached.source.position();
            demand.has_changes |= attached.shown != Some((position.next_offset, position.whole_revision));
            demand.any_at_end |= position.at_end;
            demand.all_at_end &= position.at_end;
            demand.offset_sum += position.next_offset;
        }
        demand
    }

    async fn round(&mut self, audit: bool) -> Result<usize> {
        self.follow_attachments();
        let _timer = metrics::ROUND_SECONDS.start_timer();
        let outcome = self.connect_and_sync(audit).await;
        for (number, attached) in self.partitions.lock().iter_mut() {
            // A partition that was attached anew during the round is not the one that was published.
            attached.shown = self.sync.shown(*number).filter(|_| self.given.get(number) == Some(&attached.epoch));
        }
        metrics::UP.set(outcome.is_ok().into());
        if outcome.is_ok() && self.warned_at.take().is_some() {
            tracing::info!("Redis at {} is back", self.server.name);
        }
        outcome
    }

    async fn connect_and_sync(&mut self, audit: bool) -> Result<usize> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.server.connect().await?,
        };
        let cells = self.sync.round(connection.as_ref(), audit).await?;
        // The connection is kept only after a success: a new one finds the new primary.
        self.connection = Some(connection);
        Ok(cells)
    }

    fn follow_attachments(&mut self) {
        let partitions = self.partitions.lock();
        for (number, _) in self.given.extract_if(.., |number, _| !partitions.contains_key(number)) {
            self.sync.detach(number);
        }
        for (&number, attached) in partitions.iter() {
            if self.given.insert(number, attached.epoch) != Some(attached.epoch) {
                self.sync.attach(number, attached.epoch, Arc::clone(&attached.source));
            }
        }
    }

    fn report_failure(&mut self, error: &anyhow::Error) {
        metrics::FAILURES.inc();
        if self.warned_at.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
            self.warned_at = Some(Instant::now());
            let is_cluster = error.downcast_ref().is_some_and(RedisError::is_cluster_error);
            let hint = if is_cluster { " (a cluster needs a redis+cluster:// URL)" } else { "" };
            tracing::warn!(
                "cannot publish to Redis at {}{hint}: {error}; counting goes on, and so do tries",
                self.server.name
            );
        }
    }
}

fn is_denial(error: &RedisError) -> bool {
    error.kind() == ErrorKind::AuthenticationFailed || matches!(error.code(), Some("NOAUTH" | "NOPERM" | "WRONGPASS"))
}

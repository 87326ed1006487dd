//! The task that runs rounds of publishing, and the handle to it.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use redis::{ErrorKind, RedisError};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::timeout,
};

use super::{
    Connection, Copier, Settings, Source,
    keys::Keys,
    metrics,
    pace::{HEARTBEAT, Outlook, Pace},
    server::Server,
};
use crate::store::{Epoch, Refusal, Store};

const FLUSH_PATIENCE: Duration = Duration::from_secs(3);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(30);

struct Attached {
    epoch: Epoch,
    source: Arc<dyn Source>,
    shown: Option<i64>,
}

type Partitions = Arc<Mutex<BTreeMap<u32, Attached>>>;

/// Publishes the partitions that this process owns, until the last clone is dropped.
/// Without `redis.url` it does nothing.
#[derive(Clone)]
pub struct Publisher(Option<Handle>);

#[derive(Clone)]
struct Handle {
    partitions: Partitions,
    flushes: mpsc::Sender<oneshot::Sender<()>>,
    refusal: watch::Receiver<Option<Refusal>>,
}

impl Publisher {
    /// Fails on bad settings, and if Redis answers and is not ours to write. A Redis that is down is tried again.
    pub async fn start(settings: &Settings, store: &Store) -> Result<Self> {
        let Some(url) = &settings.url else { return Ok(Self(None)) };
        metrics::register();
        let server = Server::new(url, settings)?;
        let copier = Copier::new(&settings.prefix, &server.name, store)?;
        let (partitions, known) = (Partitions::default(), BTreeMap::new());
        let mut task =
            Task { server, connection: None, copier, partitions: partitions.clone(), known, complained: None };
        if let Err(error) = task.round(false).await {
            if Refusal::is_cause_of(&error) || error.downcast_ref().is_some_and(is_denial) {
                return Err(error.context(format!("cannot publish to Redis at {}", task.server.name)));
            }
            task.complain(&error);
        }
        let ((flushes, requests), (refuse, refusal)) = (mpsc::channel(1), watch::channel(None));
        tokio::spawn(async move { refuse.send_replace(task.run(requests).await) });
        Ok(Self(Some(Handle { partitions, flushes, refusal })))
    }

    pub fn attach(&self, partition: u32, epoch: Epoch, source: Arc<dyn Source>) {
        if let Some(handle) = &self.0 {
            handle.partitions.lock().insert(partition, Attached { epoch, source, shown: None });
        }
    }

    pub fn detach(&self, partition: u32) {
        if let Some(handle) = &self.0 {
            handle.partitions.lock().remove(&partition);
        }
    }

    /// Whether Redis shows the partition up to `next_offset`; always so without Redis.
    pub fn shows(&self, partition: u32, next_offset: i64) -> bool {
        self.0.as_ref().is_none_or(|handle| {
            handle.partitions.lock().get(&partition).is_some_and(|attached| attached.shown >= Some(next_offset))
        })
    }

    /// Publishes what has changed, now. For a clean stop; it gives up after a few seconds.
    pub async fn flush(&self) {
        let Some(handle) = &self.0 else { return };
        let (done, finished) = oneshot::channel();
        timeout(FLUSH_PATIENCE, futures::future::join(handle.flushes.send(done), finished)).await.ok();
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
    let (keys, mut server) = (Keys::new(&settings.prefix)?, Server::new(url, settings)?);
    let mut probe = redis::cmd("EVAL");
    probe.arg("return redis.call('HGET', KEYS[1], 'generation')").arg(1).arg(keys.marker());
    let answered = async { server.connect().await?.query::<()>(&probe).await }.await;
    answered.with_context(|| format!("cannot publish to Redis at {}", server.name))?;
    Ok(Some(server.name))
}

fn is_denial(error: &RedisError) -> bool {
    error.kind() == ErrorKind::AuthenticationFailed || matches!(error.code(), Some("NOAUTH" | "NOPERM" | "WRONGPASS"))
}

struct Task {
    server: Server,
    connection: Option<Box<dyn Connection>>,
    copier: Copier,
    partitions: Partitions,
    /// The partitions that the copier has.
    known: BTreeMap<u32, Epoch>,
    complained: Option<Instant>,
}

impl Task {
    async fn run(&mut self, mut flushes: mpsc::Receiver<oneshot::Sender<()>>) -> Option<Refusal> {
        let (mut pace, mut audited) = (Pace::new(Instant::now()), Instant::now());
        loop {
            // Dropped, which answers it, at the end of this round.
            let flush = match timeout(pace.tick(), flushes.recv()).await {
                Ok(request) => Some(request?),
                Err(_) => None,
            };
            let started = Instant::now();
            if !pace.is_due(started, self.outlook()) && flush.is_none() {
                continue;
            }
            let audit = started - audited >= HEARTBEAT;
            if audit {
                audited = started;
            }
            match self.round(audit).await {
                Ok(cells) => pace.ran(started, Instant::now(), cells),
                Err(error) if Refusal::is_cause_of(&error) => return error.downcast().ok(),
                Err(error) => {
                    self.complain(&error);
                    drop(flush);
                    tokio::time::sleep(HEARTBEAT).await;
                }
            }
        }
    }

    fn outlook(&self) -> Outlook {
        let mut outlook = Outlook { news: false, any_at_end: false, all_at_end: true, offsets: 0 };
        for attached in self.partitions.lock().values() {
            let position = attached.source.position();
            outlook.news |= attached.shown != Some(position.next_offset);
            outlook.any_at_end |= position.at_end;
            outlook.all_at_end &= position.at_end;
            outlook.offsets += position.next_offset;
        }
        outlook
    }

    async fn round(&mut self, audit: bool) -> Result<usize> {
        self.follow_attachments();
        let _timer = metrics::ROUND_SECONDS.start_timer();
        let outcome = async {
            let connection = match self.connection.take() {
                Some(connection) => connection,
                None => self.server.connect().await?,
            };
            let cells = self.copier.round(connection.as_ref(), audit).await?;
            // Kept only after a success: a new one finds the new primary.
            self.connection = Some(connection);
            Ok(cells)
        }
        .await;
        for (number, attached) in self.partitions.lock().iter_mut() {
            attached.shown = self.copier.shown(*number).filter(|_| self.known.get(number) == Some(&attached.epoch));
        }
        metrics::UP.set(outcome.is_ok().into());
        if outcome.is_ok() && self.complained.take().is_some() {
            tracing::info!("Redis at {} is back", self.server.name);
        }
        outcome
    }

    fn follow_attachments(&mut self) {
        let partitions = self.partitions.lock();
        for (number, _) in self.known.extract_if(.., |number, _| !partitions.contains_key(number)) {
            self.copier.detach(number);
        }
        for (&number, attached) in partitions.iter() {
            if self.known.insert(number, attached.epoch) != Some(attached.epoch) {
                self.copier.attach(number, attached.epoch, Arc::clone(&attached.source));
            }
        }
    }

    fn complain(&mut self, error: &anyhow::Error) {
        metrics::FAILURES.inc();
        if self.complained.is_none_or(|last| last.elapsed() >= COMPLAINT_INTERVAL) {
            self.complained = Some(Instant::now());
            let is_cluster = error.downcast_ref().is_some_and(RedisError::is_cluster_error);
            let hint = if is_cluster { " (a cluster needs a redis+cluster:// URL)" } else { "" };
            tracing::warn!(
                "cannot publish to Redis at {}{hint}: {error}; counting goes on, and so do tries",
                self.server.name
            );
        }
    }
}

//! Starting a process, and running it until it stops.

use std::fs::File;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use parking_lot::{Mutex, RwLock};
use tokio_util::sync::CancellationToken;

use super::context::{Compiled, Context, blocking};
use super::group::{self, Holdings};
use super::log::Log;
use super::{Input, Node, Settings, chores, metrics, outbox::Outbox, peers::Peers, worker::Workers};
use crate::catalog::{Catalog, Seen};
use crate::decode::Decoder;
use crate::live::{Budget, UserSample};
use crate::model::Millis;
use crate::publish::{self, Publisher};
use crate::store::{self, Objects, Refusal, Store, Stream};
use crate::{batch, clickhouse, decode, history, kafka};

const SAMPLED_RECORDS: i64 = 500;

/// The losses that the operator accepts, each of which would otherwise stop the process.
#[derive(Debug, Clone, Copy, Default, clap::Args)]
pub struct Consent {
    /// If the store was lost or does not fit the topic or the mapping, count anew from what the log still holds.
    #[arg(long, env = "FUNNELD_START_OVER")]
    pub start_over: bool,
    /// If Kafka has deleted records that were not yet counted, go on without them. Answers say so.
    #[arg(long, env = "FUNNELD_ACCEPT_GAP")]
    pub accept_gap: bool,
}

pub struct Setup {
    pub input: Input,
    pub live: Settings,
    pub events: decode::Settings,
    pub store: store::Settings,
    pub redis: publish::Settings,
    pub history: history::Settings,
    pub batch: batch::Settings,
    pub clickhouse: clickhouse::Settings,
    /// Where this process's API listens.
    pub listen: SocketAddr,
    pub consent: Consent,
    /// Cancelled by the caller to stop the process, and by the process when it must stop.
    pub stopping: CancellationToken,
}

impl Node {
    /// Connects to everything, waiting for Kafka if need be. Counting begins when the future is run; it ends, after the
    /// last checkpoints, when the process is told to stop or cannot go on.
    pub async fn start(mut setup: Setup) -> Result<(Self, impl Future<Output = Result<()>>)> {
        metrics::register();
        Decoder::new(&setup.events, &[])?;
        let lock = lock(&setup.live.state_dir)?;
        let mut stream = Stream { partitions: 1, mapping: setup.events.fingerprint(), ..Stream::default() };
        let (mut log, mut outbox) = (None, Outbox::default());
        if let Input::Kafka(settings) = &setup.input {
            let topic = Log {
                topic: kafka::Topic::new(settings)?,
                settings: settings.clone(),
                accepts_gap: setup.consent.accept_gap,
                commits: Mutex::default(),
            };
            let kafka::Description { id, partitions } = describe(log.insert(Arc::new(topic))).await;
            let asked = settings.clone();
            match blocking(move || kafka::TopicConfig::fetch(&asked, asked.topic())).await {
                Ok(config) => config.refuse_compacted()?,
                Err(error) => tracing::warn!("{error:#}"),
            }
            (stream.group, stream.topic) = (settings.group.clone(), settings.topic().to_owned());
            (stream.topic_id, stream.partitions, outbox) = (id, partitions, Outbox::new(settings)?);
        }
        let store =
            Store::open(Objects::connect(&setup.store, &setup.live.state_dir)?, &stream, setup.consent.start_over)
                .await?;
        if let Input::Kafka(settings) = &setup.input
            && store.latest(0).await?.is_none()
        {
            let (settings, events) = (settings.clone(), setup.events.clone());
            blocking(move || refuse_split_users(&settings, &events)).await?;
        }
        setup.events.format_1_clock = history::format_1_clock(store.base()).await?;
        metrics::PARTITIONS.set(store.partitions().into());
        let catalog = Catalog::open(&store, setup.live.funnels.as_deref()).await?;
        let (definitions, stores_events) = (catalog.clone(), setup.history.enabled);
        let saved = move || definitions.current().all().cloned().collect();
        let batch_dir = setup.live.state_dir.join("batch");
        let history = history::History::start(setup.history, &store, batch_dir.clone()).await?;
        let batch = batch::Service::start(batch::Setup {
            settings: setup.batch,
            history: history.clone(),
            dir: batch_dir,
            source: clickhouse::Events::new(&setup.clickhouse, &setup.events)?.map(|table| Arc::new(table) as _),
            funnels: Box::new(saved.clone()),
        })?;
        tokio::spawn(clickhouse::write_nightly(setup.clickhouse, batch.clone(), saved));
        let context = Arc::new(Context {
            stores_events,
            log,
            seen: Seen::open(&store).await?,
            eraser: crate::erasure::Eraser::start(history.clone(), batch.clone()),
            history,
            batch,
            publisher: Publisher::start(&setup.redis, &store).await?,
            outbox,
            peers: Peers::new(setup.live.advertise.clone().unwrap_or_else(|| reachable(setup.listen)))?,
            budget: Arc::new(Budget::new(setup.live.memory_budget.as_u64() as usize)),
            compiled: RwLock::new(Arc::new(Compiled::new(&catalog.current()))),
            tasks: RwLock::default(),
            given: Mutex::default(),
            has_opened: false.into(),
            clock: Millis::MIN.into(),
            awake_at: Mutex::new(Instant::now()),
            stopping: setup.stopping,
            failure: Mutex::default(),
            settings: setup.live,
            events: setup.events,
            store,
            catalog,
        });
        Ok((Self(context.clone()), run(context, setup.input, lock)))
    }
}

async fn run(context: Arc<Context>, input: Input, _lock: File) -> Result<()> {
    let holdings = Arc::new(Holdings::new(context.clone(), Workers::start(&context, input.feeds(&context)?)?));
    tokio::spawn(chores::run(context.clone()));
    if let Some(log) = context.log.clone() {
        let holdings = holdings.clone();
        blocking(move || group::follow(&log, &holdings)).await.unwrap_or_else(|error| context.fail(error));
    } else {
        holdings.take(&[0]);
        context.stopping.cancelled().await;
    }
    tokio::task::spawn_blocking(move || holdings.release_all()).await?;
    let _ = tokio::time::timeout(Duration::from_secs(2), context.seen.sync()).await;
    context.failure.lock().take().map_or(Ok(()), Err)
}

/// Two processes in one folder would overwrite each other's state.
fn lock(state_dir: &Path) -> Result<File> {
    let created = std::fs::create_dir_all(state_dir).and_then(|()| File::create(state_dir.join("lock")));
    let file = created.with_context(|| format!("cannot write to the state directory {}", state_dir.display()))?;
    if file.try_lock().is_err() {
        bail!("another funneld is using {}: give each process a --state-dir of its own", state_dir.display());
    }
    Ok(file)
}

async fn describe(log: &Arc<Log>) -> kafka::Description {
    loop {
        let log = log.clone();
        match blocking(move || log.topic.describe()).await {
            Ok(description) => return description,
            Err(error) => tracing::warn!("{error:#}; trying again"),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn refuse_split_users(settings: &kafka::Settings, events: &decode::Settings) -> Result<()> {
    let (mut decoder, now) = (Decoder::new(events, &[])?, crate::now());
    let mut users: Vec<std::collections::BTreeSet<u64>> = Vec::new();
    kafka::sample(settings, settings.start, SAMPLED_RECORDS, |partition, _, record| {
        users.resize_with(users.len().max(partition as usize + 1), Default::default);
        let _ =
            decoder.decode(record, now, |event| users[partition as usize].extend(event.ok().map(|e| e.user_key().0)));
    })?;
    let users: Vec<Vec<u64>> = users.into_iter().map(Vec::from_iter).collect();
    let Some((first, second)) = UserSample::overlap(users.iter().map(Vec::as_slice)) else { return Ok(()) };
    bail!(Refusal(format!(
        "topic {} splits users: one user has events in partitions {first} and {second}, so no count would be right. Key its \
         records by user, with the same partitioner in every producer, or copy it to a topic that is",
        settings.topic()
    )))
}

/// An address that others can reach, for one that may stand for all interfaces.
fn reachable(listen: SocketAddr) -> String {
    match std::env::var("HOSTNAME").ok().or_else(|| std::fs::read_to_string("/etc/hostname").ok()) {
        Some(host) if listen.ip().is_unspecified() => format!("{}:{}", host.trim(), listen.port()),
        _ => listen.to_string(),
    }
}

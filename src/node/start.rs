//! Starting a process, and running it until it stops.

use std::fs::File;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

use super::assignments::Assignments;
use super::blocking::blocking;
use super::cluster::Cluster;
use super::handle::Node;
use super::host::ProcessHost;
use super::pipeline::Pipeline;
use super::process::Process;
use super::settings::Settings;
use super::task::Outbox;
use super::topics::{KafkaTopics, describe_topics};
use super::workers::{EventSource, Workers};
use super::{group, maintenance, metrics};
use crate::catalog::{Catalog, FieldCatalog};
use crate::decode::Decoder;
use crate::erasure::Eraser;
use crate::history::History;
use crate::kafka::{Producer, Transport};
use crate::live::{Budget, Homes, PartitionConfig, Partitioner};
use crate::matching::Plan;
use crate::publish::{self, Publisher};
use crate::store::{self, Objects, Store, Stream};
use crate::{batch, clickhouse, decode, history};

/// The losses that the operator accepts, each of which would otherwise stop the process.
#[derive(Debug, Clone, Copy, Default, clap::Args)]
pub struct DataLossFlags {
    /// If the store was lost or does not fit the topic or the mapping, count anew from what the log still holds.
    #[arg(long, env = "FUNNELD_START_OVER")]
    pub start_over: bool,
    /// If Kafka has deleted records that were not yet counted, go on without them. Answers say so.
    #[arg(long, env = "FUNNELD_ACCEPT_GAP")]
    pub accept_gap: bool,
}

pub struct Setup {
    pub source: EventSource,
    pub live: Settings,
    pub events: decode::Settings,
    pub store: store::Settings,
    pub redis: publish::Settings,
    pub history: history::Settings,
    pub batch: batch::Settings,
    pub clickhouse: clickhouse::Settings,
    /// Where this process's API listens.
    pub listen: SocketAddr,
    pub data_loss: DataLossFlags,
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
        let (store, kafka) = open_store(&setup).await?;
        setup.events.format_1_clock = history::format_1_clock(store.base()).await?;
        metrics::PARTITIONS.set(store.partitions().into());
        let (outbox, producers) = outbox(kafka.as_deref())?;

        let catalog = Catalog::open(&store, setup.live.funnels.as_deref()).await?;
        let definitions = catalog.current();
        let partitions = PartitionConfig {
            homes: Arc::new(kafka.as_ref().map_or_else(|| Homes::fixed(1, Partitioner::Murmur2), |it| it.homes())),
            budget: Arc::new(Budget::new(setup.live.memory_budget.as_u64() as usize)),
            topics: kafka.as_ref().map_or_else(|| vec![String::new()], |kafka| kafka.settings.topics().to_vec()),
            generation: store.generation().0,
            retention: setup.live.retention.0,
            history_retention: setup.history.retention.0,
            longest_purge_interval: setup.history.purge_interval.0,
            stores_events: setup.history.enabled,
        };
        let batch_dir = setup.live.state_dir.join("batch");
        let history = History::start(setup.history, &store, batch_dir.clone()).await?;
        let address = setup.live.advertise.clone().unwrap_or_else(|| reachable(setup.listen));
        let process = Arc::new(Process::new(setup.live, setup.stopping));
        let pipeline = Arc::new(Pipeline {
            kafka,
            events: setup.events,
            plan: watch::Sender::new(Arc::new(Plan::live(definitions.revision(), definitions.live()))),
            catalog,
            partitions,
            field_catalog: FieldCatalog::open(&store).await?,
            history: history.clone(),
            publisher: Publisher::start(&setup.redis, &store).await?,
            store,
            outbox: Arc::new(outbox),
            backfill_turns: Semaphore::new(process.settings.worker_count()),
        });
        let cluster = Arc::new(Cluster::new(process.clone(), pipeline.clone(), address)?);

        let saved = {
            let catalog = pipeline.catalog.clone();
            move || catalog.current().all().cloned().collect()
        };
        let surveyor = cluster.clone();
        let batch = batch::Service::start(batch::ServiceSetup {
            settings: setup.batch,
            history: history.clone(),
            dir: batch_dir,
            source: clickhouse::Events::new(&setup.clickhouse, &pipeline.events)?.map(|table| Arc::new(table) as _),
            funnels: Box::new(saved.clone()),
            partition_ends: Box::new(move || {
                let cluster = surveyor.clone();
                Box::pin(async move { cluster.survey().await.partition_ends() })
            }),
        })?;
        tokio::spawn(clickhouse::write_nightly(setup.clickhouse, batch.clone(), saved));

        let node = Self { process, pipeline, cluster, eraser: Eraser::start(history, batch.clone()), batch };
        Ok((node.clone(), run(node, setup.source, producers, lock)))
    }
}

async fn open_store(setup: &Setup) -> Result<(Store, Option<Arc<KafkaTopics>>)> {
    let DataLossFlags { start_over, accept_gap } = setup.data_loss;
    let objects = Objects::connect(&setup.store, &setup.live.state_dir)?;
    let stream = Stream { partitions: 1, mapping: setup.events.fingerprint(), ..Stream::default() };
    let EventSource::Kafka(settings) = &setup.source else {
        return Ok((Store::open(objects, &stream, start_over).await?, None));
    };
    let described = describe_topics(settings).await?;
    let stream = Stream {
        group: settings.group.clone(),
        topic: settings.topic().to_owned(),
        topic_id: described[0].id.clone(),
        partitions: described[0].partitions,
        ..stream
    };
    let store = Store::open(objects, &stream, start_over).await?;
    let keep_checkpoints = setup.store.keep_checkpoints.0;
    let kafka = KafkaTopics::open(settings, described, &store, &setup.events, keep_checkpoints, accept_gap).await?;
    Ok((store, Some(Arc::new(kafka))))
}

/// Also gives the producers of dead letters and outcomes.
fn outbox(kafka: Option<&KafkaTopics>) -> Result<(Outbox, Vec<Arc<Producer>>)> {
    let mut producers = Vec::new();
    let Some(kafka) = kafka else { return Ok((Outbox::default(), producers)) };
    let mut transport = |topic: &Option<String>| -> Result<Option<Arc<dyn Transport>>> {
        let Some(topic) = topic else { return Ok(None) };
        let producer = Arc::new(Producer::in_order(&kafka.settings, topic)?);
        producers.push(producer.clone());
        Ok(Some(producer))
    };
    let outbox = Outbox {
        exchange: Some(kafka.exchange.clone()),
        outcomes: transport(&kafka.settings.outcomes_topic)?,
        dead_letters: transport(&kafka.settings.dead_letter_topic)?,
        ..Outbox::default()
    };
    Ok((outbox, producers))
}

async fn run(node: Node, source: EventSource, producers: Vec<Arc<Producer>>, _lock: File) -> Result<()> {
    let workers = Workers::start(&node.process, &node.pipeline, &node.cluster, &source)?;
    let assignments = Arc::new(Assignments::new(ProcessHost { node: node.clone(), workers }));
    let maintained = node.clone();
    tokio::spawn(async move {
        let maintenance = async { maintenance::run(&maintained, &producers).await.map(drop) };
        maintained.process.stopping.run_until_cancelled(maintained.process.depend_on(maintenance)).await;
    });
    if let Some(kafka) = node.pipeline.kafka.clone() {
        let member = node.clone();
        let assignments = assignments.clone();
        let following = blocking(move || group::follow(&member.process, &member.pipeline.store, &kafka, &assignments));
        node.process.depend_on(following).await;
    } else {
        assignments.take(&[0]);
        node.process.stopping.cancelled().await;
    }
    tokio::task::spawn_blocking(move || assignments.release_all()).await?;
    let _ = tokio::time::timeout(Duration::from_secs(2), node.pipeline.field_catalog.sync()).await;
    node.process.take_failure().map_or(Ok(()), Err)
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

/// An address that others can reach, for one that may stand for all interfaces.
fn reachable(listen: SocketAddr) -> String {
    match std::env::var("HOSTNAME").ok().or_else(|| std::fs::read_to_string("/etc/hostname").ok()) {
        Some(host) if listen.ip().is_unspecified() => format!("{}:{}", host.trim(), listen.port()),
        _ => listen.to_string(),
    }
}

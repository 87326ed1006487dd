//! `funneld run`.

use anyhow::{Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{self, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::config::{Config, ConfigArgs};
use super::logging;
use crate::api::Listeners;
use crate::node::{DataLossFlags, EventSource, Node, Setup};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    data_loss: DataLossFlags,
    #[command(flatten)]
    config: ConfigArgs,
}

pub fn run(args: Args) -> Result<()> {
    logging::start(args.config.log_format, "info");
    let config = args.config.load()?;
    let source = match (&config.kafka.brokers, config.live.files.as_slice()) {
        (Some(_), []) => EventSource::Kafka(config.kafka.clone().into()),
        (None, [_, ..]) => EventSource::Files(config.live.files.clone()),
        _ => bail!("give one source of events: --brokers HOSTS --topic NAME, or --events PATH"),
    };
    let events = match &source {
        EventSource::Kafka(kafka) => format!("topics {:?}, in group {}", kafka.topics(), kafka.group),
        _ => format!("files {:?}", config.live.files),
    };
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!("funneld {version} is starting on {events}; the dashboard is at http://{}/", config.api.listen);
    host(config, source, args.data_loss, async |node| {
        tracing::info!("the store is {}", node.history().store().base());
        Ok(())
    })
}

/// Runs a process until SIGTERM or Ctrl-C. `prepare` is called once the node is up, before it counts.
pub fn host(
    config: Config,
    source: EventSource,
    data_loss: DataLossFlags,
    prepare: impl AsyncFnOnce(&Node) -> Result<()>,
) -> Result<()> {
    fit_process();
    let runtime = new_runtime("node")?;
    let handlers = new_runtime("api")?;
    let outcome = runtime.block_on(async {
        let stopping = stop_on_signal()?;
        let listeners = Listeners::bind(&config.api).await?;
        let Config { events, live, store, redis, api, history, batch, clickhouse, .. } = config;
        let listen = api.listen;
        let stop = stopping.clone();
        let setup =
            Setup { source, live, events, store, redis, history, batch, clickhouse, listen, data_loss, stopping: stop };
        let Some((node, counting)) = stopping.run_until_cancelled(Node::start(setup)).await.transpose()? else {
            return Ok(());
        };
        prepare(&node).await?;
        // Peers are served until the last partition has been released.
        let counted = CancellationToken::new();
        let counting = async {
            let _then_stop_serving = counted.drop_guard_ref();
            counting.await
        };
        tokio::join!(counting, listeners.serve(node, handlers.handle().clone(), counted.clone())).0
    });
    // Whatever still runs holds nothing that a checkpoint needs.
    handlers.shutdown_background();
    runtime.shutdown_background();
    outcome
}

fn new_runtime(name: &str) -> std::io::Result<Runtime> {
    // Each thread keeps memory of its own, and many partitions would otherwise start hundreds.
    runtime::Builder::new_multi_thread().thread_name(name).max_blocking_threads(32).enable_all().build()
}

/// Neither is needed for counting, so neither can fail it.
fn fit_process() {
    // Each partition keeps its table files open.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    // Huge pages would round every thread's heap up, beyond the memory budget.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
}

fn stop_on_signal() -> Result<CancellationToken> {
    let stopping = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let mut signals = signal(kind)?;
        let stopping = stopping.clone();
        tokio::spawn(async move {
            signals.recv().await;
            tracing::info!("stopping");
            stopping.cancel();
        });
    }
    Ok(stopping)
}

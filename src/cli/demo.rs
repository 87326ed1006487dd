//! `funneld demo`.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::{Context, Result, ensure};

use super::{config::Config, logging, run::host};
use crate::{
    catalog::Expect,
    demo::{self, Shop},
    model::{DAY, Duration},
    node::{DataLossFlags, EventSource},
};

/// Short, so that user lists and previews follow the live traffic closely.
const CHECKPOINT_INTERVAL: Duration = Duration(5000);
const QUEUED_RECORDS: usize = 20_000;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The address of the dashboard and the API.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// The address of /metrics, /healthz and /readyz; port 0 is any free one.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    metrics_listen: SocketAddr,
    /// How much traffic comes before now.
    #[arg(long, value_name = "DURATION", default_value = "21d")]
    past: Duration,
    /// How busy the shop is.
    #[arg(long, value_name = "N", default_value_t = 14_000)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    visits_per_day: u32,
    /// Where to make the folder for its state, which it removes when it stops [default: the temporary folder].
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let Args { listen, metrics_listen, past, visits_per_day, state_dir } = args;
    logging::start(logging::LogFormat::Text, "error");
    ensure!(past.0 <= 366 * DAY, "--past must be 366d or less");
    ensure!(listen.ip().is_loopback(), "the demo has no tokens, so --listen must be a loopback address");
    ensure!(listen.port() != 0, "--listen needs a port to print, such as 127.0.0.1:8080");
    let parent = state_dir.unwrap_or_else(std::env::temp_dir);
    let folder = std::fs::create_dir_all(&parent)
        .and_then(|()| tempfile::TempDir::with_prefix_in("funneld-demo-", &parent))
        .with_context(|| format!("cannot make a folder in {}; choose another with --state-dir", parent.display()))?;

    let mut config = Config::default();
    config.api.listen = listen;
    config.api.metrics_listen = metrics_listen;
    config.live.state_dir = folder.path().to_owned();
    config.live.checkpoint_interval = CHECKPOINT_INTERVAL;
    let (sender, records) = crossbeam_channel::bounded(QUEUED_RECORDS);
    host(config, EventSource::Memory(records), DataLossFlags::default(), async |node| {
        for funnel in demo::funnels()? {
            node.catalog().save(funnel, Expect::Absent).await?;
        }
        eprintln!("Counting {past} of a made-up shop's traffic…");
        let now = crate::now();
        let shop = Shop::open(now - past.0, now, visits_per_day);
        let live = move || println!("The shop is live. Open http://{listen}/ and stop with Ctrl-C.");
        std::thread::spawn(move || demo::feed(shop, &sender, live));
        Ok(())
    })
}

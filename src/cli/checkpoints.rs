//! `funneld checkpoints`.

use anyhow::Result;
use bytesize::ByteSize;
use serde_json::json;

use super::config::ConfigArgs;
use super::output::{json, print};
use crate::{
    model::rfc3339,
    store::{Generation, Manifest, Objects, Store},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only this partition.
    #[arg(long, value_name = "NUMBER")]
    partition: Option<u32>,
    /// A generation from before the store was started over.
    #[arg(long, value_name = "ID")]
    generation: Option<Generation>,
    /// `json` gives each manifest whole, with its files.
    #[arg(long, default_value = "table")]
    format: Format,
    #[command(flatten)]
    config: ConfigArgs,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

#[tokio::main]
pub async fn run(args: Args) -> Result<()> {
    let mut store = open(args.config).await?;
    if let Some(generation) = args.generation {
        store = store.earlier(generation).await?;
    }
    let mut checkpoints = Vec::new();
    for partition in partitions(&store, args.partition)? {
        let manifests = store.checkpoints(partition).await?.into_iter().filter(|manifest| manifest.progress.is_some());
        checkpoints.extend(manifests.map(|manifest| (partition, manifest)));
    }
    match args.format {
        Format::Json => {
            let rows: Vec<_> = checkpoints.iter().map(|(at, it)| json!({"partition": at, "manifest": it})).collect();
            let generation = store.generation();
            let replaces = store.replaces();
            let list = json!({"generation": generation, "replaces": replaces, "checkpoints": rows});
            print(&[], |out| json(&list, out))
        }
        Format::Table => {
            eprintln!("{}: {}, generation {}", store.base(), store.stream(), store.generation());
            for earlier in store.replaces() {
                eprintln!("It replaces generation {earlier}, whose files are in generations/{earlier}/.");
            }
            print(&[], |out| out.write_all(table(&checkpoints).as_bytes()))
        }
    }
}

pub(super) async fn open(config: ConfigArgs) -> Result<Store> {
    let config = config.load()?;
    super::logging::start(Default::default(), "warn");
    Store::existing(Objects::connect(&config.store, &config.live.state_dir)?).await
}

fn partitions(store: &Store, only: Option<u32>) -> Result<Vec<u32>> {
    let count = store.partitions();
    anyhow::ensure!(only.is_none_or(|only| only < count), "--partition must be below {count}");
    Ok((0..count).filter(|&partition| only.is_none_or(|only| only == partition)).collect())
}

pub(super) fn table(checkpoints: &[(u32, Manifest)]) -> String {
    let line = |[partition, checkpoint, written, offset, clock, state, events]: [&str; 7]| {
        format!(
            "{partition:>9}  {checkpoint:>10}  {written:<24}  {offset:>13}  {clock:<24}  {state:>10}  {events:>13}\n"
        )
    };
    let row = |(partition, manifest): &(u32, Manifest)| {
        let progress = manifest.progress.clone().unwrap_or_default();
        line([
            &partition.to_string(),
            &manifest.checkpoint.to_string(),
            &rfc3339(manifest.written_at),
            &progress.next_offset.to_string(),
            &progress.clock.map_or("-".to_owned(), rfc3339),
            &ByteSize(manifest.state_bytes()).to_string(),
            &ByteSize(manifest.event_bytes()).to_string(),
        ])
    };
    let header = line(["partition", "checkpoint", "written", "next offset", "clock", "state", "stored events"]);
    header + &checkpoints.iter().map(row).collect::<String>()
}

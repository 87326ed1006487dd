//! `funneld restore`.

use anyhow::{Context, Result};

use super::{
    checkpoints::{open, table},
    config::ConfigArgs,
};
use crate::{
    model::{Calendar, Duration, Millis, TimeRange},
    store::Store,
};

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Args {
    /// An RFC 3339 time, a date (UTC), or how long ago, such as 2h. Each partition goes back to its last checkpoint
    /// from then, and counts on from there.
    #[arg(long, value_name = "TIME", group = "target", value_parser = moment)]
    to: Option<Millis>,
    /// Begin a new generation with no state and no stored events, to count anew from what the log holds. Definitions
    /// stay, and nothing is deleted.
    #[arg(long, group = "target")]
    empty: bool,
    /// Show the checkpoints that --to would choose, and change nothing.
    #[arg(long, conflicts_with = "empty")]
    dry_run: bool,
    #[command(flatten)]
    config: ConfigArgs,
}

fn moment(text: &str) -> Result<Millis, String> {
    let ago = text.parse().map(|Duration(ago)| crate::now().saturating_sub(ago));
    let range = TimeRange::Between { start: Some(text.to_owned()), end: None };
    let written = range.bounds(&Calendar::UTC, 0).ok().and_then(|(start, _)| start);
    ago.ok().or(written).ok_or_else(|| "give an RFC 3339 time, a date, or a duration such as 2h".to_owned())
}

#[tokio::main]
pub async fn run(args: Args) -> Result<()> {
    let store = open(args.config).await?;
    match args.to {
        Some(time) => roll_back(&store, time, args.dry_run).await,
        None => {
            let old = store.generation();
            let new = store.start_over().await?.generation();
            eprintln!("Generation {new} begins. Running processes stop at their next checkpoint; start them again.");
            eprintln!("The old state and stored events stay in generations/{old}/ until you delete them.");
            Ok(())
        }
    }
}

async fn roll_back(store: &Store, time: Millis, dry_run: bool) -> Result<()> {
    // All are chosen first, so that a partition without a checkpoint that old leaves the others as they are.
    let mut chosen = Vec::new();
    for partition in 0..store.partitions() {
        chosen.push((partition, store.checkpoint_at(partition, time).await?));
    }
    eprint!("{}", table(&chosen));
    if !dry_run {
        for (partition, checkpoint) in &chosen {
            let unfinished = || format!("partition {partition} and those after it are not rolled back");
            store.roll_back(*partition, checkpoint).await.with_context(unfinished)?;
        }
        eprintln!("Rolled back. Running processes go on from these checkpoints when they next try to commit.");
    }
    Ok(())
}

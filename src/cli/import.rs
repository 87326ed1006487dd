//! `funneld import`.

use std::{
    path::PathBuf,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use anyhow::{Result, ensure};

use super::config::ConfigArgs;
use super::output::say_fields_taken;
use super::progress::with_bar;
use crate::files::{Files, ReadOptions, Sink};
use crate::history::{Import, ImportWriter, format_1_clock, read_own_file};
use crate::model::{Event, rfc3339};
use crate::store::Objects;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Files, folders, globs, `-` for standard input, or s3://, gs:// and az:// URLs.
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The tenant of events that name none [default: default].
    #[arg(long, value_name = "ID")]
    tenant: Option<String>,
    #[command(flatten)]
    config: ConfigArgs,
}

impl Sink for ImportWriter<'_> {
    fn push(&mut self, event: &Event) -> Result<()> {
        self.append(event)
    }

    fn finish(self) -> Result<()> {
        ImportWriter::finish(self)
    }
}

/// All of the files are added, or none.
pub fn run(args: Args) -> Result<()> {
    let mut config = args.config.load()?;
    ensure!(config.history.enabled, "history is turned off, so nothing would read what is imported");
    config.events.default_tenant = args.tenant.or(config.events.default_tenant);
    let runtime = tokio::runtime::Runtime::new()?;
    let objects = Objects::connect(&config.store, &config.live.state_dir)?;
    runtime.block_on(objects.check_conditional_writes())?;
    config.events.format_1_clock = runtime.block_on(format_1_clock(&objects))?;
    let files = Files::open(&args.paths, &config.events)?;
    say_fields_taken(&files);
    let store = objects.to_string();
    let import = Import::begin(objects, &std::env::temp_dir())?;

    let share = AtomicU64::new(0);
    let progress = |read: f64| {
        share.store((0.5 * read).to_bits(), Relaxed);
        Ok(())
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let options = ReadOptions { fields: &[], bodies: true, threads, progress: &progress, read_own_file };
    let imported = with_bar(
        || f64::from_bits(share.load(Relaxed)),
        || {
            let report = files.read(&options, |_| Ok(None), || Ok(import.writer()))?;
            ensure!(report.accepted > 0, "the input holds no events");
            Ok((report, runtime.block_on(import.commit())?))
        },
    );
    let (report, imported) = imported?;

    if imported.repeated {
        println!("These {} events are in {store} already. Nothing was added.", imported.events);
    } else {
        println!("Imported {} events into {store}.", imported.events);
    }
    for (tenant, span) in &imported.tenants {
        println!("  tenant {tenant:?}: from {} to {}", rfc3339(span.oldest), rfc3339(span.newest));
    }
    for warning in report.warnings() {
        eprintln!("warning: {warning}");
    }
    let retention = config.history.retention;
    if imported.tenants.values().any(|span| span.oldest < crate::now() - retention.0) {
        eprintln!("warning: Events over {retention} behind the stream's clock are dropped: see history.retention.");
    }
    Ok(())
}

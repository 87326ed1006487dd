//! `funneld inspect`.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Result, ensure};
use hashbrown::HashSet;
use parking_lot::Mutex;

use super::choice::choose;
use super::config::ConfigArgs;
use super::output::{json, print};
use crate::batch::{Archive, Inspection, Limits};
use crate::catalog::{Catalog, read_funnels};
use crate::decode;
use crate::files::{Files, ReadOptions, Sink};
use crate::history::{ClaimVisitor, History, RecordPosition, StoredEvent, read_own_file};
use crate::model::{Event, Millis, UserKey};
use crate::store::{Objects, Store};

#[derive(Debug, clap::Args)]
#[command(after_help = "It reads the stored events and saved funnels, or those of --events and --funnels.")]
pub struct Args {
    /// A user id or, if there is no such user, an anonymous id. Under `aggregate_by`, that field's text.
    user: String,
    /// Needed if there are several funnels.
    #[arg(long, value_name = "ID")]
    funnel: Option<String>,
    /// The funnel's tenant. If several have the funnel, the default tenant is meant.
    #[arg(long, value_name = "ID")]
    tenant: Option<String>,
    #[arg(long, default_value = "text")]
    format: InspectFormat,
    #[command(flatten)]
    config: ConfigArgs,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum InspectFormat {
    Text,
    Json,
}

pub fn run(args: Args) -> Result<()> {
    let funnels_given = args.config.funnels.is_some();
    let config = args.config.load()?;
    let runtime = tokio::runtime::Runtime::new()?;
    let store = async || Store::existing(Objects::connect(&config.store, &config.live.state_dir)?).await;
    // A store has the funnels of its processes' files, and also those that were saved through the API.
    let (source, funnels) =
        match config.live.funnels.as_ref().filter(|_| funnels_given || !config.live.files.is_empty()) {
            Some(path) => (path.display().to_string(), read_funnels(path)?),
            None => {
                let catalog = runtime.block_on(async { Catalog::open(&store().await?, None).await })?;
                ("the store".to_owned(), catalog.current().all().cloned().collect())
            }
        };
    let funnel = Arc::new(choose(&funnels, &source, args.tenant.as_deref(), args.funnel.as_deref())?);
    let tenant = &funnel.key.tenant;
    let inspection = if config.live.files.is_empty() {
        let history = runtime.block_on(async { History::open(config.history.clone(), &store().await?).await })?;
        let snapshot = runtime.block_on(history.snapshot(tenant))?;
        Inspection::new(&funnel, &args.user, &snapshot)?
    } else {
        ensure!(
            !config.live.files.iter().any(|path| path == "-"),
            "the events are read several times: save them to a file"
        );
        let paths = config.live.files.iter().map(PathBuf::from).collect();
        Inspection::new(&funnel, &args.user, &FileArchive { paths, settings: &config.events, tenant })?
    };
    print(&[], |out| match args.format {
        InspectFormat::Text => write!(out, "{inspection}"),
        InspectFormat::Json => json(&inspection, out),
    })
}

struct FileArchive<'a> {
    paths: Vec<PathBuf>,
    settings: &'a decode::Settings,
    tenant: &'a str,
}

impl FileArchive<'_> {
    /// VisitingSink the tenant's events, and gives the clock of all.
    fn read(&self, bodies: bool, visit: &(dyn Fn(&Event<'_>) -> Result<()> + Sync)) -> Result<Option<Millis>> {
        let options = ReadOptions {
            fields: &[],
            bodies,
            threads: Limits::default().threads,
            progress: &|_| Ok(()),
            read_own_file,
        };
        let all = Mutex::new(None);
        let sink = || Ok(VisitingSink { tenant: self.tenant, visit, clock: None, all: &all });
        Files::open(&self.paths, self.settings)?.read(&options, |_| Ok(None), sink)?;
        Ok(all.into_inner())
    }
}

impl Archive for FileArchive<'_> {
    fn each_claim(&self, visit: &mut ClaimVisitor<'_>) -> Result<()> {
        let visit = Mutex::new(visit);
        let read = self.read(false, &|event| {
            event.claims().for_each(|claim| visit.lock()(claim));
            Ok(())
        });
        read.map(drop)
    }

    fn each_event(
        &self,
        ids: Option<&HashSet<UserKey>>,
        visit: &mut (dyn FnMut(&StoredEvent<'_>) + Send),
    ) -> Result<Option<Millis>> {
        let visit = Mutex::new(visit);
        self.read(true, &|event| {
            if ids.is_none_or(|ids| ids.contains(&event.user_key())) {
                visit.lock()(&StoredEvent::new(event, RecordPosition::default(), 0)?);
            }
            Ok(())
        })
    }
}

struct VisitingSink<'a> {
    tenant: &'a str,
    visit: &'a (dyn Fn(&Event<'_>) -> Result<()> + Sync),
    clock: Option<Millis>,
    all: &'a Mutex<Option<Millis>>,
}

impl Sink for VisitingSink<'_> {
    fn push(&mut self, event: &Event) -> Result<()> {
        self.clock = self.clock.max(Some(event.clock));
        if event.tenant == self.tenant { (self.visit)(event) } else { Ok(()) }
    }

    fn finish(self) -> Result<()> {
        let mut all = self.all.lock();
        *all = self.clock.max(*all);
        Ok(())
    }
}

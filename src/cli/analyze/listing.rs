//! What files hold, for someone who has yet to write a funnel.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use anyhow::Result;
use hashbrown::HashMap;
use parking_lot::Mutex;
use serde::Serialize;

use crate::cli::progress::with_bar;
use crate::decode::{each_field, json};
use crate::files::{Files, ReadOptions, Sink, excerpt};
use crate::history::read_own_file;
use crate::model::{Event, Millis, rfc3339};

/// Of each kind of name. More are a sign of the wrong field, and are not worth memory.
const MAX_NAMES: usize = 2000;
const EXAMPLES: usize = 3;

#[derive(Debug, Serialize)]
pub struct Listing {
    pub events: u64,
    pub first: Option<String>,
    pub last: Option<String>,
    /// These two are commonest first.
    pub tenants: Vec<NameCount>,
    pub event_types: Vec<NameCount>,
    /// With some of their values, from a sample of each type's events.
    pub fields: BTreeMap<String, Vec<String>>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct NameCount {
    pub name: String,
    pub events: u64,
}

#[derive(Default)]
struct Census {
    times: Option<(Millis, Millis)>,
    tenants: HashMap<String, u64>,
    event_types: HashMap<String, u64>,
    fields: BTreeMap<String, Vec<String>>,
}

impl Listing {
    pub fn of(files: Files, threads: usize) -> Result<Self> {
        let share = AtomicU64::new(0);
        let all = Mutex::new(Census::default());
        let progress = |read: f64| {
            share.store(read.to_bits(), Relaxed);
            Ok(())
        };
        let options = ReadOptions { fields: &[], bodies: true, threads, progress: &progress, read_own_file };
        let read = || files.read(&options, |_| Ok(None), || Ok(CensusSink { own: Census::default(), all: &all }));
        let report = with_bar(|| f64::from_bits(share.load(Relaxed)), read)?;
        let Census { times, tenants, event_types, fields } = all.into_inner();
        let mut warnings = report.warnings();
        if event_types.len() >= MAX_NAMES {
            warnings
                .push(format!("There are over {MAX_NAMES} event types, and not all are listed: see --event-field."));
        }
        let (first, last) = times.map(|(first, last)| (rfc3339(first), rfc3339(last))).unzip();
        let tenants = ranked(tenants);
        let event_types = ranked(event_types);
        Ok(Self { events: report.accepted, first, last, tenants, event_types, fields, warnings })
    }
}

fn ranked(counts: HashMap<String, u64>) -> Vec<NameCount> {
    let mut counts: Vec<_> = counts.into_iter().map(|(name, events)| NameCount { name, events }).collect();
    counts.sort_by(|a, b| b.events.cmp(&a.events).then_with(|| a.name.cmp(&b.name)));
    counts
}

/// Returns the new count, or 0 if there is no room for the name.
fn add(counts: &mut HashMap<String, u64>, name: &str, events: u64) -> u64 {
    if counts.len() >= MAX_NAMES && !counts.contains_key(name) {
        return 0;
    }
    let count = counts.entry_ref(name).or_default();
    *count += events;
    *count
}

impl Census {
    fn span(&mut self, (first, last): (Millis, Millis)) {
        self.times = Some(self.times.map_or((first, last), |known| (known.0.min(first), known.1.max(last))));
    }

    fn example(&mut self, path: &str, value: String) {
        if self.fields.len() < MAX_NAMES || self.fields.contains_key(path) {
            let examples = self.fields.entry(path.to_owned()).or_default();
            if examples.len() < EXAMPLES && !examples.contains(&value) {
                examples.push(value);
            }
        }
    }
}

/// One thread's census, and the one that it is added to.
struct CensusSink<'a> {
    own: Census,
    all: &'a Mutex<Census>,
}

impl Sink for CensusSink<'_> {
    fn push(&mut self, event: &Event) -> Result<()> {
        let census = &mut self.own;
        census.span((event.time, event.time));
        add(&mut census.tenants, event.tenant, 1);
        let count = add(&mut census.event_types, event.event_type, 1);
        if count > 0 && (count <= 100 || count.is_multiple_of(500)) {
            each_field(str::from_utf8(event.body)?, &mut |path, value| {
                if !value.starts_with(['{', 'n']) && !matches!(value, "\"\"" | "[]") {
                    census.example(path, excerpt(json::text_of(value).unwrap_or(value.into()).as_bytes()));
                }
            });
        }
        Ok(())
    }

    fn finish(self) -> Result<()> {
        let own = self.own;
        let mut all = self.all.lock();
        if let Some(times) = own.times {
            all.span(times);
        }
        for (name, events) in &own.tenants {
            add(&mut all.tenants, name, *events);
        }
        for (name, events) in &own.event_types {
            add(&mut all.event_types, name, *events);
        }
        for (path, examples) in own.fields {
            for value in examples {
                all.example(&path, value);
            }
        }
        Ok(())
    }
}

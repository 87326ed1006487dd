//! Files as the batch engine's source, and what there is to say about them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tempfile::NamedTempFile;

use crate::batch::{Collector, Scan, ScanSource, scan_parquet};
use crate::files::{FileReader, Files, ReadOptions, Report, Sink, excerpt};
use crate::history::read_own_file;
use crate::model::{Event, Funnel, Number, Query, Value, Vocabulary};

const TENANTS_NAMED: usize = 10;

pub struct FileSource {
    files: Mutex<Option<Files>>,
    tenant: String,
    /// Whether nobody asked for this tenant.
    tenant_guessed: bool,
    /// The fields that some filter compares with a number.
    numeric: Vec<String>,
    notes: Mutex<FileNotes>,
    /// Of Parquet files from elsewhere, to which the engine may go back for event ids.
    copies: Mutex<Vec<Arc<NamedTempFile>>>,
}

#[derive(Default)]
struct FileNotes {
    report: Report,
    has_own_events: bool,
    other_tenants: BTreeSet<String>,
    /// By numeric field, a value that only a person would read as a number.
    not_numbers: BTreeMap<String, String>,
}

impl FileSource {
    pub fn new(files: Files, funnel: &Funnel, query: &Query, tenant_guessed: bool) -> Self {
        let steps = funnel.steps().iter().flat_map(|step| &step.filters);
        let filters = steps.chain(funnel.definition.exclusions.iter().flat_map(|rule| &rule.filters));
        let numeric = filters.chain(&query.filters).filter(|filter| filter.value.is_number());
        Self {
            files: Mutex::new(Some(files)),
            tenant: funnel.key.tenant.clone(),
            tenant_guessed,
            numeric: numeric.map(|filter| filter.field.clone()).collect(),
            notes: Mutex::default(),
            copies: Mutex::default(),
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let FileNotes { report, has_own_events, other_tenants, not_numbers } = &*self.notes.lock();
        let mut warnings = report.warnings();
        let tenant = &self.tenant;
        if report.accepted == 0 {
            warnings.push("The input holds no events.".to_owned());
        } else if !other_tenants.is_empty() && (self.tenant_guessed || !has_own_events) {
            warnings.push(format!("Only the tenant {tenant:?} is counted, and not {other_tenants:?}: see --tenant."));
        }
        warnings.into_iter().chain(not_numbers.iter().map(not_a_number)).collect()
    }
}

fn not_a_number((field, value): (&String, &String)) -> String {
    format!("The field {field:?} has values such as {value:?}, which fail numeric filters: write them like 1234.5.")
}

impl ScanSource for FileSource {
    fn read(&self, scan: &Scan) -> Result<()> {
        let files = self.files.lock().take().context("the files have been read already")?;
        let progress = |share| scan.report_progress(share);
        let options = ReadOptions {
            fields: scan.fields(),
            bodies: false,
            threads: scan.threads(),
            progress: &progress,
            read_own_file,
        };
        let numeric = (0..scan.fields().len()).filter(|&slot| self.numeric.contains(&scan.fields()[slot]));
        let numeric: Vec<_> = numeric.map(|slot| (slot, &scan.fields()[slot])).collect();
        let divert = |reader: &FileReader| {
            let mut columns = Vocabulary::default();
            for name in reader.columns() {
                columns.add_field(name);
            }
            scan.show_vocabulary(&columns);
            let Some(path) = reader.parquet_path() else { return Ok(None) };
            let mut report = Report::default();
            self.copies.lock().extend(reader.local_copy());
            Ok(scan_parquet(scan, path, &reader.layout.settings, &mut report)?.then_some(report))
        };
        let sink = || {
            Ok(ScanSink { source: self, collector: scan.collector(), numeric: &numeric, notes: FileNotes::default() })
        };
        let report = files.read(&options, divert, sink)?;
        self.notes.lock().report = report;
        Ok(())
    }
}

struct ScanSink<'a> {
    source: &'a FileSource,
    collector: Collector<'a>,
    numeric: &'a [(usize, &'a String)],
    notes: FileNotes,
}

impl Sink for ScanSink<'_> {
    #[inline]
    fn push(&mut self, event: &Event) -> Result<()> {
        let FileNotes { has_own_events, other_tenants, not_numbers, .. } = &mut self.notes;
        if self.source.tenant_guessed || !*has_own_events {
            if event.tenant == self.source.tenant {
                *has_own_events = true;
            } else if other_tenants.len() < TENANTS_NAMED && !other_tenants.contains(event.tenant) {
                other_tenants.insert(event.tenant.to_owned());
            }
        }
        for &(slot, field) in self.numeric {
            if let Value::Text(text) = event.values.get(slot)
                && !crate::decode::json::is_number(text)
                && text.contains(char::is_numeric)
                && Number::parse(text).is_none()
            {
                // Only a table's events have no body. There, a column's format would make every count wrong.
                let is_formatted = event.body.is_empty() && !text.contains(char::is_alphabetic);
                ensure!(!is_formatted, not_a_number((field, &excerpt(text.as_bytes()))));
                not_numbers.entry(field.clone()).or_insert_with(|| excerpt(text.as_bytes()));
            }
        }
        self.collector.push(event)
    }

    fn finish(self) -> Result<()> {
        let mut all = self.source.notes.lock();
        all.has_own_events |= self.notes.has_own_events;
        all.other_tenants.extend(self.notes.other_tenants);
        all.not_numbers.extend(self.notes.not_numbers);
        drop(all);
        self.collector.finish()
    }
}

//! Reads stored events into a scan: only the files, row groups and columns that the question needs.

use std::ops::Range;
use std::sync::{Arc, atomic::Ordering::Relaxed};

use anyhow::{Context, Result};
use arrow_array::RecordBatch;

use super::collector::{Collector, TypeClass};
use super::scan::{Scan, ScanSource};
use super::subject_hash::SubjectHash;
use super::timeline::Row;
use crate::decode::FieldReader;
use crate::history::{
    Coded, Columns, Erasures, ParquetFile, RowGroupStats, Snapshot, StoredFile, column, promoted_columns,
};
use crate::model::{Millis, Values};

/// A reader of a remote store waits most of the time, so there are this many for each core.
const REMOTE_READERS: usize = 4;

/// The files with events of these times, or with links, which hold for all time.
pub fn files_for<'a>(snapshot: &'a Snapshot, times: &Range<Millis>) -> impl Iterator<Item = &'a StoredFile> {
    snapshot.files.iter().filter(|file| file.stats.has_links || file.stats.overlaps(times))
}

impl ScanSource for Snapshot {
    fn read(&self, scan: &Scan) -> Result<()> {
        if let Some(clock) = self.clock {
            scan.show_clock(clock);
        }
        scan.show_vocabulary(&self.imported_names);
        let is_needed = |file: &&StoredFile| scan.needs_links() || file.stats.overlaps(&scan.times());
        let mut files: Vec<_> = files_for(self, &scan.times()).filter(is_needed).collect();
        scan.is_unlinked.store(!files.iter().any(|file| file.stats.has_links), Relaxed);
        // Each user's rows then arrive nearly sorted.
        files.sort_by_key(|file| file.stats.oldest);
        let threads = scan.threads() * if self.reader.is_remote() { REMOTE_READERS } else { 1 };
        scan.on_threads(threads, files.len(), |tasks| {
            let mut reader = StoredEventReader::new(self, scan);
            for task in tasks {
                scan.report_progress(task as f64 / files.len() as f64)?;
                self.reader.with(files[task], |opened| reader.read_file(files[task], opened))?;
            }
            reader.collector.finish()
        })?;
        Ok(())
    }
}

/// Another source, less what erasures cover.
pub struct Unerased<'a> {
    pub source: &'a dyn ScanSource,
    pub erasures: &'a Arc<Erasures>,
}

impl ScanSource for Unerased<'_> {
    fn read(&self, scan: &Scan) -> Result<()> {
        scan.erasures.get_or_init(|| Arc::clone(self.erasures));
        self.source.read(scan)
    }
}

struct StoredEventReader<'a> {
    snapshot: &'a Snapshot,
    scan: &'a Scan,
    collector: Collector<'a>,
    times: Range<Millis>,
    bodies: FieldReader,
    values: Values,
}

impl<'a> StoredEventReader<'a> {
    fn new(snapshot: &'a Snapshot, scan: &'a Scan) -> Self {
        let times = scan.times().start.max(snapshot.horizon)..scan.times().end;
        let bodies = FieldReader::new(scan.fields());
        let values = Values::new(scan.fields().len());
        Self { snapshot, scan, collector: scan.collector(), times, bodies, values }
    }

    fn read_file(&mut self, file: &StoredFile, opened: &ParquetFile) -> Result<()> {
        let scan = self.scan;
        let (wanted, others): (Vec<_>, Vec<_>) = RowGroupStats::of_tenant(opened, scan.tenant()).partition(|group| {
            file.stats.overlaps(&self.times)
                && group.may_hold_times(&self.times)
                && scan.event_types().is_none_or(|types| types.iter().any(|name| group.may_hold_type(name)))
        });

        let erasable = self.snapshot.erasures.may_touch(file, u64::MAX).then_some(file);
        let mut columns = vec![column::TENANT, column::TIME, column::ANONYMOUS];
        let has_hashes = opened.schema().index_of(column::USER_HASH[0]).is_ok();
        let needs_ids = !has_hashes || erasable.is_some() || file.stats.has_links || scan.names.is_some();
        if needs_ids {
            columns.push(column::USER);
        }
        if erasable.is_some() {
            columns.extend(column::WHOSE);
        }
        if file.stats.has_links && scan.needs_links() {
            columns.extend(column::LINK);
            let others = others.into_iter().filter(|group| group.may_hold_links()).map(|group| group.index).collect();
            opened.read(&columns, others, None, |batch| self.read_links(&Columns::of(batch)?, erasable).map(drop))?;
        }
        columns.extend([column::EVENT_TYPE, column::RESTAMPED, column::FINGERPRINT]);
        columns.extend(column::USER_HASH);
        let promoted = promoted_columns(opened, scan.fields());
        match &promoted {
            Some(promoted) => columns.extend(promoted.iter().map(String::as_str)),
            None => columns.push(column::BODY),
        }
        let wanted = wanted.into_iter().map(|group| group.index).collect();
        opened.read(&columns, wanted, None, |batch| self.read_batch(batch, erasable, promoted.as_deref()))
    }

    /// Hands over the batch's links, and returns whether each row is the tenant's and not erased.
    /// `erasable` is the batch's file, if that may hold erased events.
    fn read_links(&mut self, columns: &Columns<'_>, erasable: Option<&StoredFile>) -> Result<Vec<bool>> {
        let Self { snapshot, scan, collector, .. } = self;
        let mut ours = columns.tenant.test_rows(|tenant| tenant == scan.tenant());
        if let Some(file) = erasable {
            for (row, is_ours) in ours.iter_mut().enumerate().filter(|(_, is_ours)| **is_ours) {
                *is_ours = !snapshot.erasures.covers_row(u64::MAX, file, columns, row);
            }
        }
        for (row, links) in
            columns.linking_rows().filter(|&(row, _)| ours[row] && columns.time[row] >= snapshot.horizon)
        {
            collector.link(columns.sender(row), links, columns.time[row])?;
        }
        Ok(ours)
    }

    /// Without `promoted`, fields come from the bodies.
    fn read_batch(
        &mut self,
        batch: &RecordBatch,
        erasable: Option<&StoredFile>,
        promoted: Option<&[String]>,
    ) -> Result<()> {
        let columns = Columns::of(batch)?;
        let ours = self.read_links(&columns, erasable)?;
        let Self { collector, times, bodies, values, .. } = self;
        let Some(types) = &columns.event_type else { return Ok(()) };
        let fields: Option<Vec<_>> = promoted.unwrap_or_default().iter().map(|name| Coded::of(batch, name)).collect();
        let fields = fields.context("a field's column is missing")?;
        let (wanted, kinds) = collector.sift(types, &ours)?;
        for row in wanted.into_iter().filter(|&row| times.contains(&columns.time[row])) {
            let class = match kinds[types.code(row)] {
                TypeClass::Fixed(class) => Some(class),
                kind => {
                    let body = columns.body(row).as_bytes();
                    values.clear();
                    for (slot, field) in fields.iter().enumerate() {
                        values.set_text(slot, field.text(row));
                    }
                    let values = if promoted.is_some() { &*values } else { bodies.read(body).unwrap_or(values) };
                    collector.note_fields(values, body);
                    collector.class(kind, types.text(row), values)?
                }
            };
            if let Some(class) = class {
                let flags = Row::flags(columns.is_restamped(row));
                let user = (SubjectHash::hashed(columns.user_hash(row), columns.is_anonymous(row)), columns.user(row));
                collector.add(class, user, columns.time[row], columns.fingerprint[row], flags)?;
            }
        }
        Ok(())
    }
}

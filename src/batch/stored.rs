//! Reads stored events into a scan: only the files, row groups and columns that the question needs.

use std::ops::Range;
use std::sync::{Arc, atomic::Ordering::Relaxed};

use anyhow::{Context, Result};
use arrow_array::RecordBatch;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::statistics::Statistics;

use super::collector::{Collector, Kind};
use super::timeline::{Key, Row};
use super::{Scan, Source};
use crate::decode::FieldReader;
use crate::history::{Coded, Columns, Erasures, ParquetFile, Snapshot, StoredFile, column, promoted_columns};
use crate::model::identity::IDENTIFY_TYPES;
use crate::model::{Millis, Values};

/// A reader of a remote store waits most of the time, so there are this many for each core.
const REMOTE_READERS: usize = 4;

/// The files with events of these times, or with links, which hold for all time.
pub fn files_for<'a>(snapshot: &'a Snapshot, times: &Range<Millis>) -> impl Iterator<Item = &'a StoredFile> {
    snapshot.files.iter().filter(|file| file.about.has_links || file.about.overlaps(times))
}

impl Source for Snapshot {
    fn read(&self, scan: &Scan) -> Result<()> {
        self.clock.into_iter().for_each(|clock| scan.show_clock(clock));
        scan.show_vocabulary(&self.imported_names);
        let mut files: Vec<_> = files_for(self, &scan.times()).collect();
        scan.is_unlinked.store(!files.iter().any(|file| file.about.has_links), Relaxed);
        // Each user's rows then arrive nearly sorted.
        files.sort_by_key(|file| file.about.oldest);
        let threads = scan.threads() * if self.shelf.is_remote() { REMOTE_READERS } else { 1 };
        scan.on_threads(threads, files.len(), |tasks| {
            let mut reader = Reader::new(self, scan);
            for task in tasks {
                scan.report_progress(task as f64 / files.len() as f64)?;
                self.shelf.with(files[task], |opened| reader.read_file(files[task], opened))?;
            }
            reader.collector.finish()
        })?;
        Ok(())
    }
}

/// Another source, less what erasures cover.
pub struct Unerased<'a> {
    pub source: &'a dyn Source,
    pub erasures: &'a Arc<Erasures>,
}

impl Source for Unerased<'_> {
    fn read(&self, scan: &Scan) -> Result<()> {
        scan.erasures.get_or_init(|| Arc::clone(self.erasures));
        self.source.read(scan)
    }
}

struct Reader<'a> {
    snapshot: &'a Snapshot,
    scan: &'a Scan,
    collector: Collector<'a>,
    times: Range<Millis>,
    bodies: FieldReader,
    values: Values,
}

impl<'a> Reader<'a> {
    fn new(snapshot: &'a Snapshot, scan: &'a Scan) -> Self {
        let times = scan.times().start.max(snapshot.horizon)..scan.times().end;
        let (bodies, values) = (FieldReader::new(scan.fields()), Values::new(scan.fields().len()));
        Self { snapshot, scan, collector: scan.collector(), times, bodies, values }
    }

    fn read_file(&mut self, file: &StoredFile, opened: &ParquetFile) -> Result<()> {
        let (scan, groups) = (self.scan, opened.row_groups());
        let ours = (0..groups.len()).filter(|&group| may_hold_text(&groups[group], column::TENANT, scan.tenant()));
        let (wanted, others): (Vec<_>, Vec<_>) = ours.partition(|&group| {
            let has_type = |name: &String| may_hold_text(&groups[group], column::EVENT_TYPE, name);
            file.about.overlaps(&self.times)
                && may_hold_times(&groups[group], &self.times)
                && scan.event_types().is_none_or(|types| types.iter().any(has_type))
        });

        let erasable = self.snapshot.erasures.may_touch(file, u64::MAX).then_some(file);
        let mut columns = vec![column::TENANT, column::TIME, column::ANONYMOUS];
        let has_hashes = opened.schema().index_of(column::USER_HASH[0]).is_ok();
        let needs_ids = !has_hashes || erasable.is_some() || file.about.has_links || scan.names.is_some();
        columns.extend(needs_ids.then_some(column::USER));
        columns.extend(erasable.map(|_| column::OFFSET));
        if file.about.has_links {
            columns.extend(column::LINK);
            let others = others.into_iter().filter(|&group| may_hold_links(opened, &groups[group])).collect();
            opened.read(&columns, others, None, |batch| self.read_links(&Columns::of(batch)?, erasable).map(drop))?;
        }
        columns.extend([column::EVENT_TYPE, column::RESTAMPED, column::FINGERPRINT]);
        columns.extend(column::USER_HASH.into_iter().filter(|_| has_hashes));
        let promoted = promoted_columns(opened, scan.fields());
        match &promoted {
            Some(promoted) => columns.extend(promoted.iter().map(String::as_str)),
            None => columns.push(column::BODY),
        }
        opened.read(&columns, wanted, None, |batch| self.read_batch(batch, erasable, promoted.as_deref()))
    }

    /// Hands over the batch's links, and returns whether each row is the tenant's and not erased.
    /// `erasable` is the batch's file, if that may hold erased events.
    fn read_links(&mut self, columns: &Columns<'_>, erasable: Option<&StoredFile>) -> Result<Vec<bool>> {
        let Self { snapshot, scan, collector, .. } = self;
        let mut ours = columns.tenant.test_rows(|tenant| tenant == scan.tenant());
        if let Some(file) = erasable {
            for (row, is_ours) in ours.iter_mut().enumerate().filter(|(_, is_ours)| **is_ours) {
                let (user, time) = (columns.sender(row).key(scan.tenant()), columns.time[row]);
                *is_ours = !snapshot.erasures.covers_through(u64::MAX, user, file.partition, columns.offset[row], time);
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
                Kind::Fixed(class) => Some(class),
                kind => {
                    let body = columns.body(row).as_bytes();
                    values.clear();
                    fields.iter().enumerate().for_each(|(slot, field)| values.set_text(slot, field.text(row)));
                    let values = promoted.is_none().then(|| bodies.read(body)).flatten().unwrap_or(values);
                    collector.note_fields(values, body);
                    collector.class(kind, types.text(row), values)?
                }
            };
            if let Some(class) = class {
                let flags = Row::flags(columns.is_restamped(row));
                let user = (Key::hashed(columns.user_hash(row), columns.is_anonymous(row)), columns.user(row));
                collector.add(class, user, columns.time[row], columns.fingerprint[row], flags)?;
            }
        }
        Ok(())
    }
}

fn statistics<'a>(group: &'a RowGroupMetaData, name: &str) -> Option<&'a Statistics> {
    group.columns().iter().find(|chunk| chunk.column_descr().name() == name)?.statistics()
}

fn may_hold_text(group: &RowGroupMetaData, name: &str, text: &str) -> bool {
    let bounds = statistics(group, name).and_then(|it| it.min_bytes_opt().zip(it.max_bytes_opt()));
    bounds.is_none_or(|(least, most)| (least..=most).contains(&text.as_bytes()))
}

fn may_hold_links(file: &ParquetFile, group: &RowGroupMetaData) -> bool {
    let is_format_1 = file.schema().index_of(column::ALIAS_DEVICE).is_err();
    statistics(group, column::LINKED_ID).and_then(Statistics::null_count_opt) != Some(group.num_rows() as u64)
        || (is_format_1 && may_hold_text(group, column::EVENT_TYPE, IDENTIFY_TYPES[0]))
}

fn may_hold_times(group: &RowGroupMetaData, times: &Range<Millis>) -> bool {
    let Some(Statistics::Int64(bounds)) = statistics(group, column::TIME) else { return true };
    bounds.min_opt().is_none_or(|oldest| *oldest < times.end)
        && bounds.max_opt().is_none_or(|newest| *newest >= times.start)
}

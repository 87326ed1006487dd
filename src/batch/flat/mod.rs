//! Reads people's own Parquet files column by column, where each part of an event is one plain column.

mod column;

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result};
use arrow_array::RecordBatch;
use arrow_schema::{DataType, Schema};
use parquet::arrow::arrow_reader::RowSelection;
use parquet::file::metadata::PageIndexPolicy;

use self::column::{FlatColumn, Moment, is_scalar, is_time};
use super::collector::Collector;
use super::scan::Scan;
use super::subject_hash::SubjectHash;
use super::timeline::Row;
use crate::decode::{self, Mapping, RecordTimes, is_among, lookup_paths};
use crate::files::Report;
use crate::history::{Blob, Coded, ParquetFile};
use crate::model::duplicates::among_senders;
use crate::model::identity::Links;
use crate::model::{Event, Millis, Values, Vocabulary};

/// A file that suits the columnar scan.
struct FlatParquet {
    file: ParquetFile,
    settings: decode::Settings,
    parts: PartColumns,
}

/// The column of each part of an event.
struct PartColumns {
    tenant: Option<String>,
    user: Option<String>,
    anonymous: Option<String>,
    event_type: String,
    id: Option<String>,
    timestamp: String,
    received_at: Option<String>,
    /// For each of the scan's fields.
    fields: Vec<Option<String>>,
}

/// The one column that any of `paths` names; `None` if there are several, or one that does not `suit`.
fn column_of(schema: &Schema, paths: &[String], suits: impl Fn(&DataType) -> bool) -> Option<Option<String>> {
    let reaches = |column: &str, path: &String| {
        path.strip_prefix(column).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    let mut found = schema.fields().iter().filter(|column| paths.iter().any(|path| reaches(column.name(), path)));
    match (found.next(), found.next()) {
        (None, _) => Some(None),
        (Some(column), None) if paths.contains(column.name()) && suits(column.data_type()) => {
            Some(Some(column.name().clone()))
        }
        _ => None,
    }
}

impl PartColumns {
    fn find(schema: &Schema, shape: &decode::Shape, fields: &[Vec<String>]) -> Option<Self> {
        let is_coded = |kind: &DataType| matches!(kind, DataType::Dictionary(..));
        Some(Self {
            tenant: column_of(schema, &shape.tenant, is_coded)?,
            user: column_of(schema, &shape.user, is_scalar)?,
            anonymous: column_of(schema, &shape.anonymous, is_scalar)?,
            event_type: column_of(schema, &shape.event_type, is_coded)??,
            id: column_of(schema, &shape.id, is_scalar)?,
            timestamp: column_of(schema, &shape.timestamp, is_time)??,
            received_at: column_of(schema, &shape.received_at, is_time)?,
            fields: fields.iter().map(|paths| column_of(schema, paths, is_scalar)).collect::<Option<_>>()?,
        })
    }
}

/// Reads a file into the scan, on its threads, and gives the same events as the decoder makes of its rows.
/// Returns `false`, having read nothing, if the file has to be read row by row.
pub fn scan_parquet(scan: &Scan, path: &Path, settings: &decode::Settings, report: &mut Report) -> Result<bool> {
    let Some(flat) = FlatParquet::open(path, settings, scan)?.map(Arc::new) else { return Ok(false) };
    let mut vocabulary = Vocabulary::default();
    for column in flat.file.schema().fields() {
        vocabulary.add_field(column.name());
    }
    scan.show_vocabulary(&vocabulary);

    let groups = flat.file.row_groups().len();
    let reports = scan.in_parallel(groups, |tasks| {
        let mut collector = scan.collector();
        let mut report = Report::default();
        for group in tasks {
            flat.read_group(group, scan, &mut collector, &mut report)?;
        }
        collector.finish().map(|()| report)
    })?;
    for part in reports {
        report.merge(part);
    }
    Ok(true)
}

impl FlatParquet {
    fn open(path: &Path, settings: &decode::Settings, scan: &Scan) -> Result<Option<Self>> {
        let shape = Mapping::new(settings)?.shape;
        if !shape.is_plain() {
            return Ok(None);
        }
        let fields: Vec<Vec<String>> = scan.fields().iter().map(|field| lookup_paths(field).collect()).collect();
        let is_coded = |column: &str| is_among(column, &shape.tenant) || is_among(column, &shape.event_type);
        let file = ParquetFile::open(Blob::Local(path.to_owned()), PageIndexPolicy::Optional, is_coded)?;
        Ok(PartColumns::find(file.schema(), &shape, &fields).map(|parts| Self {
            file,
            settings: settings.clone(),
            parts,
        }))
    }

    fn read_group(
        self: &Arc<Self>,
        group: usize,
        scan: &Scan,
        collector: &mut Collector<'_>,
        report: &mut Report,
    ) -> Result<()> {
        // Ids are most of a file's bytes, and only rows that may be copies need theirs.
        let id_reader = self.parts.id.as_ref().map(|_| {
            let file = Arc::clone(self);
            let by_sender = scan.plan.counts_units();
            let mut readers = scan.id_readers.lock();
            readers.push(Box::new(move |rows| file.fingerprints(group, rows, by_sender)));
            readers.len() as u64 - 1
        });
        let PartColumns { tenant, user, anonymous, event_type, timestamp, received_at, fields, .. } = &self.parts;
        let optional = [tenant, user, anonymous, received_at].into_iter().chain(fields).flatten();
        let columns: Vec<_> = optional.chain([event_type, timestamp]).map(String::as_str).collect();
        let mut reader = RowGroupReader {
            parts: &self.parts,
            mapping: Mapping::new(&self.settings)?,
            scan,
            id_reader,
            rows_before: self.file.row_groups()[..group].iter().map(|earlier| earlier.num_rows() as u64).sum(),
            rows_read: 0,
            values: Values::new(fields.len()),
            sent: Vec::new(),
            received: Vec::new(),
            times: Vec::new(),
        };
        self.file.read(&columns, vec![group], None, |batch| reader.read(batch, collector, report))
    }

    /// With `by_sender`, they tell apart the users of one account.
    fn fingerprints(&self, group: usize, rows: &[u64], by_sender: bool) -> Result<Vec<u64>> {
        let PartColumns { id, event_type, timestamp, user, anonymous, .. } = &self.parts;
        let mut columns: Vec<_> = id.iter().chain([event_type, timestamp]).map(String::as_str).collect();
        if by_sender {
            columns.extend(user.iter().chain(anonymous).map(String::as_str));
        }
        let ranges = rows.iter().map(|&row| row as usize..row as usize + 1);
        let selection =
            RowSelection::from_consecutive_ranges(ranges, self.file.row_groups()[group].num_rows() as usize);
        let mapping = Mapping::new(&self.settings)?;
        let mut fingerprints = Vec::new();
        self.file.read(&columns, vec![group], Some(selection), |batch| {
            let ids = FlatColumn::of(batch, id.as_ref());
            let types = FlatColumn::of(batch, Some(event_type));
            let [users, devices] = [user, anonymous].map(|column| FlatColumn::of(batch, column.as_ref()));
            let mut sent = Vec::new();
            FlatColumn::of(batch, Some(timestamp)).times(&mapping.times, batch.num_rows(), &mut sent);
            for (row, sent) in sent.into_iter().enumerate() {
                let id = ids.text(row);
                let id = Some(&*id).filter(|id| !id.is_empty());
                let mut fingerprint = Event::fingerprint_of(id, &types.text(row), sent.get().unwrap_or(None));
                if by_sender && let Some((sender, _)) = mapping.sender(&users.text(row), &devices.text(row)) {
                    fingerprint = among_senders(fingerprint, &SubjectHash::of(sender).to_bytes());
                }
                fingerprints.push(fingerprint);
            }
            Ok(())
        })?;
        Ok(fingerprints)
    }
}

/// Goes through the batches of one row group.
struct RowGroupReader<'a> {
    parts: &'a PartColumns,
    mapping: Mapping,
    scan: &'a Scan,
    /// Which of the scan's has the group's ids, if rows have them.
    id_reader: Option<u64>,
    /// Those of earlier row groups.
    rows_before: u64,
    rows_read: u64,
    values: Values,
    /// These three have an item for each row of the batch.
    sent: Vec<Moment>,
    received: Vec<Moment>,
    /// `REJECTED`, or where the event stands.
    times: Vec<Millis>,
}

const REJECTED: Millis = Millis::MAX;

impl RowGroupReader<'_> {
    fn read(&mut self, batch: &RecordBatch, collector: &mut Collector<'_>, report: &mut Report) -> Result<()> {
        let coded = |name: &String| Coded::of(batch, name).context("a column is missing");
        let types = coded(&self.parts.event_type)?;
        let tenants = self.parts.tenant.as_ref().map(coded).transpose()?;
        let users = FlatColumn::of(batch, self.parts.user.as_ref());
        let devices = FlatColumn::of(batch, self.parts.anonymous.as_ref());
        self.admit(batch, &types, [&users, &devices], report);

        let Self { parts, mapping, scan, values, sent, times, id_reader, rows_read, .. } = self;
        let first_place = id_reader.map(|reader| (reader << Row::PLACE_BITS) + *rows_read);
        let is_ours = |tenant: &str| scan.tenant() == mapping.tenant(Some(tenant));
        let mut ours = tenants.map_or_else(|| vec![is_ours(""); times.len()], |tenants| tenants.test_rows(is_ours));
        for (is_ours, time) in ours.iter_mut().zip(&*times) {
            *is_ours &= *time != REJECTED;
        }
        let rows_with_devices = if parts.anonymous.is_some() { times.len() } else { 0 };
        for row in (0..rows_with_devices).filter(|&row| ours[row]) {
            let (user, id) = (users.text(row), devices.text(row));
            if let Some((sender, device @ Some(_))) = mapping.sender(&user, &id) {
                collector.link(sender, Links { device, merge: None }, times[row])?;
            }
        }

        let fields: Vec<_> = parts.fields.iter().map(|column| FlatColumn::of(batch, column.as_ref())).collect();
        let (wanted, kinds) = collector.sift(&types, &ours)?;
        let wanted_times = scan.times();
        for row in wanted.into_iter().filter(|&row| wanted_times.contains(&times[row])) {
            values.clear();
            for (slot, field) in fields.iter().enumerate() {
                values.set_text(slot, &field.text(row));
            }
            let Some(class) = collector.class(kinds[types.code(row)], types.text(row), values)? else { continue };
            let (user, device) = (users.text(row), devices.text(row));
            let Some((sender, _)) = mapping.sender(&user, &device) else { continue };
            let flags = Row::flags(sent[row].get() != Ok(Some(times[row])));
            let (fingerprint, flags) =
                first_place.map_or((0, flags), |place| (place + row as u64, flags | Row::DEFERRED));
            collector.add(class, (SubjectHash::of(sender), sender.text), times[row], fingerprint, flags)?;
        }
        *rows_read += times.len() as u64;
        Ok(())
    }

    /// Fills `times`, and shows the scan the clock.
    fn admit(
        &mut self,
        batch: &RecordBatch,
        types: &Coded<'_>,
        [users, devices]: [&FlatColumn<'_>; 2],
        report: &mut Report,
    ) {
        let Self { parts, mapping, sent, received, times, scan, .. } = self;
        let first_row = self.rows_before + self.rows_read + 1;
        FlatColumn::of(batch, Some(&parts.timestamp)).times(&mapping.times, batch.num_rows(), sent);
        FlatColumn::of(batch, parts.received_at.as_ref()).times(&mapping.times, batch.num_rows(), received);
        let has_type = types.test_rows(|name| !name.is_empty());
        let has_user = users.have_id(batch.num_rows(), mapping);
        let admit = |row: usize| {
            let has_sender = has_user[row] || !mapping.is_missing_id(&devices.text(row));
            let times = || {
                let timestamp = sent[row].get()?;
                Ok(RecordTimes { timestamp, received: received[row].get()?, compared: timestamp })
            };
            mapping.admit(has_sender.then_some(()), has_type[row].then_some(()), times, scan.now)
        };
        let mut newest = Millis::MIN;
        let mut rejected = 0;
        times.clear();
        times.extend((0..batch.num_rows()).map(|row| match admit(row) {
            Ok(event) => {
                newest = newest.max(event.clock);
                event.time
            }
            Err(reason) => {
                let number = first_row + row as u64;
                report.reject(reason, types.text(row).as_bytes(), || (number, format!("row {number}")));
                rejected += 1;
                REJECTED
            }
        }));
        // A position among the accepted rows is taken for a row's number, which is near enough for a sample.
        report.accept_many(times.len() - rejected, |row, add| {
            if let Some((sender, device)) = mapping.sender(&users.text(row), &devices.text(row)) {
                add(sender, device);
            }
        });
        scan.show_clock(newest);
    }
}

//! Reads files to their ends, on several threads.
//!
//! Each thread takes a file of its own while there are any, and then helps with those still open.

use std::{
    collections::VecDeque,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

use super::chunks::Chunk;
use super::layout::Format;
use super::recognise::fold;
use super::{Layout, Place, Reader, Report};
use crate::decode::{Decoder, MAX_EVENT_BYTES, Record, RowDecoder, Settings, lookup_paths};
use crate::model::{Event, Millis, Rejection};

/// Takes one thread's events.
pub trait Sink: Sized {
    fn push(&mut self, event: &Event) -> Result<()>;
    fn finish(self) -> Result<()>;
}

/// What a caller wants of the events.
pub struct Reading<'a> {
    pub fields: &'a [String],
    /// Whether each event needs its `body`. Tables are read much faster without.
    pub bodies: bool,
    pub threads: usize,
    /// Told the share that has been read. An error stops the reading.
    pub progress: &'a (dyn Fn(f64) -> Result<()> + Sync),
}

/// Files that are yet to be read. The first is open already, so that its start can be looked at.
pub struct Files {
    settings: Settings,
    pub first: Reader,
    others: Vec<Place>,
}

impl Files {
    pub fn open(paths: &[impl AsRef<Path>], settings: &Settings) -> Result<Self> {
        for path in paths.iter().filter(|_| paths.len() > 1) {
            ensure!(!Place::all(&[path])?.is_empty(), "found no files at {}", path.as_ref().display());
        }
        let mut places = Place::all(paths)?;
        let named = paths.first().map_or("".as_ref(), AsRef::as_ref);
        ensure!(!places.is_empty(), "found no files at {}", named.display());
        let first = places.remove(places.iter().position(|place| place.size > 0).unwrap_or(0));
        Ok(Self { settings: settings.clone(), first: Reader::open(&first, settings)?, others: places })
    }

    /// Pushes all events into sinks, one for each thread. `divert` may read a file in its own way, and then gives
    /// its report. A file of mostly rejected records is an error.
    pub fn read<S: Sink>(
        self,
        reading: &Reading,
        divert: impl Fn(&Reader) -> Result<Option<Report>> + Sync,
        sink: impl Fn() -> Result<S> + Sync,
    ) -> Result<Report> {
        let work = Work {
            total_bytes: self.first.place.size + self.others.iter().map(|place| place.size).sum::<u64>(),
            first: Mutex::new(Some(self.first)),
            waiting: Mutex::new(self.others.into()),
            shared: Mutex::default(),
            reports: Mutex::default(),
            bytes_read: AtomicU64::new(0),
            failed: AtomicBool::new(false),
            settings: &self.settings,
            reading,
            now: crate::now(),
        };
        let run = || work.run(&divert, &sink).inspect_err(|_| work.failed.store(true, Relaxed));
        // Offered before the other threads start, or they would find nothing to help with.
        work.take_file(&divert)?;
        std::thread::scope(|scope| {
            let others: Vec<_> = (1..reading.threads).map(|_| scope.spawn(run)).collect();
            others.into_iter().fold(run(), |all, thread| all.and(thread.join().expect("a reader does not panic")))
        })?;
        let mut all = Report::default();
        for (name, report) in work.reports.into_inner() {
            report.check().context(name)?;
            all.merge(report);
        }
        Ok(all)
    }
}

struct Work<'a> {
    first: Mutex<Option<Reader>>,
    waiting: Mutex<VecDeque<Place>>,
    /// The open files.
    shared: Mutex<VecDeque<Arc<Mutex<Reader>>>>,
    /// By file.
    reports: Mutex<std::collections::BTreeMap<String, Report>>,
    total_bytes: u64,
    bytes_read: AtomicU64,
    failed: AtomicBool,
    settings: &'a Settings,
    reading: &'a Reading<'a>,
    now: Millis,
}

type Divert<'a> = &'a (dyn Fn(&Reader) -> Result<Option<Report>> + Sync);

impl Work<'_> {
    fn run<S: Sink>(&self, divert: Divert, sink: &impl Fn() -> Result<S>) -> Result<()> {
        let (mut sink, mut chunk) = (sink()?, Chunk::default());
        while let Some(file) = self.take_file(divert)?.or_else(|| self.file_to_help_with()) {
            self.drain(&file, &mut chunk, &mut sink)?;
            self.shared.lock().retain(|other| !Arc::ptr_eq(other, &file));
        }
        sink.finish()
    }

    fn take_file(&self, divert: Divert) -> Result<Option<Arc<Mutex<Reader>>>> {
        while !self.failed.load(Relaxed) {
            let first = self.first.lock().take();
            let Some(reader) = first.map(Ok).or_else(|| {
                let place = self.waiting.lock().pop_front()?;
                Some(Reader::open(&place, self.settings))
            }) else {
                break;
            };
            let reader = reader?;
            let Some(report) = divert(&reader).with_context(|| reader.place.to_string())? else {
                self.advance(reader.bytes_read())?;
                let file = Arc::new(Mutex::new(reader));
                self.shared.lock().push_back(Arc::clone(&file));
                return Ok(Some(file));
            };
            self.reports.lock().insert(reader.place.to_string(), report);
            self.advance(reader.place.size)?;
        }
        Ok(None)
    }

    fn file_to_help_with(&self) -> Option<Arc<Mutex<Reader>>> {
        let mut shared = self.shared.lock();
        let file = shared.pop_front().filter(|_| !self.failed.load(Relaxed))?;
        shared.push_back(Arc::clone(&file));
        Some(file)
    }

    fn advance(&self, bytes: u64) -> Result<()> {
        let read = self.bytes_read.fetch_add(bytes, Relaxed) + bytes;
        (self.reading.progress)(if self.total_bytes > 0 {
            (read as f64 / self.total_bytes as f64).min(1.0)
        } else {
            0.0
        })
    }

    fn drain(&self, file: &Mutex<Reader>, chunk: &mut Chunk, sink: &mut impl Sink) -> Result<()> {
        let (name, Layout { format, settings }, fields) = {
            let reader = file.lock();
            (reader.place.to_string(), reader.layout.clone(), as_spelled(reader.columns(), self.reading.fields))
        };
        let mut decoder = Decoder::new(&settings, &fields)?;
        let mut rows = match &format {
            Format::Table(table) if !self.reading.bodies && settings.shape().packed().next().is_none() => {
                Some(RowDecoder::new(&settings, &table.columns, &fields)?)
            }
            _ => None,
        };
        let (mut report, mut failure) = (Report::default(), None);
        while !self.failed.load(Relaxed) {
            let mut reader = file.lock();
            let before = reader.bytes_read();
            if !reader.next(chunk)? {
                break;
            }
            let bytes = reader.bytes_read() - before;
            drop(reader);
            let chunk = &*chunk;
            let mut take = |at: usize, record: &[u8], event: Result<&Event, Rejection>| match event {
                Ok(event) => {
                    report.accepted += 1;
                    if let Err(error) = sink.push(event) {
                        failure = Some(error);
                    }
                }
                Err(reason) => report.reject(reason, record, || {
                    let (unit, number) = (if chunk.rows.is_some() { "row" } else { "line" }, chunk.line_at(at));
                    (number, format!("{unit} {number} of {name}"))
                }),
            };
            let mut unavailable = Ok(());
            match (&format, &mut rows) {
                (Format::Table(table), Some(rows)) => table.rows(chunk.bytes(), |span, row| {
                    let (at, record) = (span.start, &chunk.bytes()[span]);
                    match row {
                        Some((text, cells)) => rows.decode(text, cells, self.now, |event| take(at, record, event)),
                        None if record.len() > MAX_EVENT_BYTES => take(at, record, Err(Rejection::TooLarge)),
                        None => take(at, record, Err(Rejection::Malformed)),
                    }
                }),
                (format, _) => format.records(chunk, |span, value| {
                    if let Err(error) = decoder.decode(Record::new(value), self.now, |e| take(span.start, value, e)) {
                        unavailable = Err(error);
                    }
                }),
            }
            unavailable?;
            failure.take().map_or_else(|| self.advance(bytes), Err)?;
        }
        self.reports.lock().entry(name).or_default().merge(report);
        Ok(())
    }
}

/// The fields under a table's own spelling: `country` finds a column `Country`.
fn as_spelled(columns: &[String], fields: &[String]) -> Vec<String> {
    let column = |field: &String| {
        let paths: Vec<_> = lookup_paths(field).collect();
        let loosely = |path: &String| columns.iter().find(|column| fold(column) == fold(path));
        paths.iter().find_map(loosely).filter(|_| !paths.iter().any(|path| columns.contains(path))).cloned()
    };
    fields.iter().map(|field| column(field).unwrap_or_else(|| field.clone())).collect()
}

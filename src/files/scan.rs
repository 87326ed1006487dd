//! Reads files to their ends, on several threads.
//!
//! Each thread takes a file of its own while there are any, and then helps with those still open.

use std::{
    collections::{BTreeMap, VecDeque},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

use super::chunks::{Ending, FileChunk};
use super::input_file::InputFile;
use super::layout::{FileFormat, FileLayout};
use super::reader::{FileReader, Opened};
use super::recognise::{Hints, NamedFields, as_spelled};
use super::report::Report;
use crate::decode::{Decoder, MAX_EVENT_BYTES, RowDecoder, Settings};
use crate::model::{Event, Millis, Rejection};

/// Takes one thread's events.
pub trait Sink: Sized {
    fn push(&mut self, event: &Event) -> Result<()>;
    fn finish(self) -> Result<()>;
}

/// What a caller wants of the events.
pub struct ReadOptions<'a> {
    pub fields: &'a [String],
    /// Whether each event needs its `body`. Tables are read much faster without.
    pub bodies: bool,
    pub threads: usize,
    /// Told the share that has been read. An error stops the reading.
    pub progress: &'a (dyn Fn(f64) -> Result<()> + Sync),
    pub read_own_file: ReadOwnFile,
}

/// Emits the events of one of funneld's own files, whose format only `history` knows, with the values of some fields.
pub type ReadOwnFile = fn(&Path, &[String], &mut dyn FnMut(&Event) -> Result<()>) -> Result<()>;

/// Files that are yet to be read. The first is open already, so that its start can be looked at.
pub struct Files {
    pub first: Box<FileReader>,
    others: FileQueue,
}

/// Files that are yet to be opened.
struct FileQueue {
    waiting: Mutex<VecDeque<InputFile>>,
    /// The size of all the files that were ever in it. An archive counts as its members do.
    total_bytes: AtomicU64,
    settings: Settings,
    hints: Hints,
}

impl FileQueue {
    fn open_next(&self) -> Result<Option<Box<FileReader>>> {
        loop {
            let Some(file) = self.waiting.lock().pop_front() else { return Ok(None) };
            match FileReader::open(&file, &self.settings, Ending::Final)? {
                Opened::File(mut reader) => return reader.recognise(&self.hints).map(|()| Some(reader)),
                Opened::Archive(members) => {
                    self.total_bytes.fetch_add(members.iter().map(|member| member.size).sum(), Relaxed);
                    self.total_bytes.fetch_sub(file.size, Relaxed);
                    let mut waiting = self.waiting.lock();
                    for member in members.into_iter().rev() {
                        waiting.push_front(member);
                    }
                }
            }
        }
    }
}

impl Files {
    pub fn open(paths: &[impl AsRef<Path>], settings: &Settings) -> Result<Self> {
        Self::open_for(paths, settings, Vec::new())
    }

    /// `event_types` are those that a question asks for. They help to tell which column holds the types.
    pub fn open_for(paths: &[impl AsRef<Path>], settings: &Settings, event_types: Vec<String>) -> Result<Self> {
        for path in paths.iter().filter(|_| paths.len() > 1) {
            ensure!(!InputFile::all(&[path])?.is_empty(), "found no files at {}", path.as_ref().display());
        }
        let files = InputFile::all(paths)?;
        let mut others = FileQueue {
            total_bytes: files.iter().map(|file| file.size).sum::<u64>().into(),
            waiting: Mutex::new(files.into()),
            settings: settings.clone(),
            hints: Hints { event_types, ..Hints::default() },
        };
        let named = paths.first().map_or("".as_ref(), AsRef::as_ref);
        let mut first = others.open_next()?.with_context(|| format!("found no files at {}", named.display()))?;
        while first.is_empty()
            && let Some(next) = others.open_next()?
        {
            first = next;
        }
        others.hints.earlier = Some(first.recognition.clone());
        Ok(Self { first, others })
    }

    /// The files, opened one at a time.
    pub fn into_readers(self) -> impl Iterator<Item = Result<Box<FileReader>>> {
        let Self { first, others } = self;
        [Ok(first)].into_iter().chain(std::iter::from_fn(move || others.open_next().transpose()))
    }

    /// Pushes all events into sinks, one for each thread. `divert` may read a file in its own way, and then gives
    /// its report. A file of mostly rejected records is an error, and so is a named field that no file has.
    pub fn read<S: Sink>(
        self,
        options: &ReadOptions,
        divert: impl Fn(&FileReader) -> Result<Option<Report>> + Sync,
        sink: impl Fn() -> Result<S> + Sync,
    ) -> Result<Report> {
        let work = ParallelRead {
            named: Mutex::new(NamedFields::of(&self.others.settings)),
            first: Mutex::new(Some(self.first)),
            queue: self.others,
            open: Mutex::default(),
            reports: Mutex::default(),
            all: Mutex::default(),
            bytes_read: AtomicU64::new(0),
            failed: AtomicBool::new(false),
            options,
            now: crate::now(),
        };
        let run = || work.run(&divert, &sink).inspect_err(|_| work.failed.store(true, Relaxed));
        // Offered before the other threads start, or they would find nothing to help with.
        work.take_file(&divert)?;
        std::thread::scope(|scope| {
            let others: Vec<_> = (1..options.threads).map(|_| scope.spawn(run)).collect();
            others.into_iter().fold(run(), |all, thread| all.and(thread.join().expect("a reader does not panic")))
        })?;
        let mut all = work.all.into_inner();
        let reports = work.reports.into_inner();
        if reports.values().any(|report| report.total() > 0) {
            for warning in work.named.into_inner().check()? {
                all.warn(warning);
            }
        }
        for (name, report) in reports {
            report.check().context(name)?;
            all.merge(report);
        }
        Ok(all)
    }
}

type SharedReader = Arc<Mutex<Box<FileReader>>>;
type Divert<'a> = &'a (dyn Fn(&FileReader) -> Result<Option<Report>> + Sync);

struct ParallelRead<'a> {
    first: Mutex<Option<Box<FileReader>>>,
    queue: FileQueue,
    /// The files that some thread is reading.
    open: Mutex<VecDeque<SharedReader>>,
    /// By file, until the file has been read.
    reports: Mutex<BTreeMap<String, Report>>,
    /// What is to be said of all files together.
    all: Mutex<Report>,
    named: Mutex<NamedFields>,
    bytes_read: AtomicU64,
    failed: AtomicBool,
    options: &'a ReadOptions<'a>,
    now: Millis,
}

impl ParallelRead<'_> {
    fn run<S: Sink>(&self, divert: Divert, sink: &impl Fn() -> Result<S>) -> Result<()> {
        let mut sink = sink()?;
        let mut chunk = FileChunk::default();
        while let Some(file) = self.take_file(divert)?.or_else(|| self.file_to_help_with()) {
            self.drain(&file, &mut chunk, &mut sink)?;
            self.open.lock().retain(|other| !Arc::ptr_eq(other, &file));
        }
        sink.finish()
    }

    fn take_file(&self, divert: Divert) -> Result<Option<SharedReader>> {
        while !self.failed.load(Relaxed) {
            let first = self.first.lock().take();
            let reader = if first.is_some() { first } else { self.queue.open_next()? };
            let Some(reader) = reader else { break };
            self.note_recognition(&reader);
            let diverted = if reader.holds_stored_events() {
                None
            } else {
                divert(&reader).with_context(|| reader.file.to_string())?
            };
            let Some(report) = diverted else {
                self.advance(reader.bytes_read())?;
                let file = Arc::new(Mutex::new(reader));
                self.open.lock().push_back(Arc::clone(&file));
                return Ok(Some(file));
            };
            self.add_report(reader.file.to_string(), report);
            self.advance(reader.file.size)?;
        }
        Ok(None)
    }

    fn note_recognition(&self, reader: &FileReader) {
        let recognition = &reader.recognition;
        self.named.lock().note_found(recognition);
        let mut all = self.all.lock();
        for warning in &recognition.warnings {
            all.warn(warning.clone());
        }
        if self.queue.hints.earlier.as_ref().is_some_and(|first| first.differs_from(recognition)) {
            all.warn(format!("{} differs from the first file. {recognition}", reader.file));
        }
    }

    /// The sampled ids go straight to the report on all files, so that memory does not grow with their number.
    fn add_report(&self, file: String, mut report: Report) {
        self.all.lock().take_ids(&mut report);
        self.reports.lock().entry(file).or_default().merge(report);
    }

    fn file_to_help_with(&self) -> Option<SharedReader> {
        let mut open = self.open.lock();
        let file = open.pop_front().filter(|_| !self.failed.load(Relaxed))?;
        open.push_back(Arc::clone(&file));
        Some(file)
    }

    fn advance(&self, bytes: u64) -> Result<()> {
        let read = self.bytes_read.fetch_add(bytes, Relaxed) + bytes;
        let share = match self.queue.total_bytes.load(Relaxed) {
            0 => 0.0,
            total => (read as f64 / total as f64).min(1.0),
        };
        (self.options.progress)(share)
    }

    fn drain(&self, file: &Mutex<Box<FileReader>>, chunk: &mut FileChunk, sink: &mut impl Sink) -> Result<()> {
        let mut reader = file.lock();
        let name = reader.file.to_string();
        if reader.holds_stored_events() {
            return self.drain_own_file(&mut reader, sink).context(name);
        }
        let FileLayout { format, settings } = reader.layout.clone();
        let fields = as_spelled(reader.columns(), self.options.fields).context(name.clone())?;
        drop(reader);
        let mut decoder = Decoder::new(&settings, &fields)?;
        let mut rows = match &format {
            FileFormat::Table(table) if !self.options.bodies && !settings.shape().is_packed() => {
                Some(RowDecoder::new(&settings, &table.columns, &fields)?)
            }
            _ => None,
        };
        let mut report = Report::default();
        let mut failure = None;
        while !self.failed.load(Relaxed) {
            let mut reader = file.lock();
            let before = reader.bytes_read();
            if !reader.next(chunk)? {
                break;
            }
            let bytes = reader.bytes_read() - before;
            drop(reader);
            let chunk = &*chunk;
            self.look_for_named_fields(&format, chunk, &settings);
            let mut take = |at: usize, record: &[u8], event: Result<&Event, Rejection>| match event {
                Ok(event) => {
                    report.accept(event);
                    if let Err(error) = sink.push(event) {
                        failure = Some(error);
                    }
                }
                Err(reason) => report.reject(reason, record, || {
                    let unit = if chunk.rows.is_some() { "row" } else { "line" };
                    let number = chunk.line_at(at);
                    (number, format!("{unit} {number} of {name}"))
                }),
            };
            let mut unavailable = Ok(());
            match (&format, &mut rows) {
                (FileFormat::Table(table), Some(rows)) => table.rows(chunk.bytes(), |span, row| {
                    let at = span.start;
                    let record = &chunk.bytes()[span];
                    match row {
                        Some((text, cells)) => rows.decode(text, cells, self.now, |event| take(at, record, event)),
                        None if record.len() > MAX_EVENT_BYTES => take(at, record, Err(Rejection::TooLarge)),
                        None => take(at, record, Err(Rejection::Malformed)),
                    }
                }),
                (format, _) => format.records(chunk, |span, record| {
                    if let Err(error) = decoder.decode(record, self.now, |event| take(span.start, record.value, event))
                    {
                        unavailable = Err(error);
                    }
                }),
            }
            unavailable?;
            if let Some(error) = failure.take() {
                return Err(error);
            }
            self.advance(bytes)?;
        }
        self.add_report(name, report);
        Ok(())
    }

    /// One thread reads the whole file.
    fn drain_own_file(&self, reader: &mut FileReader, sink: &mut impl Sink) -> Result<()> {
        let mut report = Report::default();
        if let Some(path) = reader.claim_parquet() {
            (self.options.read_own_file)(path, self.options.fields, &mut |event| {
                report.accept(event);
                sink.push(event)
            })?;
            self.add_report(reader.file.to_string(), report);
            self.advance(reader.file.size)?;
        }
        Ok(())
    }

    /// A JSON field may first occur far into a file. This costs nothing once every named field has been found.
    fn look_for_named_fields(&self, format: &FileFormat, chunk: &FileChunk, settings: &Settings) {
        let mut named = self.named.lock().clone();
        let is_worth_a_look = match format {
            FileFormat::Table(_) => false,
            FileFormat::Parquet => named.has_missing(),
            _ => named.may_be_in(chunk.bytes()),
        };
        if is_worth_a_look {
            let shape = settings.shape();
            format.records(chunk, |_, record| named.look_in(&shape, record.value));
            self.named.lock().merge(&named);
        }
    }
}

//! Reads files as they grow, and knows exactly how far it has read.
//!
//! A file is known by its name and its first bytes. One that was renamed, or rotated and compressed, is read on from
//! where it was left; other content under an old name is read from its start.

use std::{
    collections::{BTreeMap, VecDeque},
    io::{self, Read, Seek},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, bail};
use crossbeam_channel::Receiver;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::chunks::{Ending, FileChunk};
use super::input_file::InputFile;
use super::layout::{FileFormat, FileLayout};
use super::reader::{FileReader, Opened};
use super::recognise::{Hints, NamedFields};
use super::stream::{self, Content};
use crate::decode::{Record, Settings};
use crate::model::Millis;

const LOCAL_POLL: Duration = Duration::from_millis(100);
const REMOTE_POLL: Duration = Duration::from_secs(10);
/// A file that has not changed for this long is whole: a last row needs no line end, and a fault is a fault.
const SETTLED: Duration = Duration::from_secs(5);
const HEAD_BYTES: u64 = 4096;
const MAX_VANISHED: usize = 256;

/// How far one file has been read.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct FileProgress {
    /// The length and the hash of its first bytes.
    head: (u64, u64),
    /// An index into the layouts.
    layout: usize,
    offset: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct FollowCursor {
    files: BTreeMap<String, FileProgress>,
    /// Of files that may turn up under another name.
    vanished: VecDeque<FileProgress>,
    /// Kept, since a file that has grown might be recognised otherwise.
    layouts: Vec<FileLayout>,
}

struct PendingRecord {
    value: Vec<u8>,
    time: Option<Millis>,
    /// The offset after it.
    end: u64,
}

/// The records of a chunk.
struct PendingRecords {
    records: VecDeque<PendingRecord>,
    settings: Arc<Settings>,
}

pub struct Follower {
    paths: Vec<PathBuf>,
    settings: Settings,
    cursor: FollowCursor,
    /// Each file's size and age when it was last read, and whether it had settled.
    stamps: BTreeMap<String, (u64, SystemTime, bool)>,
    changed: VecDeque<InputFile>,
    next_listing: Instant,
    pipes: Vec<Receiver<Result<PendingRecords>>>,
    /// The file being read, by its identity.
    current: Option<(String, Box<FileReader>)>,
    batch: Option<PendingRecords>,
}

impl Follower {
    /// `cursor` is what [`Self::cursor`] gave. A file that cannot be used is an error here, and logged later on.
    pub fn open(paths: &[impl AsRef<Path>], settings: &Settings, cursor: Option<&[u8]>) -> Result<Self> {
        let cursor = cursor.map(serde_json::from_slice).transpose().context("the checkpoint is not one of files")?;
        let mut follower = Self {
            paths: paths.iter().map(|path| path.as_ref().to_owned()).collect(),
            // The cursor is stored, and must not hold the registry's password.
            settings: Settings { registry: Default::default(), ..settings.clone() },
            cursor: cursor.unwrap_or_default(),
            stamps: BTreeMap::new(),
            changed: VecDeque::new(),
            next_listing: Instant::now() + LOCAL_POLL,
            pipes: Vec::new(),
            current: None,
            batch: None,
        };
        // A layout also holds the defaults of the version that recognised its file.
        for layout in &mut follower.cursor.layouts {
            let stored = Arc::make_mut(&mut layout.settings);
            stored.placeholder_ids = settings.placeholder_ids.clone();
            stored.format_1_clock = settings.format_1_clock;
        }
        let (pipes, files): (Vec<_>, Vec<_>) = InputFile::all(paths)?.into_iter().partition(InputFile::is_pipe);
        follower.pipes = pipes.into_iter().map(|pipe| pump(pipe, follower.settings.clone())).collect();
        if let Some(first) = files.iter().find(|_| follower.cursor.files.is_empty()) {
            open(first, &follower.settings, Ending::Growing).map(drop).or_else(|error| excuse(first, error))?;
        }
        follower.note_changes(files);
        Ok(follower)
    }

    /// Emits up to `most` records, and returns how many. 0 means that all there is for now has been read.
    pub fn read(&mut self, most: usize, mut emit: impl FnMut(Record)) -> Result<usize> {
        let mut count = 0;
        while count < most {
            let Some(batch) = self.batch.as_mut().filter(|batch| !batch.records.is_empty()) else {
                self.batch = self.next_batch()?;
                if self.batch.is_none() {
                    break;
                }
                continue;
            };
            let mut progress = self.current.as_ref().and_then(|(file, _)| self.cursor.files.get_mut(file));
            for record in batch.records.drain(..batch.records.len().min(most - count)) {
                emit(Record { time: record.time, settings: Some(&batch.settings), ..Record::new(&record.value) });
                if let Some(progress) = &mut progress {
                    progress.offset = record.end;
                }
                count += 1;
            }
        }
        Ok(count)
    }

    /// Covers exactly the records emitted so far. Pipes cannot be resumed, and are not in it.
    pub fn cursor(&self) -> Vec<u8> {
        serde_json::to_vec(&self.cursor).expect("a cursor is plain data")
    }

    fn next_batch(&mut self) -> Result<Option<PendingRecords>> {
        loop {
            if let Some((_, reader)) = &mut self.current {
                match read_batch(reader) {
                    Ok(Some(batch)) => return Ok(Some(batch)),
                    Ok(None) => self.current = None,
                    Err(error) => self.give_up(error),
                }
            } else if let Some(input) = self.changed.pop_front() {
                if let Err(error) = self.begin(&input) {
                    self.note_fault(&input, error);
                }
            } else if let Some(batch) = self.pipes.iter().find_map(|pipe| pipe.try_recv().ok()) {
                return batch.map(Some);
            } else if Instant::now() >= self.next_listing {
                self.list();
            } else {
                return Ok(None);
            }
        }
    }

    fn list(&mut self) {
        let began = Instant::now();
        let mut inputs = Vec::new();
        let mut pause = LOCAL_POLL;
        for path in &self.paths {
            let is_remote = path.to_string_lossy().split_once("://").is_some_and(|(scheme, _)| scheme != "file");
            pause = pause.max(if is_remote { REMOTE_POLL } else { LOCAL_POLL });
            match InputFile::all(&[path]) {
                Ok(found) => inputs.extend(found),
                // A file is absent for a moment while it is rotated.
                Err(error)
                    if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::NotFound) => {}
                // What was not listed has not vanished.
                Err(error) => {
                    self.next_listing = began + REMOTE_POLL;
                    return tracing::warn!("{error:#}");
                }
            }
        }
        // All files of the last listing have been begun, so those that were renamed have been found again.
        let vanished = &mut self.cursor.vanished;
        vanished.drain(..vanished.len().saturating_sub(MAX_VANISHED));
        self.note_changes(inputs);
        // However many files there are, looking at them takes a small share of the time.
        self.next_listing = Instant::now() + pause.max(20 * began.elapsed());
    }

    fn give_up(&mut self, error: anyhow::Error) {
        if let Some((_, reader)) = self.current.take() {
            self.note_fault(&reader.file, error);
        }
    }

    /// A local file is tried again when it changes, and an object at the next listing.
    fn note_fault(&mut self, input: &InputFile, error: anyhow::Error) {
        if let Err(error) = excuse(input, error) {
            tracing::error!("{error:#}");
        }
        if input.is_remote() {
            self.stamps.remove(&input.identity());
        }
    }

    fn note_changes(&mut self, inputs: Vec<InputFile>) {
        let mut stamps = BTreeMap::new();
        for input in inputs.into_iter().filter(|input| !input.is_pipe()) {
            let file = input.identity();
            let stamp = (input.size, input.modified, is_settled(&input));
            if self.stamps.get(&file) != Some(&stamp) {
                let replaced = |progress: &FileProgress| match head(&input, &self.settings) {
                    Ok(FileHead::Bytes(bytes)) => head_of(&bytes, progress.head.0) != progress.head,
                    Ok(FileHead::Archive(_)) => true,
                    Err(_) => false,
                };
                if self.cursor.files.get(&file).is_some_and(replaced) {
                    self.cursor.vanished.extend(self.cursor.files.remove(&file));
                }
                self.changed.push_back(input);
            }
            stamps.insert(file, stamp);
        }
        let FollowCursor { files, vanished, .. } = &mut self.cursor;
        let is_listed = |file: &str| InputFile::with_archives(file).any(|name| stamps.contains_key(name));
        vanished.extend(files.extract_if(.., |file, _| !is_listed(file)).map(|(_, progress)| progress));
        self.stamps = stamps;
    }

    fn begin(&mut self, input: &InputFile) -> Result<()> {
        let first_bytes = match head(input, &self.settings)? {
            FileHead::Bytes(bytes) => bytes,
            FileHead::Archive(members) => {
                self.changed.extend(members);
                return Ok(());
            }
        };
        let file = input.identity();
        let ending = if is_settled(input) { Ending::Final } else { Ending::Growing };
        let FollowCursor { files, vanished, layouts } = &mut self.cursor;
        let is_same =
            |progress: &FileProgress| head_of(&first_bytes, progress.head.0) == progress.head && progress.offset > 0;
        vanished.extend(files.remove(&file).filter(|progress| progress.offset > 0));
        let known = vanished.iter().rposition(is_same).and_then(|at| vanished.remove(at));
        let head = head_of(&first_bytes, HEAD_BYTES);
        let reader = if let Some(progress) = known {
            let layout = layouts[progress.layout].clone();
            let offset = progress.offset;
            files.insert(file.clone(), FileProgress { head, ..progress });
            Box::new(FileReader::resume(input, layout, offset, ending)?)
        } else if ending == Ending::Growing && files.values().any(is_same) {
            // Rotation copies or compresses a file before it removes it. Once this has settled, it is clear which.
            return Ok(());
        } else {
            let Opened::File(reader) = open(input, &self.settings, ending)? else { return Ok(()) };
            let layout = layouts.iter().position(|known| *known == reader.layout).unwrap_or_else(|| {
                layouts.push(reader.layout.clone());
                layouts.len() - 1
            });
            files.insert(file.clone(), FileProgress { head, layout, offset: 0 });
            reader
        };
        self.current = Some((file, reader));
        Ok(())
    }
}

/// A log may begin with lines that show nothing. Those are rejected one by one, as they would be from Kafka.
fn open(input: &InputFile, settings: &Settings, ending: Ending) -> Result<Opened> {
    let mut opened = FileReader::open(input, settings, ending)?;
    if let Opened::File(reader) = &mut opened {
        reader.ensure_can_be_followed()?;
        match reader.recognise(&Hints::default()) {
            Err(error) if reader.layout.format == FileFormat::Lines => tracing::warn!("{error:#}"),
            Err(error) => return Err(error),
            Ok(()) if reader.recognition.is_empty() => {}
            Ok(()) => {
                tracing::info!("{input}: {}", reader.recognition);
                // The field may yet occur, so this cannot be the error that it is for a whole file.
                let mut named = NamedFields::of(settings);
                named.note_found(&reader.recognition);
                if let Err(error) = named.check() {
                    tracing::warn!("{input}: so far {error:#}");
                }
            }
        }
        for warning in &reader.recognition.warnings {
            tracing::warn!("{input}: {warning}");
        }
    }
    Ok(opened)
}

fn is_settled(input: &InputFile) -> bool {
    input.path().is_none() || input.modified.elapsed().is_ok_and(|age| age >= SETTLED)
}

/// A file that is still being written may be cut off anywhere.
fn excuse(input: &InputFile, error: anyhow::Error) -> Result<()> {
    if is_settled(input) { Err(error) } else { Ok(()) }
}

enum FileHead {
    /// The first bytes of a text, or the last of a Parquet file, which describe the rest.
    Bytes(Vec<u8>),
    Archive(Vec<InputFile>),
}

fn head(input: &InputFile, settings: &Settings) -> Result<FileHead> {
    // A file stays the same file when the operator names its encoding.
    let settings = Settings { encoding: None, ..settings.clone() };
    let mut bytes = Vec::new();
    match stream::open(input, &settings, 0, &Default::default()).with_context(|| input.to_string())? {
        Content::Archive(members) => return Ok(FileHead::Archive(members)),
        Content::Text(text) => text.take(HEAD_BYTES).read_to_end(&mut bytes)?,
        Content::Parquet(mut file, _copy) => {
            let start = file.metadata()?.len().saturating_sub(HEAD_BYTES);
            file.seek(io::SeekFrom::Start(start))?;
            file.read_to_end(&mut bytes)?
        }
    };
    Ok(FileHead::Bytes(bytes))
}

fn head_of(bytes: &[u8], length: u64) -> (u64, u64) {
    let bytes = &bytes[..bytes.len().min(length as usize)];
    (bytes.len() as u64, xxh3_64(bytes))
}

fn read_batch(reader: &mut FileReader) -> Result<Option<PendingRecords>> {
    let mut chunk = FileChunk::default();
    if !reader.next(&mut chunk)? {
        return Ok(None);
    }
    let mut records = VecDeque::new();
    reader.layout.format.records(&chunk, |span, record| {
        let end = chunk.start.offset + span.end as u64;
        records.push_back(PendingRecord { value: record.value.to_vec(), time: record.time, end });
    });
    if let Some(last) = records.back_mut() {
        last.end = chunk.end;
    }
    Ok(Some(PendingRecords { records, settings: Arc::clone(&reader.layout.settings) }))
}

/// Reads a pipe on a thread of its own, since it may be silent for long.
fn pump(pipe: InputFile, settings: Settings) -> Receiver<Result<PendingRecords>> {
    let (sender, batches) = crossbeam_channel::bounded(16);
    std::thread::spawn(move || {
        let send_all = || {
            let Opened::File(mut reader) = open(&pipe, &settings, Ending::Trickling)? else {
                bail!("{pipe}: a zip archive cannot be followed in a pipe: give its path")
            };
            while let Some(batch) = read_batch(&mut reader)?
                && sender.send(Ok(batch)).is_ok()
            {}
            Ok(())
        };
        if let Err(error) = send_all() {
            _ = sender.send(Err(error));
        }
    });
    batches
}

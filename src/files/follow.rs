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

use anyhow::{Context, Result};
use crossbeam_channel::Receiver;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::chunks::{Chunk, Ending};
use super::layout::Format;
use super::stream::{self, Content};
use super::{Layout, Place, Reader};
use crate::decode::{Record, Settings};

const LOCAL_POLL: Duration = Duration::from_millis(100);
const REMOTE_POLL: Duration = Duration::from_secs(10);
/// A file that has not changed for this long is whole: a last row needs no line end, and a fault is a fault.
const SETTLED: Duration = Duration::from_secs(5);
const HEAD_BYTES: u64 = 4096;
const MAX_VANISHED: usize = 256;

/// How far one file has been read.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Mark {
    /// The length and the hash of its first bytes.
    head: (u64, u64),
    /// An index into the layouts.
    layout: usize,
    offset: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Cursor {
    files: BTreeMap<String, Mark>,
    /// Of files that may turn up under another name.
    vanished: VecDeque<Mark>,
    /// Kept, since a file that has grown might be recognised otherwise.
    layouts: Vec<Layout>,
}

/// The records of a chunk, each with the offset after it.
struct Batch {
    records: VecDeque<(Vec<u8>, u64)>,
    settings: Arc<Settings>,
}

pub struct Follower {
    paths: Vec<PathBuf>,
    settings: Settings,
    cursor: Cursor,
    /// Each file's size and age when it was last read, and whether it had settled.
    stamps: BTreeMap<String, (u64, SystemTime, bool)>,
    changed: VecDeque<Place>,
    next_listing: Instant,
    pipes: Vec<Receiver<Result<Batch>>>,
    /// The file being read, by its identity.
    current: Option<(String, Reader)>,
    batch: Option<Batch>,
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
        let (pipes, files): (Vec<_>, Vec<_>) = Place::all(paths)?.into_iter().partition(Place::is_pipe);
        follower.pipes = pipes.into_iter().map(|pipe| pump(pipe, follower.settings.clone())).collect();
        if let Some(first) = files.iter().find(|_| follower.cursor.files.is_empty()) {
            start(first, &follower.settings, Ending::Growing).map(drop).or_else(|error| excuse(first, error))?;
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
            let mut mark = self.current.as_ref().and_then(|(file, _)| self.cursor.files.get_mut(file));
            for (value, offset) in batch.records.drain(..batch.records.len().min(most - count)) {
                emit(Record { value: &value, settings: Some(&batch.settings), ..Record::default() });
                mark.iter_mut().for_each(|mark| mark.offset = offset);
                count += 1;
            }
        }
        Ok(count)
    }

    /// Covers exactly the records emitted so far. Pipes cannot be resumed, and are not in it.
    pub fn cursor(&self) -> Vec<u8> {
        serde_json::to_vec(&self.cursor).expect("a cursor is plain data")
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        loop {
            if let Some((_, reader)) = &mut self.current {
                match read_batch(reader) {
                    Ok(Some(batch)) => return Ok(Some(batch)),
                    Ok(None) => self.current = None,
                    Err(error) => self.give_up(error),
                }
            } else if let Some(place) = self.changed.pop_front() {
                if let Err(error) = self.begin(&place) {
                    self.note_fault(&place, error);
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
        let (began, mut places, mut pause) = (Instant::now(), Vec::new(), LOCAL_POLL);
        for path in &self.paths {
            let is_remote = path.to_string_lossy().split_once("://").is_some_and(|(scheme, _)| scheme != "file");
            pause = pause.max(if is_remote { REMOTE_POLL } else { LOCAL_POLL });
            match Place::all(&[path]) {
                Ok(found) => places.extend(found),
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
        self.note_changes(places);
        // However many files there are, looking at them takes a small share of the time.
        self.next_listing = Instant::now() + pause.max(20 * began.elapsed());
    }

    fn give_up(&mut self, error: anyhow::Error) {
        if let Some((_, reader)) = self.current.take() {
            self.note_fault(&reader.place, error);
        }
    }

    /// A local file is tried again when it changes, and an object at the next listing.
    fn note_fault(&mut self, place: &Place, error: anyhow::Error) {
        if let Err(error) = excuse(place, error) {
            tracing::error!("{error:#}");
        }
        if place.path().is_none() {
            self.stamps.remove(&place.identity());
        }
    }

    fn note_changes(&mut self, places: Vec<Place>) {
        let mut stamps = BTreeMap::new();
        for place in places.into_iter().filter(|place| !place.is_pipe()) {
            let (file, stamp) = (place.identity(), (place.size, place.modified, is_settled(&place)));
            if self.stamps.get(&file) != Some(&stamp) {
                let replaced = |mark: &Mark| head(&place, mark.head.0).is_ok_and(|head| head != mark.head);
                if self.cursor.files.get(&file).is_some_and(replaced) {
                    self.cursor.vanished.extend(self.cursor.files.remove(&file));
                }
                self.changed.push_back(place);
            }
            stamps.insert(file, stamp);
        }
        let Cursor { files, vanished, .. } = &mut self.cursor;
        vanished.extend(files.extract_if(.., |file, _| !stamps.contains_key(file)).map(|(_, mark)| mark));
        vanished.drain(..vanished.len().saturating_sub(MAX_VANISHED + self.changed.len()));
        self.stamps = stamps;
    }

    fn begin(&mut self, place: &Place) -> Result<()> {
        let (file, ending) = (place.identity(), if is_settled(place) { Ending::Final } else { Ending::Growing });
        let (first_bytes, Cursor { files, vanished, layouts }) = (head_bytes(place)?, &mut self.cursor);
        let is_same = |mark: &Mark| head_of(&first_bytes, mark.head.0) == mark.head && mark.offset > 0;
        vanished.extend(files.remove(&file).filter(|mark| mark.offset > 0));
        let known = vanished.iter().rposition(is_same).and_then(|at| vanished.remove(at));
        let head = head_of(&first_bytes, HEAD_BYTES);
        let reader = if let Some(mark) = known {
            let (layout, offset) = (layouts[mark.layout].clone(), mark.offset);
            files.insert(file.clone(), Mark { head, ..mark });
            Reader::resume(place, layout, offset, ending)?
        } else if ending == Ending::Growing && files.values().any(is_same) {
            // Rotation copies or compresses a file before it removes it. Once this has settled, it is clear which.
            return Ok(());
        } else {
            let reader = start(place, &self.settings, ending)?;
            let layout = layouts.iter().position(|known| *known == reader.layout).unwrap_or_else(|| {
                layouts.push(reader.layout.clone());
                layouts.len() - 1
            });
            files.insert(file.clone(), Mark { head, layout, offset: 0 });
            reader
        };
        self.current = Some((file, reader));
        Ok(())
    }
}

/// A log may begin with lines that show nothing. Those are rejected one by one, as they would be from Kafka.
fn start(place: &Place, settings: &Settings, ending: Ending) -> Result<Reader> {
    let mut reader = Reader::start(place, settings, ending)?;
    match reader.recognise() {
        Err(error) if reader.layout.format == Format::Lines => tracing::warn!("{error:#}"),
        outcome => outcome?,
    }
    Ok(reader)
}

fn is_settled(place: &Place) -> bool {
    place.path().is_none() || place.modified.elapsed().is_ok_and(|age| age >= SETTLED)
}

/// A file that is still being written may be cut off anywhere.
fn excuse(place: &Place, error: anyhow::Error) -> Result<()> {
    if is_settled(place) { Err(error) } else { Ok(()) }
}

/// The first bytes of a text, or the last of a Parquet file, which describe the rest.
fn head_bytes(place: &Place) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match stream::open(place, 0, &Default::default()).with_context(|| place.to_string())? {
        Content::Text(text) => text.take(HEAD_BYTES).read_to_end(&mut bytes)?,
        Content::Parquet(mut file, _copy) => {
            let start = file.metadata()?.len().saturating_sub(HEAD_BYTES);
            file.seek(io::SeekFrom::Start(start))?;
            file.read_to_end(&mut bytes)?
        }
    };
    Ok(bytes)
}

fn head_of(bytes: &[u8], length: u64) -> (u64, u64) {
    let bytes = &bytes[..bytes.len().min(length as usize)];
    (bytes.len() as u64, xxh3_64(bytes))
}

fn head(place: &Place, length: u64) -> Result<(u64, u64)> {
    Ok(head_of(&head_bytes(place)?, length))
}

fn read_batch(reader: &mut Reader) -> Result<Option<Batch>> {
    let (mut chunk, mut records) = (Chunk::default(), VecDeque::new());
    if !reader.next(&mut chunk)? {
        return Ok(None);
    }
    let Layout { format, settings } = &reader.layout;
    format.records(&chunk, |span, value| records.push_back((value.to_vec(), chunk.start.offset + span.end as u64)));
    records.back_mut().into_iter().for_each(|(_, offset)| *offset = chunk.end);
    Ok(Some(Batch { records, settings: Arc::clone(settings) }))
}

/// Reads a pipe on a thread of its own, since it may be silent for long.
fn pump(pipe: Place, settings: Settings) -> Receiver<Result<Batch>> {
    let (sender, batches) = crossbeam_channel::bounded(16);
    std::thread::spawn(move || match start(&pipe, &settings, Ending::Trickling) {
        Ok(mut reader) => {
            _ = std::iter::from_fn(|| read_batch(&mut reader).transpose()).try_for_each(|b| sender.send(b).ok())
        }
        Err(error) => _ = sender.send(Err(error)),
    });
    batches
}

//! Stores the events of one partition.

use std::{fs, path::Path, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, bail};
use hashbrown::HashSet;
use tokio::sync::watch;

use super::columns::{RecordPosition, StoredEvent};
use super::compaction::Compactor;
use super::compaction_plan::{self, MAX_REWRITE_BYTES};
use super::compaction_thread::CompactionThread;
use super::erasures::Erasures;
use super::file_reader::EventFileReader;
use super::file_stats::{FileStats, RECENT, StoredFile};
use super::file_writer::FileWriter;
use super::metrics;
use super::promotion::Promotion;
use super::settings::Settings;
use crate::model::{Event, Millis};
use crate::store::{EventChanges, EventFile, NewEventFile};

/// One rewrite holds two recent files. The margin is more than any one event takes.
const RECENT_FILE_BYTES: u64 = MAX_REWRITE_BYTES / 2 - (2 << 20);

/// Fills recent files, each small enough to be sorted in memory.
pub(super) struct Recorder {
    dir: PathBuf,
    /// How many may be at work in this process.
    recorders: usize,
    /// What new files are stamped with.
    stamp: u64,
    open: Option<FileWriter>,
    closed: Vec<NewEventFile>,
}

impl Recorder {
    pub fn new(dir: &Path, recorders: usize) -> Self {
        Self { dir: dir.to_owned(), recorders, stamp: 0, open: None, closed: Vec::new() }
    }

    #[inline]
    pub fn append(&mut self, event: &StoredEvent<'_>) -> Result<()> {
        let file = match &mut self.open {
            Some(file) => file,
            none => none.insert(FileWriter::create(
                &self.dir,
                FileStats::new(RECENT.into(), self.stamp),
                Promotion::default(),
                self.recorders,
            )?),
        };
        file.append(event)?;
        if file.stats.uncompressed_bytes >= RECENT_FILE_BYTES { self.close_file() } else { Ok(()) }
    }

    /// The files of all that was appended since the last call.
    pub fn close(&mut self) -> Result<Vec<NewEventFile>> {
        self.close_file().map(|()| std::mem::take(&mut self.closed))
    }

    fn close_file(&mut self) -> Result<()> {
        if let Some(file) = self.open.take() {
            metrics::STORED.inc_by(file.stats.rows);
            self.closed.push(file.finish()?.keep()?);
        }
        Ok(())
    }
}

/// Where the last event stood, which tells whether the next is of the same record.
#[derive(Default)]
struct LastEvent {
    topic: String,
    partition_and_offset: Option<(i32, i64)>,
    ordinal: i32,
}

impl LastEvent {
    /// Gives the ordinal of the next event.
    #[inline]
    fn advance(&mut self, position: RecordPosition<'_>) -> i32 {
        if self.topic != position.topic {
            *self = Self { topic: position.topic.to_owned(), ..Self::default() };
        }
        let record = Some((position.partition, position.offset));
        self.ordinal = if self.partition_and_offset == record { self.ordinal + 1 } else { 0 };
        self.partition_and_offset = record;
        self.ordinal
    }
}

/// One for each ownership of a partition.
pub struct Writer {
    settings: Settings,
    partition: u32,
    recorder: Recorder,
    last: LastEvent,
    /// Once an event is lost, no later checkpoint may claim to hold it.
    failure: Option<anyhow::Error>,
    reader: EventFileReader,
    erasures: watch::Receiver<Arc<Erasures>>,
    compactions: Option<CompactionThread>,
    /// Files that an earlier call of [`Self::close`] replaced, while manifests still list them.
    replaced: HashSet<String>,
}

impl Writer {
    /// `dir` is scratch space of this writer alone, and is emptied.
    pub(super) fn open(
        settings: &Settings,
        reader: EventFileReader,
        erasures: watch::Receiver<Arc<Erasures>>,
        partition: u32,
        partitions: u32,
        dir: &Path,
    ) -> Result<Self> {
        metrics::register();
        fs::remove_dir_all(dir).ok();
        fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
        Ok(Self {
            settings: settings.clone(),
            partition,
            recorder: Recorder::new(dir, partitions as usize),
            last: LastEvent::default(),
            failure: None,
            reader,
            erasures,
            compactions: None,
            replaced: HashSet::new(),
        })
    }

    /// Takes every accepted event, erased ones too, in the order of the log. [`Self::close`] reports any failure.
    #[inline]
    pub fn append(&mut self, event: &Event<'_>, position: RecordPosition<'_>) {
        if self.settings.enabled && self.failure.is_none() {
            let stored = StoredEvent::new(event, position, self.last.advance(position));
            self.failure = stored.and_then(|stored| self.recorder.append(&stored)).err();
        }
    }

    /// Says that the partition has just applied the erasures up to `number` to its live state. They cover the events
    /// that were appended so far, and none of those to come.
    pub fn erased_through(&mut self, number: u64) {
        if number != self.recorder.stamp && self.failure.is_none() {
            self.failure = self.recorder.close_file().err();
        }
        self.recorder.stamp = number;
    }

    /// The changes for a checkpoint: the events since the last call, and the compactions that have finished.
    /// `listed` are the files of the last committed checkpoint. A partition that `is_behind` starts no compaction, which
    /// would take memory and the disk from its catching up.
    ///
    /// After an error the partition must go back to that checkpoint.
    pub fn close(&mut self, listed: &[EventFile], clock: Option<Millis>, is_behind: bool) -> Result<EventChanges> {
        let mut changes = EventChanges::default();
        if self.failure.is_none() {
            match self.recorder.close() {
                Ok(files) => changes.added = files,
                Err(error) => self.failure = Some(error),
            }
        }
        if let Some(failure) = &self.failure {
            bail!("the events of partition {} cannot be stored: {failure:#}", self.partition);
        }
        let mut files = StoredFile::all(listed, Some(self.partition))?;
        self.replaced = files.iter().filter_map(|file| self.replaced.take(&file.name)).collect();
        if self.compactions.as_ref().is_some_and(|thread| thread.collect(&mut changes)) {
            self.compactions = None;
        }
        self.replaced.extend(changes.removed.iter().cloned());
        // A relabelled file is still listed as it was, and would be purged again.
        if self.compactions.is_none() && changes.relabelled.is_empty() && !is_behind {
            files.retain(|file| !self.replaced.contains(&file.name));
            self.start_compactions(files, clock)?;
        }
        Ok(changes)
    }

    fn start_compactions(&mut self, files: Vec<StoredFile>, clock: Option<Millis>) -> Result<()> {
        let erasures = Arc::clone(&self.erasures.borrow());
        let tasks = compaction_plan::plan(files, &erasures, &self.settings, clock, crate::now());
        if !tasks.is_empty() {
            let horizon = self.settings.horizon(clock);
            let compactor =
                Compactor { reader: self.reader.clone(), erasures, horizon, dir: self.recorder.dir.clone() };
            self.compactions = Some(CompactionThread::start(compactor, tasks)?);
        }
        Ok(())
    }
}

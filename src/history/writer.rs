//! Stores the events of one partition.

use std::{fs, path::Path, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, bail};
use hashbrown::HashSet;
use tokio::sync::watch;

use super::about::{About, RECENT, StoredFile};
use super::columns::StoredEvent;
use super::compaction::Compactor;
use super::file_writer::FileWriter;
use super::promotion::Promotion;
use super::upkeep::{self, Background};
use super::{Erasures, Settings, Shelf, metrics};
use crate::model::{Event, Millis};
use crate::store::{EventChanges, EventFile, NewEventFile};

/// Fills recent files, each small enough to be sorted in memory.
pub(super) struct Recorder {
    dir: PathBuf,
    /// How many may be at work in this process.
    recorders: usize,
    open: Option<FileWriter>,
    closed: Vec<NewEventFile>,
}

impl Recorder {
    pub fn new(dir: &Path, recorders: usize) -> Self {
        Self { dir: dir.to_owned(), recorders, open: None, closed: Vec::new() }
    }

    #[inline]
    pub fn append(&mut self, event: &StoredEvent<'_>) -> Result<()> {
        let file = match &mut self.open {
            Some(file) => file,
            none => none.insert(FileWriter::create(
                &self.dir,
                About::new(RECENT.into(), 0),
                Promotion::default(),
                self.recorders,
            )?),
        };
        file.append(event)?;
        if file.about.weight >= upkeep::MAX_WEIGHT / 2 - upkeep::SLACK { self.close_file() } else { Ok(()) }
    }

    /// The files of all that was appended since the last call.
    pub fn close(&mut self) -> Result<Vec<NewEventFile>> {
        self.close_file().map(|()| std::mem::take(&mut self.closed))
    }

    fn close_file(&mut self) -> Result<()> {
        if let Some(file) = self.open.take() {
            metrics::STORED.inc_by(file.about.rows);
            self.closed.push(file.finish()?);
        }
        Ok(())
    }
}

/// One for each ownership of a partition.
pub struct Writer {
    settings: Settings,
    partition: u32,
    recorder: Recorder,
    /// The offset and the ordinal of the last event.
    last: (i64, i32),
    /// Once an event is lost, no later checkpoint may claim to hold it.
    failure: Option<anyhow::Error>,
    shelf: Shelf,
    erasures: watch::Receiver<Arc<Erasures>>,
    background: Option<Background>,
    /// Files that an earlier call of [`Self::close`] replaced, while manifests still list them.
    replaced: HashSet<String>,
}

impl Writer {
    /// `dir` is scratch space of this writer alone, and is emptied.
    pub fn open(
        settings: &Settings,
        shelf: Shelf,
        erasures: watch::Receiver<Arc<Erasures>>,
        (partition, partitions): (u32, u32),
        dir: &Path,
    ) -> Result<Self> {
        metrics::register();
        fs::remove_dir_all(dir).ok();
        fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
        Ok(Self {
            settings: settings.clone(),
            partition,
            recorder: Recorder::new(dir, partitions as usize),
            last: (-1, 0),
            failure: None,
            shelf,
            erasures,
            background: None,
            replaced: HashSet::new(),
        })
    }

    /// Takes every accepted event, erased ones too, in the order of the log. [`Self::close`] reports any failure.
    #[inline]
    pub fn append(&mut self, event: &Event<'_>, offset: i64) {
        if self.settings.enabled && self.failure.is_none() {
            self.last = (offset, if offset == self.last.0 { self.last.1 + 1 } else { 0 });
            let stored = StoredEvent::new(event, self.partition as i32, offset, self.last.1);
            self.failure = stored.and_then(|stored| self.recorder.append(&stored)).err();
        }
    }

    /// The changes for a checkpoint: the events since the last call, and the compactions that have finished.
    /// `listed` are the files of the last committed checkpoint. A partition that `is_behind` starts no compaction, which
    /// would take memory and the disk from its catching up.
    ///
    /// After an error the partition must go back to that checkpoint.
    pub fn close(&mut self, listed: &[EventFile], clock: Option<Millis>, is_behind: bool) -> Result<EventChanges> {
        let mut changes = EventChanges::default();
        if self.failure.is_none() {
            self.failure = self.recorder.close().map(|files| changes.added = files).err();
        }
        if let Some(failure) = &self.failure {
            bail!("the events of partition {} cannot be stored: {failure:#}", self.partition);
        }
        let mut files = StoredFile::all(listed, Some(self.partition))?;
        self.replaced = files.iter().filter_map(|file| self.replaced.take(&file.name)).collect();
        self.background.take_if(|background| background.collect(&mut changes));
        self.replaced.extend(changes.removed.iter().cloned());
        if self.background.is_none() && changes.relabelled.is_empty() && !is_behind {
            files.retain(|file| !self.replaced.contains(&file.name));
            let compactor = Compactor {
                shelf: self.shelf.clone(),
                erasures: Arc::clone(&self.erasures.borrow()),
                horizon: self.settings.horizon(clock),
                dir: self.recorder.dir.clone(),
            };
            let tasks = upkeep::plan(files, &compactor.erasures, &self.settings, clock, crate::now());
            self.background = (!tasks.is_empty()).then(|| Background::start(compactor, tasks)).transpose()?;
        }
        Ok(changes)
    }
}

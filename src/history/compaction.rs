//! Rewrites stored events in the order that funnels read them: by tenant and date, then type, user and time.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::Result;
use hashbrown::HashSet;

use super::about::{About, MIXED, StoredFile};
use super::columns::{Columns, StoredEvent, name, user_hash};
use super::file_writer::FileWriter;
use super::promotion::Promotion;
use super::upkeep::Task;
use super::{Erasures, Shelf, metrics};
use crate::model::identity::Links;
use crate::model::{DAY, Day, Millis, check_id};
use crate::store::{EventChanges, NewEventFile};

/// A tenant's date gets a file of its own from this many rows; thousands of small tenants share one.
const OWN_FILE_ROWS: usize = 4096;
/// A row group ends with its event type, once it has this many rows.
const ROW_GROUP_ROWS: usize = 8192;
const SAMPLED_BODIES: usize = 512;

pub struct Compactor {
    pub shelf: Shelf,
    pub erasures: Arc<Erasures>,
    /// Older events are dropped.
    pub horizon: Millis,
    /// Where new files are written.
    pub dir: PathBuf,
}

impl Compactor {
    pub fn run(&self, task: &Task) -> Result<EventChanges> {
        match task {
            Task::Drop(file) => Ok(EventChanges { removed: vec![file.name.clone()], ..EventChanges::default() }),
            Task::Rewrite(files) => self.rewrite(files),
            Task::Purge(file) if self.holds_erased(file)? => self.rewrite(std::slice::from_ref(file)),
            Task::Purge(file) => {
                let about = About { erased_through: self.erasures.settled(), ..file.about.clone() };
                Ok(EventChanges { relabelled: vec![(file.name.clone(), about.to_json())], ..EventChanges::default() })
            }
        }
    }

    /// Events of an erasure that is not settled stay: it may yet find links in them.
    fn is_erased(&self, file: &StoredFile, columns: &Columns<'_>, row: usize) -> bool {
        let user = columns.sender(row).key(columns.tenant.text(row));
        let (offset, time) = (columns.offset[row], columns.time[row]);
        self.erasures.covers_through(self.erasures.settled(), user, file.partition, offset, time)
    }

    fn holds_erased(&self, file: &StoredFile) -> Result<bool> {
        let mut found = false;
        self.shelf.read(file, &name::WHOSE, |batch| {
            let columns = Columns::of(batch)?;
            found = found || columns.rows().any(|row| self.is_erased(file, &columns, row));
            Ok(())
        })?;
        Ok(found)
    }

    fn rewrite(&self, files: &[StoredFile]) -> Result<EventChanges> {
        let mut batches = Vec::new();
        for file in files {
            self.shelf.verify(file)?;
            self.shelf.read(file, &name::ALL, |batch| {
                batches.push((file, batch.clone()));
                Ok(())
            })?;
        }
        let mut days = BTreeMap::<(&str, Day), Vec<StoredEvent<'_>>>::new();
        for (file, batch) in &batches {
            let columns = Columns::of(batch)?;
            let kept = |&row: &usize| columns.time[row] >= self.horizon && !self.is_erased(file, &columns, row);
            for event in columns.rows().filter(kept).map(|row| columns.event(row)) {
                days.entry((event.tenant, Day(event.time.div_euclid(DAY) as i32))).or_default().push(event);
            }
        }

        let (mut added, mut mixed) = (Vec::new(), Vec::new());
        for ((tenant, day), mut events) in days {
            self.keep_first_links(&mut events);
            if events.len() >= OWN_FILE_ROWS && check_id("tenant", tenant).is_ok() {
                added.push(self.write(format!("tenant={tenant}/date={}", day.date()), &events)?);
            } else {
                mixed.extend(events);
            }
        }
        if !mixed.is_empty() {
            added.push(self.write(MIXED.to_owned(), &mixed)?);
        }
        let added = added.into_iter().map(FileWriter::finish).collect::<Result<Vec<NewEventFile>>>()?;
        Ok(EventChanges {
            added,
            removed: files.iter().map(|file| file.name.clone()).collect(),
            relabelled: Vec::new(),
        })
    }

    /// Most events repeat their user's link. Every question reads the links of all dates, and needs each once a day.
    fn keep_first_links(&self, events: &mut [StoredEvent<'_>]) {
        // An erasure that is not settled may take a user's first link and leave a later one.
        let is_safe = |event: &StoredEvent<'_>| !self.erasures.names(event.sender().key(event.tenant));
        let mut linked: Vec<_> = events.iter_mut().filter(|event| !event.links.is_empty() && is_safe(event)).collect();
        linked.sort_unstable_by_key(|event| event.time);
        let mut seen = HashSet::new();
        for event in linked {
            if !seen.insert((event.user, event.links)) {
                event.links = Links::default();
            }
        }
    }

    fn write(&self, folder: String, events: &[StoredEvent<'_>]) -> Result<FileWriter> {
        // Events with links come first, whatever their type, so that a reader of links can skip the rest.
        let mut kinds = BTreeMap::<(&str, Option<&str>), Vec<&StoredEvent<'_>>>::new();
        for event in events {
            kinds.entry((event.tenant, event.links.is_empty().then_some(event.event_type))).or_default().push(event);
        }
        let sample = events.iter().step_by(events.len().div_ceil(SAMPLED_BODIES)).map(|event| event.body);
        let about = About::new(folder, self.erasures.settled());
        let mut file = FileWriter::create(&self.dir, about, Promotion::choose(sample), 1)?;
        for mut events in kinds.into_values() {
            events.sort_by_cached_key(|event| (user_hash(event.user), event.time));
            events.into_iter().try_for_each(|event| file.append(event))?;
            file.end_row_group_of(ROW_GROUP_ROWS)?;
        }
        file.end_row_group_of(1)?;
        metrics::COMPACTED.inc_by(file.about.rows);
        Ok(file)
    }
}

//! The stored events at one moment.

use std::sync::Arc;

use anyhow::Result;
use futures::future::try_join_all;
use hashbrown::HashSet;

use super::columns::{Columns, StoredEvent, name};
use super::erasures::Erasures;
use super::file_reader::EventFileReader;
use super::file_stats::StoredFile;
use super::imports::Imports;
use super::row_groups::RowGroupStats;
use super::settings::Settings;
use crate::model::identity::Claim;
use crate::model::{Millis, PartitionClock, UserKey, Vocabulary, stream_clock};
use crate::store::{CheckpointSummary, Store};

/// The files of one tenant that each partition's newest checkpoint and the imports list.
#[derive(Debug, Clone)]
pub struct Snapshot {
    pub reader: EventFileReader,
    pub tenant: String,
    pub files: Vec<StoredFile>,
    /// The stream's clock, as of these checkpoints and imports.
    pub clock: Option<Millis>,
    /// Older events are past the retention, though files may still hold them.
    pub horizon: Millis,
    /// Where the stored events of all tenants begin. No tenant may be told it, since it is another's time.
    pub since: Option<Millis>,
    /// The last erasure that every partition's checkpoint has applied.
    pub erasures_applied: u64,
    pub erasures: Arc<Erasures>,
    /// The names in the tenant's imported events.
    pub imported_names: Vocabulary,
    /// Of partitions whose records it lacks.
    pub warnings: Vec<String>,
    /// By partition.
    checkpoints: Vec<CheckpointSummary>,
}

/// Where a partition's inputs of events end.
#[derive(Debug, Clone, Copy)]
pub struct PartitionEnd {
    /// The sum of their ends.
    pub offsets: i64,
    /// Over a minute behind them, or replaying.
    pub is_behind: bool,
}

impl Snapshot {
    pub(super) async fn take(
        store: &Store,
        reader: &EventFileReader,
        settings: &Settings,
        imports: &Imports,
        erasures: Arc<Erasures>,
        tenant: &str,
    ) -> Result<Self> {
        let manifests = try_join_all((0..store.partitions()).map(|partition| store.latest(partition))).await?;
        let mut files = imports.files()?;
        let mut clock = imports.all.clock;
        let mut checkpoints = Vec::new();
        for (partition, manifest) in (0..).zip(manifests) {
            let manifest = manifest.unwrap_or_default();
            files.extend(StoredFile::all(&manifest.events, Some(partition))?);
            let progress = manifest.progress.unwrap_or_default();
            clock = clock.max(progress.clock);
            checkpoints.push(progress);
        }
        let horizon = settings.horizon(clock);
        let since = files.iter().map(|file| file.stats.oldest.max(horizon)).min();
        files.retain(|file| file.stats.newest >= horizon && file.stats.may_have_tenant(tenant));
        let imported_names = imports.all.tenants.get(tenant).map(|known| known.vocabulary.clone()).unwrap_or_default();
        Ok(Self {
            reader: reader.clone(),
            tenant: tenant.to_owned(),
            files,
            clock,
            horizon,
            since,
            erasures_applied: checkpoints.iter().map(|it| it.erasures_applied).min().unwrap_or(u64::MAX),
            erasures,
            imported_names,
            warnings: Vec::new(),
            checkpoints,
        })
    }

    /// Holds the clock back for the partitions that have records which it lacks, and warns of those that lack many.
    /// `ends` are by partition; `None` where that is not known.
    pub fn hold_back(&mut self, ends: &[Option<PartitionEnd>]) {
        let mut clocks = vec![PartitionClock { time: self.clock, is_behind: false }];
        let mut lacking = Vec::new();
        for (partition, (stored, end)) in self.checkpoints.iter().zip(ends).enumerate() {
            if end.is_some_and(|end| end.offsets <= stored.next_offset) {
                continue;
            }
            // The checkpoint has all of the partition's events up to this time, but for late ones.
            clocks.push(PartitionClock { time: stored.clock.max(stored.stream_clock), is_behind: true });
            if stored.records_read == 0 || end.is_none_or(|end| end.is_behind) {
                lacking.push(partition);
            }
        }
        self.clock = stream_clock(clocks.into_iter());
        if !lacking.is_empty() {
            self.warnings
                .push(format!("Partitions {lacking:?} have records that are not stored yet, so events are missing."));
        }
    }

    /// The time of the tenant's oldest stored event, even if that is past the retention by now. Blocks.
    pub fn oldest_time(&self) -> Result<Option<Millis>> {
        let mut files: Vec<_> = self.files.iter().collect();
        files.sort_by_key(|file| file.stats.oldest);
        let mut oldest: Option<Millis> = None;
        for file in files {
            if oldest.is_some_and(|oldest| oldest <= file.stats.oldest) {
                break;
            }
            let mut note = |time| oldest = Some(oldest.map_or(time, |oldest| oldest.min(time)));
            if file.stats.tenants.as_ref().is_some_and(|tenants| tenants.len() == 1) {
                note(file.stats.oldest);
                continue;
            }
            // The file's own oldest event may be another tenant's.
            self.read(
                file,
                &[name::TENANT, name::TIME],
                |_| true,
                |columns| {
                    for row in columns.rows().filter(|&row| columns.tenant.text(row) == self.tenant) {
                        note(columns.time[row]);
                    }
                },
            )?;
        }
        Ok(oldest)
    }

    /// Visits each claim that the erasure requests up to `last` leave. Blocks.
    pub fn each_claim(&self, last: u64, mut visit: impl FnMut(Claim<'_>)) -> Result<()> {
        for file in self.files.iter().filter(|file| file.stats.has_links) {
            self.read(
                file,
                &[&name::WHOSE[..], &name::LINK].concat(),
                |group| group.may_hold_links(),
                |columns| {
                    for (row, links) in columns.linking_rows().filter(|&(row, _)| self.counts(last, file, columns, row))
                    {
                        links.claims(columns.user(row), columns.time[row]).into_iter().for_each(&mut visit);
                    }
                },
            )?;
        }
        Ok(())
    }

    /// Those of `ids` under which an event was sent that the erasure requests up to `last` leave. The search ends once
    /// it has found `enough`. Blocks.
    pub fn senders_among(&self, last: u64, ids: HashSet<UserKey>, enough: UserKey) -> Result<HashSet<UserKey>> {
        let mut files: Vec<_> = self.files.iter().collect();
        files.sort_by_key(|file| std::cmp::Reverse(file.stats.newest));
        let mut found = HashSet::new();
        for file in files {
            self.read(
                file,
                &name::WHOSE,
                |_| true,
                |columns| {
                    found.extend(
                        self.rows_of(Some(&ids), last, file, columns).map(|row| columns.sender(row).key(&self.tenant)),
                    );
                },
            )?;
            if found.contains(&enough) {
                break;
            }
        }
        Ok(found)
    }

    /// Visits each event that was sent under one of `ids`, or all. Blocks.
    pub fn each_event(&self, ids: Option<&HashSet<UserKey>>, mut visit: impl FnMut(&StoredEvent<'_>)) -> Result<()> {
        for file in &self.files {
            // Most files have none, and their bodies need not be read.
            let mut has_any = false;
            self.read(
                file,
                &name::WHOSE,
                |_| true,
                |columns| {
                    has_any |= self.rows_of(ids, u64::MAX, file, columns).next().is_some();
                },
            )?;
            if has_any {
                self.read(
                    file,
                    &name::ALL,
                    |_| true,
                    |columns| {
                        self.rows_of(ids, u64::MAX, file, columns).for_each(|row| visit(&columns.event(row)));
                    },
                )?;
            }
        }
        Ok(())
    }

    /// Visits some columns of the row groups that may hold the tenant's events and are `wanted`.
    fn read(
        &self,
        file: &StoredFile,
        columns: &[&str],
        wanted: impl Fn(RowGroupStats<'_>) -> bool,
        mut visit: impl FnMut(&Columns<'_>),
    ) -> Result<()> {
        self.reader.with(file, |opened| {
            let groups = RowGroupStats::of_tenant(opened, &self.tenant).filter(|group| wanted(*group));
            opened.read(columns, groups.map(|group| group.index).collect(), None, |batch| {
                visit(&Columns::of(batch)?);
                Ok(())
            })
        })
    }

    fn rows_of(
        &self,
        ids: Option<&HashSet<UserKey>>,
        last: u64,
        file: &StoredFile,
        columns: &Columns<'_>,
    ) -> impl Iterator<Item = usize> {
        let is_theirs = move |row: usize| ids.is_none_or(|ids| ids.contains(&columns.sender(row).key(&self.tenant)));
        columns.rows().filter(move |&row| is_theirs(row) && self.counts(last, file, columns, row))
    }

    /// Whether the row is the tenant's, and is neither expired nor erased by a request up to `last`.
    fn counts(&self, last: u64, file: &StoredFile, columns: &Columns<'_>, row: usize) -> bool {
        columns.tenant.text(row) == self.tenant
            && columns.time[row] >= self.horizon
            && !self.erasures.covers_row(last, file, columns, row)
    }
}

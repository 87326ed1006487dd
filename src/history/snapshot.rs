//! The stored events at one moment.

use std::sync::Arc;

use anyhow::Result;
use futures::future::try_join_all;

use super::columns::{Columns, StoredEvent, name};
use super::{Erasures, Imports, Settings, Shelf, StoredFile};
use crate::model::identity::Claim;
use crate::model::{Millis, UserKey, Vocabulary};
use crate::store::Store;

/// The files of one tenant that each partition's newest checkpoint and the imports list.
#[derive(Debug, Clone)]
pub struct Snapshot {
    pub shelf: Shelf,
    pub tenant: String,
    pub files: Vec<StoredFile>,
    /// The stream's clock, as of these checkpoints and imports.
    pub clock: Option<Millis>,
    /// Older events are past the retention, though files may still hold them.
    pub horizon: Millis,
    /// The time of the oldest event that is kept, of any tenant.
    pub since: Option<Millis>,
    /// By partition, the first offset that its checkpoint does not hold.
    pub next_offsets: Vec<i64>,
    pub erasures: Arc<Erasures>,
    /// The names in the tenant's imported events.
    pub imported_names: Vocabulary,
}

impl Snapshot {
    pub async fn take(
        store: &Store,
        shelf: &Shelf,
        settings: &Settings,
        imports: &Imports,
        erasures: Arc<Erasures>,
        tenant: &str,
    ) -> Result<Self> {
        let manifests = try_join_all((0..store.partitions()).map(|partition| store.latest(partition))).await?;
        let (mut files, mut clock, mut next_offsets) = (imports.files()?, imports.all.clock, Vec::new());
        for (partition, manifest) in (0..).zip(manifests) {
            let manifest = manifest.unwrap_or_default();
            files.extend(StoredFile::all(&manifest.events, Some(partition))?);
            let progress = manifest.progress.unwrap_or_default();
            clock = clock.max(progress.clock);
            next_offsets.push(progress.next_offset);
        }
        let horizon = settings.horizon(clock);
        let since = files.iter().map(|file| file.about.oldest.max(horizon)).min();
        files.retain(|file| file.about.newest >= horizon && file.about.may_have_tenant(tenant));
        let imported_names = imports.all.tenants.get(tenant).map(|known| known.vocabulary.clone()).unwrap_or_default();
        let (shelf, tenant) = (shelf.clone(), tenant.to_owned());
        Ok(Self { shelf, tenant, files, clock, horizon, since, next_offsets, erasures, imported_names })
    }

    /// Visits each claim that the erasure requests up to `last` leave. Blocks.
    pub fn each_claim(&self, last: u64, mut visit: impl FnMut(Claim<'_>)) -> Result<()> {
        for file in self.files.iter().filter(|file| file.about.has_links) {
            self.shelf.read(file, &[&name::WHOSE[..], &name::LINK].concat(), |batch| {
                let columns = Columns::of(batch)?;
                for (row, links) in columns.linking_rows() {
                    if self.user_at(file, &columns, row, last).is_some() {
                        links.claims(columns.user(row), columns.time[row]).into_iter().for_each(&mut visit);
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Visits each event that was sent under an id that `is_wanted`. Blocks.
    pub fn each_event(
        &self,
        is_wanted: impl Fn(UserKey) -> bool,
        mut visit: impl FnMut(&StoredEvent<'_>),
    ) -> Result<()> {
        for file in &self.files {
            let rows = |columns: &Columns<'_>| -> Vec<_> {
                columns
                    .rows()
                    .filter(|&row| self.user_at(file, columns, row, u64::MAX).is_some_and(&is_wanted))
                    .collect()
            };
            let mut has_any = false;
            self.shelf
                .read(file, &name::WHOSE, |batch| Columns::of(batch).map(|it| has_any |= !rows(&it).is_empty()))?;
            if has_any {
                self.shelf.read(file, &name::ALL, |batch| {
                    Columns::of(batch).map(|it| rows(&it).into_iter().for_each(|row| visit(&it.event(row))))
                })?;
            }
        }
        Ok(())
    }

    /// The row's user, if the row is the tenant's and is neither expired nor erased by a request up to `last`.
    fn user_at(&self, file: &StoredFile, columns: &Columns<'_>, row: usize, last: u64) -> Option<UserKey> {
        let (offset, time) = (columns.offset[row], columns.time[row]);
        (columns.tenant.text(row) == self.tenant && time >= self.horizon)
            .then(|| columns.sender(row).key(&self.tenant))
            .filter(|&user| !self.erasures.covers_through(last, user, file.partition, offset, time))
    }
}

//! The stored events at one moment.

use std::sync::Arc;

use anyhow::Result;
use futures::future::try_join_all;
use hashbrown::{HashMap, HashSet};

use super::columns::{Columns, Shelf, name};
use super::{Erasures, Imports, Settings, StoredFile};
use crate::model::{Link, Millis, UserKey, Vocabulary};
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

    /// The ids that belong to `user`, directly or through an alias, by the links that requests before `erasure` left.
    /// Blocks.
    pub fn ids_of(&self, user: UserKey, erasure: u64) -> Result<Vec<UserKey>> {
        let (mut ids, mut owners) = (HashSet::new(), HashSet::<UserKey>::from([user]));
        while !owners.is_empty() {
            // Whether each id that the owners claim is an alias, and its earliest claim by anyone.
            let mut claimed = HashMap::<UserKey, (bool, Option<(Millis, String)>)>::new();
            self.each_link(erasure, |link, owner, _| {
                if owners.contains(&self.key(owner)) {
                    claimed.entry(self.key(link.id)).or_default();
                }
            })?;
            if claimed.is_empty() {
                break;
            }
            self.each_link(erasure, |link, owner, time| {
                if let Some((is_alias, earliest)) = claimed.get_mut(&self.key(link.id)) {
                    *is_alias |= link.in_any_field;
                    if earliest.as_ref().is_none_or(|(since, first)| (time, owner) < (*since, first.as_str())) {
                        *earliest = Some((time, owner.to_owned()));
                    }
                }
            })?;
            claimed.retain(|id, (_, earliest)| {
                earliest.as_ref().is_some_and(|(_, owner)| owners.contains(&self.key(owner)))
                    && *id != user
                    && ids.insert(*id)
            });
            owners = claimed.into_iter().filter(|(_, (is_alias, _))| *is_alias).map(|(id, _)| id).collect();
        }
        Ok(ids.into_iter().collect())
    }

    fn key(&self, id: &str) -> UserKey {
        UserKey::new(&self.tenant, id)
    }

    fn each_link(&self, erasure: u64, mut visit: impl FnMut(Link<'_>, &str, Millis)) -> Result<()> {
        for file in self.files.iter().filter(|file| file.about.has_links) {
            self.shelf.read(file, &[&name::WHOSE[..], &name::LINK].concat(), |batch| {
                let columns = Columns::of(batch)?;
                for (row, link) in columns.links().filter(|&(row, _)| columns.tenant.text(row) == self.tenant) {
                    let (owner, offset, time) = (columns.user.value(row), columns.offset[row], columns.time[row]);
                    if !self.erasures.covers_through(erasure - 1, self.key(owner), file.partition, offset, time) {
                        visit(link, owner, time);
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

//! The event types, fields and common values of each tenant's events, within limits. Pure.
//!
//! Each name and value is kept with up to three *witnesses*: short hashes of users whose events had it. They are how
//! an erasure finds what came from one person. Say Ana signs in on three devices, and each sends her address. The
//! address then counts as common, with her three ids as its witnesses, and it goes when she is erased. The field
//! `email` has Ana, Ben and Cy as its witnesses, and stays.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashSet;
use serde::Serialize;
use smallvec::SmallVec;
use utoipa::ToSchema;

use super::stored::{SeenDocument, StoredTenant};
use crate::model::{UserKey, Vocabulary, check_id};

pub(super) const MAX_WITNESSES: usize = 3;
const MAX_TENANTS: usize = 10_000;
const MAX_FIELDS_PER_TYPE: usize = 200;
const MAX_VALUES_PER_FIELD: usize = 50;
const MAX_BYTES: usize = 96 << 20;
/// Values, and the lists of each event type's fields, stop here. The rest is left for names, which warnings need.
const MAX_BYTES_WITH_DETAILS: usize = 64 << 20;
const MAX_TENANT_BYTES_WITH_DETAILS: usize = 8 << 20;
/// What a tenant, a name and a detail take in memory beyond their text.
const TENANT_BYTES: usize = 2048;
const NAME_BYTES: usize = 512;
const DETAIL_BYTES: usize = 96;

pub(super) type Witnesses = SmallVec<[u32; MAX_WITNESSES]>;

pub(super) fn witness(user: UserKey) -> u32 {
    user.0 as u32
}

/// What one tenant's events have had.
#[derive(Debug, Clone, Default, PartialEq, Serialize, ToSchema)]
pub struct Suggestions {
    /// Each event type, with the fields seen on it.
    pub event_types: BTreeMap<String, BTreeSet<String>>,
    /// Each field, with some of its values. A value is listed only once several users have had it.
    pub fields: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Default)]
pub(super) struct FieldsByTenant {
    tenants: BTreeMap<String, TenantFields>,
    totals: Totals,
}

/// Over all tenants.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Totals {
    bytes: usize,
    /// How often anything was added.
    pub changes: u64,
    /// How often a name was added or turned away.
    pub name_changes: u64,
    /// How often a tenant was replaced after an erasure.
    pub erasures: u64,
}

#[derive(Default)]
struct TenantFields {
    /// The number of the document that the newest erasure wrote. Whatever was learnt under a lower one is void.
    erased_in: u64,
    event_types: BTreeMap<String, Name<BTreeSet<String>>>,
    fields: BTreeMap<String, Name<BTreeMap<String, Witnesses>>>,
    /// As in [`Vocabulary`].
    unlisted: BTreeSet<u32>,
    is_partial: bool,
    bytes: usize,
}

/// An event type with its fields, or a field with its values.
#[derive(Default)]
struct Name<D> {
    witnesses: Witnesses,
    details: D,
}

/// Adds to one tenant.
pub(super) struct TenantEditor<'a> {
    tenant: &'a mut TenantFields,
    totals: &'a mut Totals,
}

impl FieldsByTenant {
    pub(super) fn totals(&self) -> Totals {
        self.totals
    }

    pub(super) fn is_full(&self) -> bool {
        self.tenants.len() >= MAX_TENANTS || self.totals.bytes >= MAX_BYTES
    }

    /// `None` if there is no room for another tenant, or if no request could name this one.
    pub(super) fn edit(&mut self, tenant: &str) -> Option<TenantEditor<'_>> {
        let is_welcome = self.tenants.contains_key(tenant) || (!self.is_full() && check_id("", tenant).is_ok());
        if is_welcome { Some(self.edit_or_add(tenant)) } else { None }
    }

    fn edit_or_add(&mut self, tenant: &str) -> TenantEditor<'_> {
        let totals = &mut self.totals;
        let tenant = self.tenants.entry(tenant.to_owned()).or_insert_with(|| {
            totals.bytes += TENANT_BYTES;
            TenantFields::default()
        });
        TenantEditor { tenant, totals }
    }

    /// Those with an event type to show.
    pub(super) fn tenants(&self) -> Vec<String> {
        self.tenants.iter().filter(|(_, known)| !known.event_types.is_empty()).map(|(name, _)| name.clone()).collect()
    }

    pub(super) fn vocabulary(&self, tenant: &str) -> Vocabulary {
        let Some(known) = self.tenants.get(tenant) else {
            return Vocabulary { is_partial: self.is_full(), ..Vocabulary::default() };
        };
        Vocabulary {
            event_types: known.event_types.keys().cloned().collect(),
            fields: known.fields.keys().cloned().collect(),
            unlisted: known.unlisted.clone(),
            is_partial: known.is_partial,
        }
    }

    pub(super) fn suggestions(&self, tenant: &str) -> Suggestions {
        let Some(TenantFields { event_types, fields, .. }) = self.tenants.get(tenant) else {
            return Suggestions::default();
        };
        Suggestions {
            event_types: event_types.iter().map(|(name, seen)| (name.clone(), seen.details.clone())).collect(),
            fields: fields.iter().map(|(path, seen)| (path.clone(), seen.details.keys().cloned().collect())).collect(),
        }
    }

    /// Takes in what the store holds. That is no change that needs saving.
    pub(super) fn merge(&mut self, document: &SeenDocument) {
        for (tenant, stored) in &document.tenants {
            // The mark of an erasure is kept even with no room, or the next write would lose it.
            let editor = if stored.erased_in > 0 { Some(self.edit_or_add(tenant)) } else { self.edit(tenant) };
            if let Some(mut editor) = editor {
                editor.merge(stored);
            }
        }
    }

    pub(super) fn to_document(&self) -> SeenDocument {
        SeenDocument::new(self.tenants.iter().map(|(name, known)| (name.clone(), known.to_stored())).collect())
    }

    /// Removes all that came from these users or that spells one of their ids. `number` is that of the next document.
    pub(super) fn forget(&mut self, tenant: &str, users: &[UserKey], number: u64) {
        // A text does not say whether it is a user id or an anonymous one.
        let ids: HashSet<UserKey> = users.iter().flat_map(|user| [*user, user.namesake()]).collect();
        let erased: HashSet<u32> = users.iter().copied().map(witness).collect();
        let spells_id = |text: &str| dotted_runs(text).any(|run| ids.contains(&UserKey::new(tenant, run)));
        // Another witness shows that a name is not the person's own. One from version 1 may have none at all.
        let name_stays = |name: &str, witnesses: &mut Witnesses| {
            witnesses.retain(|user| !erased.contains(user));
            !witnesses.is_empty() && !spells_id(name)
        };
        let value_stays = |value: &str, witnesses: &Witnesses| {
            !witnesses.is_empty() && !witnesses.iter().any(|user| erased.contains(user)) && !spells_id(value)
        };

        let known = self.edit_or_add(tenant).tenant;
        let names: Vec<String> = known.names().cloned().collect();
        known.erased_in = number;
        known.event_types.retain(|name, seen| name_stays(name, &mut seen.witnesses));
        known.fields.retain(|path, seen| name_stays(path, &mut seen.witnesses));
        for seen in known.fields.values_mut() {
            seen.details.retain(|value, witnesses| value_stays(value, witnesses));
        }
        for seen in known.event_types.values_mut() {
            seen.details.retain(|path| known.fields.contains_key(path));
        }
        known.keep_unlisted(&names);
    }
}

impl TenantFields {
    fn names(&self) -> impl Iterator<Item = &String> {
        self.event_types.keys().chain(self.fields.keys())
    }

    /// Notes that these names were seen, for those that are not listed. Returns whether that changed anything.
    fn keep_unlisted<'a>(&mut self, names: impl IntoIterator<Item = &'a String>) -> bool {
        let before = (self.unlisted.len(), self.is_partial);
        for name in names {
            if self.event_types.contains_key(name) || self.fields.contains_key(name) {
                continue;
            }
            if Vocabulary::has_room(self.unlisted.len(), name) {
                self.unlisted.insert(Vocabulary::hash(name));
            } else {
                self.is_partial = true;
            }
        }
        before != (self.unlisted.len(), self.is_partial)
    }

    fn to_stored(&self) -> StoredTenant {
        let event_types = self.event_types.iter().map(|(name, seen)| {
            let fields = seen.details.iter().cloned().collect();
            (name.clone(), seen.witnesses.to_vec(), fields)
        });
        let fields = self.fields.iter().map(|(path, seen)| {
            let values = seen.details.iter().map(|(value, witnesses)| (value.clone(), witnesses.to_vec())).collect();
            (path.clone(), seen.witnesses.to_vec(), values)
        });
        StoredTenant {
            erased_in: self.erased_in,
            event_types: event_types.collect(),
            fields: fields.collect(),
            unlisted: self.unlisted.iter().copied().collect(),
            partial: self.is_partial,
        }
    }
}

impl TenantEditor<'_> {
    pub(super) fn add_event_type(&mut self, name: &str, witnesses: &[u32]) {
        self.add_name(|tenant| &mut tenant.event_types, name, witnesses);
    }

    pub(super) fn add_field(&mut self, path: &str, witnesses: &[u32]) {
        self.add_name(|tenant| &mut tenant.fields, path, witnesses);
    }

    /// Notes that an event type has a field, if both are listed.
    pub(super) fn add_field_of(&mut self, event_type: &str, path: &str) {
        if self.has_room_for_details()
            && self.tenant.fields.contains_key(path)
            && let Some(Name { details: fields, .. }) = self.tenant.event_types.get_mut(event_type)
            && fields.len() < MAX_FIELDS_PER_TYPE
            && !fields.contains(path)
        {
            fields.insert(path.to_owned());
            self.grew_by(DETAIL_BYTES + path.len());
        }
    }

    pub(super) fn wants_value(&self, path: &str, value: &str) -> bool {
        let lacks_it = |seen: &Name<BTreeMap<String, Witnesses>>| match seen.details.get(value) {
            Some(witnesses) => witnesses.is_empty(),
            None => seen.details.len() < MAX_VALUES_PER_FIELD,
        };
        self.has_room_for_details() && self.tenant.fields.get(path).is_some_and(lacks_it)
    }

    pub(super) fn add_value(&mut self, path: &str, value: &str, witnesses: &[u32]) {
        if self.wants_value(path, value)
            && let Some(seen) = self.tenant.fields.get_mut(path)
        {
            let is_new = seen.details.insert(value.to_owned(), witnesses.into()).is_none();
            self.grew_by(if is_new { DETAIL_BYTES + value.len() } else { 0 });
        }
    }

    fn add_name<D: Default>(
        &mut self,
        list: impl Fn(&mut TenantFields) -> &mut BTreeMap<String, Name<D>>,
        name: &str,
        witnesses: &[u32],
    ) {
        let names = list(self.tenant);
        if let Some(seen) = names.get_mut(name) {
            for user in witnesses {
                if seen.witnesses.len() < MAX_WITNESSES && !seen.witnesses.contains(user) {
                    seen.witnesses.push(*user);
                    self.totals.changes += 1;
                }
            }
        } else if !Vocabulary::has_room(names.len(), name) {
            // A vocabulary sees for itself that such a name may have been turned away.
        } else if self.totals.bytes < MAX_BYTES {
            names.insert(name.to_owned(), Name { witnesses: witnesses.into(), details: D::default() });
            self.names_grew_by(NAME_BYTES + name.len());
        } else if !self.tenant.is_partial {
            self.tenant.is_partial = true;
            self.names_grew_by(0);
        }
    }

    fn has_room_for_details(&self) -> bool {
        self.totals.bytes < MAX_BYTES_WITH_DETAILS && self.tenant.bytes < MAX_TENANT_BYTES_WITH_DETAILS
    }

    fn names_grew_by(&mut self, bytes: usize) {
        self.totals.name_changes += 1;
        self.grew_by(bytes);
    }

    fn grew_by(&mut self, bytes: usize) {
        self.tenant.bytes += bytes;
        self.totals.bytes += bytes;
        self.totals.changes += 1;
    }

    fn merge(&mut self, stored: &StoredTenant) {
        // A union would bring back what the erasure removed, so the stored tenant replaces this one.
        let mut voided = TenantFields::default();
        if stored.erased_in > self.tenant.erased_in {
            voided = std::mem::replace(self.tenant, TenantFields { erased_in: stored.erased_in, ..voided });
            self.totals.bytes -= voided.bytes;
            self.totals.erasures += 1;
        }
        let Totals { changes, name_changes, .. } = *self.totals;
        for (path, witnesses, values) in &stored.fields {
            self.add_field(path, witnesses);
            for (value, witnesses) in values {
                self.add_value(path, value, witnesses);
            }
        }
        for (name, witnesses, fields) in &stored.event_types {
            self.add_event_type(name, witnesses);
            for path in fields {
                self.add_field_of(name, path);
            }
        }
        self.tenant.unlisted.extend(stored.unlisted.iter().chain(&voided.unlisted));
        self.tenant.is_partial |= stored.partial || voided.is_partial;
        *self.totals = Totals { changes, name_changes, ..*self.totals };
        if self.tenant.keep_unlisted(voided.names()) {
            self.names_grew_by(0);
        }
    }
}

/// Each stretch of whole dotted parts, since an id may hold dots itself: `a.b.c` gives `a`, `a.b`, `a.b.c`, `b`, `b.c`
/// and `c`.
fn dotted_runs(text: &str) -> impl Iterator<Item = &str> {
    let starts = [0].into_iter().chain(text.match_indices('.').map(|(dot, _)| dot + 1));
    starts
        .map(|start| &text[start..])
        .flat_map(|rest| rest.match_indices('.').map(|(dot, _)| &rest[..dot]).chain([rest]))
}

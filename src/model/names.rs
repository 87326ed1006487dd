//! The names of event types and fields, as definitions and queries give them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::invalid::{Invalid, at_most};

const MAX_FIELD_BYTES: usize = 512;
/// As deep as an event may be nested.
const MAX_FIELD_PARTS: usize = 64;
/// Of the fields that make up one segment, or that a funnel holds constant.
const MAX_COMBINED_FIELDS: usize = 16;
const MAX_EVENT_TYPE_BYTES: usize = 1024;
/// Over all the steps and exclusions of a funnel, or all the behaviours of an audience.
pub(super) const MAX_EVENT_TYPES: usize = 2000;

/// A name or a list of names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a name or a list of names")]
pub enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl OneOrMany {
    pub fn names(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Many(names) => names,
        }
    }

    /// The names as a set: sorted, each once.
    pub fn sorted(&self) -> Vec<String> {
        sorted(self.names().iter().cloned())
    }

    pub(super) fn check_as_event_types(&self) -> Result<(), Invalid> {
        self.check_not_empty("event_type")?;
        self.names().iter().try_for_each(|name| at_most("event_type", name.len(), " bytes", MAX_EVENT_TYPE_BYTES))
    }

    pub(super) fn check_as_fields(&self, key: &str) -> Result<(), Invalid> {
        self.check_not_empty(key)?;
        check_combined_fields(key, self.names())
    }

    fn check_not_empty(&self, key: &str) -> Result<(), Invalid> {
        if self.names().is_empty() || self.names().iter().any(String::is_empty) {
            return Err(Invalid::new(key, "must not be empty"));
        }
        Ok(())
    }
}

/// Checks a field's name, which stands under `key`.
pub fn check_field(key: &str, name: &str) -> Result<(), Invalid> {
    if name.is_empty() {
        return Err(Invalid::new(key, "a field's name must not be empty"));
    }
    at_most(key, name.len(), " bytes in a field's name", MAX_FIELD_BYTES)?;
    at_most(key, name.split('.').count(), " dotted parts in a field's name", MAX_FIELD_PARTS)
}

pub(super) fn check_combined_fields(key: &str, names: &[String]) -> Result<(), Invalid> {
    at_most(key, names.len(), " fields", MAX_COMBINED_FIELDS)?;
    names.iter().try_for_each(|name| check_field(key, name))
}

/// In order, and each once.
pub(super) fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.collect::<BTreeSet<_>>().into_iter().collect()
}

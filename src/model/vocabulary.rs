//! The event types and fields that a tenant's events really have.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Funnel, Query};

const MAX_NAMES: usize = 2000;
const MAX_NAME_BYTES: usize = 256;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Vocabulary {
    pub event_types: BTreeSet<String>,
    /// Dotted paths from the event's root.
    pub fields: BTreeSet<String>,
}

impl Vocabulary {
    /// Returns whether the name was new and was kept.
    pub fn add_event_type(&mut self, name: &str) -> bool {
        add(&mut self.event_types, name)
    }

    /// Returns whether the name was new and was kept.
    pub fn add_field(&mut self, path: &str) -> bool {
        add(&mut self.fields, path)
    }

    pub fn merge(&mut self, other: &Self) {
        other.event_types.iter().for_each(|name| _ = self.add_event_type(name));
        other.fields.iter().for_each(|path| _ = self.add_field(path));
    }

    /// A warning for each name in the funnel or the query that no event has had.
    pub fn warnings(&self, funnel: &Funnel, query: &Query) -> Vec<String> {
        let has_field = |name: &str| {
            let paths = [name, &format!("properties.{name}"), bare(name)];
            paths.iter().any(|path| self.fields.contains(*path))
        };
        let types = funnel.event_types().filter(|name| *name != "*" && !self.event_types.contains(*name));
        let fields = funnel.fields().chain(query.fields()).filter(|name| !has_field(name));
        let types =
            types.collect::<BTreeSet<_>>().into_iter().map(|name| unseen("event type", name, &self.event_types));
        let fields = fields.collect::<BTreeSet<_>>().into_iter().map(|name| unseen("field", name, &self.fields));
        types.chain(fields).flatten().collect()
    }
}

fn add(names: &mut BTreeSet<String>, name: &str) -> bool {
    has_room(names, name) && !names.contains(name) && names.insert(name.to_owned())
}

fn has_room(names: &BTreeSet<String>, name: &str) -> bool {
    names.len() < MAX_NAMES && name.len() <= MAX_NAME_BYTES
}

fn bare(name: &str) -> &str {
    name.strip_prefix("properties.").unwrap_or(name)
}

/// Says nothing of a name that might have been seen and not kept.
fn unseen(kind: &str, name: &str, seen: &BTreeSet<String>) -> Option<String> {
    let distance =
        |other: &&String| strsim::damerau_levenshtein(&bare(name).to_lowercase(), &bare(other).to_lowercase());
    has_room(seen, name).then(|| match seen.iter().min_by_key(distance) {
        Some(nearest) => format!("The {kind} {name:?} was never seen. The nearest that was is {nearest:?}."),
        None => format!("The {kind} {name:?} was never seen."),
    })
}

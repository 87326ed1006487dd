//! The event types and fields that a tenant's events really have, and the warnings about those that they lack.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{funnel::Funnel, query::Query};

/// Of event types, of fields, and of unlisted names.
const MAX_NAMES: usize = 2000;
const MAX_NAME_BYTES: usize = 256;
const MAX_WARNINGS: usize = 100;
/// How many pairs of letters one answer may compare in search of nearest names: some tens of milliseconds.
const SEARCH_BUDGET: usize = 10_000_000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Vocabulary {
    pub event_types: BTreeSet<String>,
    /// Dotted paths from the event's root.
    pub fields: BTreeSet<String>,
    /// Short hashes of names that were seen but must not be shown, as after an erasure.
    #[serde(skip)]
    pub unlisted: BTreeSet<u32>,
    /// Some names were seen and not kept, so no name can be called unseen.
    #[serde(skip)]
    pub is_partial: bool,
}

impl Vocabulary {
    /// Whether a list of `count` names takes this one too.
    pub fn has_room(count: usize, name: &str) -> bool {
        count < MAX_NAMES && name.len() <= MAX_NAME_BYTES
    }

    /// What stands for a name in [`Self::unlisted`].
    pub fn hash(name: &str) -> u32 {
        xxh3_64(name.as_bytes()) as u32
    }

    /// Returns whether the name was new and was kept.
    pub fn add_event_type(&mut self, name: &str) -> bool {
        add(&mut self.event_types, name)
    }

    /// Returns whether the name was new and was kept.
    pub fn add_field(&mut self, path: &str) -> bool {
        add(&mut self.fields, path)
    }

    pub fn merge(&mut self, other: &Self) {
        for name in &other.event_types {
            self.add_event_type(name);
        }
        for path in &other.fields {
            self.add_field(path);
        }
        self.unlisted.extend(&other.unlisted);
        self.is_partial |= other.is_partial;
    }

    /// A warning for each name in the funnel or the query that no event has had, or that events also spell otherwise.
    pub fn warnings(&self, funnel: &Funnel, query: &Query) -> Vec<String> {
        let lacks_type = |name: &&String| *name != "*" && self.lacks(&self.event_types, name);
        let lacks_field = |name: &&String| {
            [name.as_str(), &format!("properties.{name}"), bare(name)].iter().all(|path| self.lacks(&self.fields, path))
        };
        let types: BTreeSet<_> = funnel.event_types().filter(lacks_type).collect();
        let fields: BTreeSet<_> = funnel.fields().chain(query.fields()).filter(lacks_field).collect();
        let unseen = (types.iter().map(|name| ("event type", name, &self.event_types)))
            .chain(fields.iter().map(|name| ("field", name, &self.fields)));

        let mut budget = SEARCH_BUDGET;
        let mut warnings = Vec::new();
        for (kind, name, seen) in unseen.take(MAX_WARNINGS) {
            warnings.push(match nearest(name, seen, &mut budget) {
                Some(nearest) => format!("The {kind} {name:?} was never seen. The nearest that was is {nearest:?}."),
                None => format!("The {kind} {name:?} was never seen."),
            });
        }
        if let more @ 1.. = types.len() + fields.len() - warnings.len() {
            warnings.push(format!("{more} more event types and fields were never seen."));
        }
        warnings.extend(self.near_misses(funnel).take(MAX_WARNINGS.saturating_sub(warnings.len())));
        warnings
    }

    /// Types are compared exactly, so a funnel with the step `view` misses the events of `View`, `view ` and `view.`.
    fn near_misses(&self, funnel: &Funnel) -> impl Iterator<Item = String> {
        let named: BTreeSet<_> = funnel.event_types().collect();
        let seen = named.iter().filter(|name| self.event_types.contains(**name));
        let by_letters: BTreeMap<_, _> = seen.map(|name| (letters(name), *name)).collect();
        self.event_types.iter().filter(move |other| !named.contains(other)).filter_map(move |other| {
            let name = by_letters.get(&letters(other))?;
            Some(format!("The event type {other:?} was also seen, and does not count as {name:?}."))
        })
    }

    /// `false` too for a name that might have been seen and not kept.
    fn lacks(&self, names: &BTreeSet<String>, name: &str) -> bool {
        !self.is_partial
            && Self::has_room(names.len(), name)
            && !names.contains(name)
            && !self.unlisted.contains(&Self::hash(name))
    }
}

fn add(names: &mut BTreeSet<String>, name: &str) -> bool {
    Vocabulary::has_room(names.len(), name) && !names.contains(name) && names.insert(name.to_owned())
}

/// A name without its letter case, its spacing and a final stop.
fn letters(name: &str) -> String {
    let is_spacing = |letter: &char| letter.is_whitespace() || matches!(letter, '_' | '-');
    name.trim_end()
        .trim_end_matches('.')
        .chars()
        .filter(|letter| !is_spacing(letter))
        .flat_map(char::to_lowercase)
        .collect()
}

fn bare(name: &str) -> &str {
    name.strip_prefix("properties.").unwrap_or(name)
}

/// The one of `seen` that the fewest edits turn into `name`; `None` if the search would cost more than is left.
fn nearest<'a>(name: &str, seen: &'a BTreeSet<String>, budget: &mut usize) -> Option<&'a String> {
    let name = bare(name).to_lowercase();
    // Setting up one comparison costs about as much as 100 pairs of letters.
    let cost: usize = seen.iter().map(|other| 100 + name.len() * bare(other).len()).sum();
    *budget = budget.checked_sub(cost)?;
    seen.iter().min_by_key(|other| strsim::osa_distance(&name, &bare(other).to_lowercase()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn many_unknown_names_get_a_bounded_search_and_a_bounded_list() {
        let mut vocabulary = Vocabulary::default();
        for n in 0..1999 {
            vocabulary.add_event_type(&format!("page_viewed_{n:04}"));
        }
        let unknown: Vec<_> = (0..500).map(|n| format!("Page_veiwed_{n:04}")).collect();
        let funnel = json!({"funnel_id": "f", "steps": [{"event_type": unknown}], "conversion_window": "1h"});
        let warnings = vocabulary.warnings(&Funnel::all_in(&funnel).unwrap()[0], &Query::default());
        assert!(warnings[1].ends_with("The nearest that was is \"page_viewed_0001\"."), "{}", warnings[1]);
        assert_eq!(warnings[99], "The event type \"Page_veiwed_0099\" was never seen.");
        assert_eq!(warnings[100..], ["400 more event types and fields were never seen."]);
    }
}

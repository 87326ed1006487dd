//! Finds the fields that hold the event types which a question asks for.
//!
//! Umami's export has `event_type` (1 or 2), `event_name` (`buy`, or empty for a page view) and `url_path`. For the
//! steps `/cart` and `buy`, the type is `event_name`, else `url_path`.

use std::collections::BTreeSet;

use super::names::has_word;
use super::sample::{EventSample, Texts};

/// A field with one of these in its name may hold types.
#[rustfmt::skip]
const TYPE_WORDS: &[&str] = &[
    "event", "action", "activity", "behavior", "behaviour", "type", "name", "category", "label", "step", "stage",
    "status", "page", "path", "pathname", "url", "screen",
];
/// Only such a field may take the place of one that has some of the steps.
const STRONG_WORDS: &[&str] = &["event", "action", "activity"];
/// These speak of another event.
#[rustfmt::skip]
const OTHER_WORDS: &[&str] = &[
    "previous", "prev", "next", "last", "first", "referrer", "referer", "refr", "landing", "exit",
];
const MAX_CANDIDATES: usize = 8;

/// How many of `wanted` are among `types`.
pub fn count_found(types: &Texts, wanted: &[String]) -> usize {
    types.iter().flatten().filter(|name| wanted.contains(name)).collect::<BTreeSet<_>>().len()
}

/// Fields, of which the first with a text stands, that hold more of the `wanted` types than `current` does.
///
/// The sample is only a file's start, and a rare step may be absent from it by chance. So the less `current` lacks,
/// the more a field's name must speak for it.
pub fn better_type_fields(sample: &EventSample, current: &[String], wanted: &[String]) -> Option<Vec<String>> {
    let current_types = sample.first_texts(current);
    let current_count = count_found(&current_types, wanted);
    let mut fields = sample.other_fields();
    fields.retain(|name| !has_word(name, OTHER_WORDS) && !current.contains(name));
    let mut candidates: Vec<_> = fields.iter().zip(sample.texts_of(&fields)).collect();
    candidates.retain(|(name, types)| {
        let count = count_found(types, wanted);
        count > 0 && (has_word(name, TYPE_WORDS) || (count == wanted.len() && count > 1))
    });
    candidates.sort_by_key(|(name, _)| !has_word(name, STRONG_WORDS));
    candidates.truncate(MAX_CANDIDATES);

    // Each choice is a list of names, with the types that it gives. Shorter lists come first, and win ties.
    let single = |(name, types): &(&String, Texts)| (vec![(*name).clone()], types.clone());
    let mut choices: Vec<_> = candidates.iter().map(single).collect();
    let own = (current.to_vec(), current_types.clone());
    let singles = choices.clone();
    for first in singles.iter().chain([&own]) {
        choices.extend(singles.iter().filter(|second| second.0 != first.0).map(|second| followed_by(first, second)));
    }
    let keeps_what_was_found = |(names, types): &(Vec<String>, Texts)| {
        let changed = || current_types.iter().zip(types).filter_map(|(old, new)| old.as_ref().filter(|_| old != new));
        let is_strong = names.iter().all(|name| current.contains(name) || has_word(name, STRONG_WORDS));
        current_count == 0 || changed().next().is_none() || (is_strong && changed().all(|old| !wanted.contains(old)))
    };
    let filled = choices.into_iter().map(|choice| {
        let has_gaps = choice.1.iter().zip(&current_types).any(|(new, old)| new.is_none() && old.is_some());
        if has_gaps { followed_by(&choice, &own) } else { choice }
    });
    let scored = filled.filter(keeps_what_was_found).map(|(names, types)| (count_found(&types, wanted), names));
    scored.rev().max_by_key(|(count, _)| *count).filter(|(count, _)| *count > current_count).map(|(_, names)| names)
}

fn followed_by(first: &(Vec<String>, Texts), second: &(Vec<String>, Texts)) -> (Vec<String>, Texts) {
    let types = first.1.iter().zip(&second.1).map(|(first, second)| first.as_ref().or(second.as_ref()).cloned());
    ([&first.0[..], &second.0].concat(), types.collect())
}

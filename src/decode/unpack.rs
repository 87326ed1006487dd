//! Rewrites records as plain events: out of their envelopes, with JSON in strings and key/value lists as objects.
//!
//! The result is the event's `body`, so whoever reads a stored event needs to know nothing of its vendor.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::Shape;
use super::json::{self, Object};
use crate::model::Rejection;

/// Bounds the work of copying a record's shared keys to each of its events.
const MAX_SHARED_BYTES: usize = 256 << 20;

/// The keys of an object that others are merged with, in order, each with its value's JSON.
type Shared<'a> = SmallVec<[(Cow<'a, str>, &'a str); 8]>;

/// Calls `each` with the events of a record, which is a checked JSON object.
pub fn unpack(shape: &Shape, record: &str, mut each: impl FnMut(Result<&str, Rejection>)) {
    let mut shared: Shared<'_> = if shape.events.is_empty() { Shared::new() } else { json::members(record).collect() };
    let mut envelopes = shared.iter().filter(|(key, _)| is_among(key, &shape.events));
    let Some((key, value, inner)) = envelopes.find_map(|(key, value)| Some((key.clone(), *value, structure(value)?)))
    else {
        return each(Ok(&plain(shape, record)));
    };
    shared.retain(|(other, _)| *other != key);
    let shared = in_order(shared);

    let events: SmallVec<[_; 1]> =
        if inner.starts_with('[') { json::items(&inner).collect() } else { [&*inner].into() };
    if events.len() * (record.len() - value.len()) > MAX_SHARED_BYTES {
        return each(Err(Rejection::TooLarge));
    }
    let mut merged = String::with_capacity(record.len());
    for event in events {
        if event.starts_with('{') {
            merged.clear();
            merge(&shared, event, &mut merged);
            each(Ok(&plain(shape, &merged)));
        } else {
            each(Err(Rejection::Malformed));
        }
    }
}

/// The object or list that the checked JSON `value` is, or holds as a string.
pub fn structure(value: &str) -> Option<Cow<'_, str>> {
    if !value.starts_with('"') {
        return value.starts_with(['{', '[']).then_some(value.into());
    }
    let mut inside = json::text_of(value)?;
    if inside.trim().len() < inside.len() {
        inside = inside.trim().to_owned().into();
    }
    (inside.starts_with(['{', '[']) && json::validate(&inside).is_ok()).then_some(inside)
}

fn is_among(key: &str, names: &[String]) -> bool {
    names.iter().any(|name| name == key)
}

/// Of a key that is repeated, the last value stands.
fn in_order(mut members: Shared<'_>) -> Shared<'_> {
    members.reverse();
    members.sort_by(|a, b| a.0.cmp(&b.0));
    members.dedup_by(|a, b| a.0 == b.0);
    members
}

/// Writes `inner`, and what only `outer` has. Objects that both have are merged likewise.
fn merge(outer: &Shared<'_>, inner: &str, out: &mut String) {
    let (mut object, mut taken) = (Object::new(out), SmallVec::<[_; 16]>::from_elem(false, outer.len()));
    for (key, value) in json::members(inner).filter(|(_, value)| !matches!(*value, "null" | "\"\"")) {
        let shared = outer.binary_search_by(|(other, _)| other.cmp(&key)).ok();
        match shared.filter(|&at| !std::mem::replace(&mut taken[at], true)).map(|at| outer[at].1) {
            Some(shared) if shared.starts_with('{') && value.starts_with('{') => {
                merge(&in_order(json::members(shared).collect()), value, object.key(&key));
            }
            _ => object.json(&key, value),
        }
    }
    outer.iter().zip(taken).filter(|(_, taken)| !taken).for_each(|((key, value), _)| object.json(key, value));
}

/// The event with its packed values written out, and with `properties` if it has them under another name.
fn plain(shape: &Shape, event: &str) -> String {
    let (mut out, mut copied) = (String::with_capacity(event.len() * 2), 0);
    // The best name so far, by its place among the shape's, and the JSON under it.
    let (mut properties, mut has_own) = (None::<(usize, String)>, false);
    for (key, mut value) in json::members(event) {
        let is_pairs = is_among(&key, &shape.key_value_fields);
        if (is_pairs || is_among(&key, &shape.json_fields))
            && let Some(inside) = structure(value)
        {
            let start = value.as_ptr().addr() - event.as_ptr().addr();
            out.push_str(&event[std::mem::replace(&mut copied, start + value.len())..start]);
            let written = out.len();
            if is_pairs && inside.starts_with('[') {
                pairs(&inside, &mut out)
            } else {
                out.push_str(&inside)
            }
            value = &out[written..];
        }
        has_own |= key == "properties" && value != "null";
        let better = shape.properties.iter().enumerate().take(properties.as_ref().map_or(usize::MAX, |best| best.0));
        let found =
            better.filter_map(|(place, path)| Some((place, json::find_under(&key, value, path)?.to_owned()))).next();
        properties = found.or(properties);
    }
    out.push_str(event[copied..].trim_end());
    if let Some((_, properties)) = properties.filter(|_| !has_own) {
        out.pop();
        out.extend([",\"properties\":", &properties, "}"]);
    }
    out
}

/// Writes a list of `{"key", "value"}` as an object. Of a value such as `{"int_value": 7}`, the typed part stands.
fn pairs(list: &str, out: &mut String) {
    let mut object = Object::new(out);
    for pair in json::items(list) {
        let (mut key, mut value) = (None, None);
        for (name, json) in json::members(pair).filter(|(_, json)| *json != "null") {
            match &*name {
                "key" => key = json::text_of(json),
                "value" => value = Some(json),
                _ => {}
            }
        }
        let Some((key, value)) = key.zip(value) else { continue };
        let mut typed = json::members(value).filter(|(name, _)| name.ends_with("_value")).peekable();
        if typed.peek().is_none() {
            object.json(&key, value);
        } else if let Some((_, value)) = typed.find(|(_, value)| *value != "null") {
            object.json(&key, value);
        }
    }
}

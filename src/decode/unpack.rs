//! Rewrites records as plain events: out of their envelopes, with JSON in strings and key/value lists as objects.
//!
//! The result is the event's `body`, so whoever reads a stored event needs to know nothing of its vendor.

use std::borrow::Cow;

use hashbrown::HashSet;

use super::Shape;
use super::json::{self, Object};
use crate::model::Rejection;

/// Bounds the work of copying a record's shared keys to each of its events.
const MAX_SHARED_BYTES: usize = 256 << 20;

/// Calls `each` with the events of a record, which is a checked JSON object.
pub fn unpack(shape: &Shape, record: &str, mut each: impl FnMut(Result<&str, Rejection>)) {
    let envelope = json::members(record).filter(|(key, _)| shape.events.iter().any(|name| name == key));
    let Some((key, inner)) = envelope.filter_map(|(key, value)| Some((key, structure(value)?))).next() else {
        return each(Ok(&plain(shape, record)));
    };
    let mut shared = String::new();
    let mut object = Object::new(&mut shared);
    json::members(record).filter(|(other, _)| *other != key).for_each(|(key, value)| object.json(&key, value));
    drop(object);

    let events: Vec<_> = if inner.starts_with('[') { json::items(&inner).collect() } else { vec![&inner] };
    if events.len() * shared.len() > MAX_SHARED_BYTES {
        return each(Err(Rejection::TooLarge));
    }
    let mut merged = String::new();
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

/// The object or list that `value` is, or holds as a string.
pub fn structure(value: &str) -> Option<Cow<'_, str>> {
    let inside = if value.starts_with('"') { json::text_of(value)?.trim().to_owned().into() } else { Cow::from(value) };
    (inside.starts_with(['{', '[']) && json::validate(&inside).is_ok()).then_some(inside)
}

/// Writes `inner`, and what only `outer` has. Objects that both have are merged likewise.
fn merge(outer: &str, inner: &str, out: &mut String) {
    let outer_objects: hashbrown::HashMap<_, _> = json::members(outer).filter(|(_, v)| v.starts_with('{')).collect();
    let (mut object, mut taken) = (Object::new(out), HashSet::new());
    for (key, value) in json::members(inner).filter(|(_, value)| !matches!(*value, "null" | "\"\"")) {
        match outer_objects.get(&key) {
            Some(shared) if value.starts_with('{') && !taken.contains(&key) => merge(shared, value, object.key(&key)),
            _ => object.json(&key, value),
        }
        taken.insert(key);
    }
    json::members(outer).filter(|(key, _)| !taken.contains(key)).for_each(|(key, value)| object.json(&key, value));
}

fn plain(shape: &Shape, event: &str) -> String {
    let mut out = String::with_capacity(event.len() * 2);
    let mut object = Object::new(&mut out);
    for (key, value) in json::members(event) {
        let among = |names: &[String]| names.iter().any(|name| *name == key);
        let is_pairs = among(&shape.key_value_fields);
        match (is_pairs || among(&shape.json_fields)).then(|| structure(value)).flatten() {
            Some(list) if is_pairs && list.starts_with('[') => pairs(&list, object.key(&key)),
            Some(inside) => object.json(&key, &inside),
            None => object.json(&key, value),
        }
    }
    drop(object);
    let properties = shape.properties.iter().find_map(|path| json::find(&out, path)).map(str::to_owned);
    if let Some(properties) = properties.filter(|_| json::find(&out, "properties").is_none()) {
        out.pop();
        out.extend([",\"properties\":", &properties, "}"]);
    }
    out
}

/// Writes a list of `{"key", "value"}` as an object. Of a value such as `{"int_value": 7}`, the typed part stands.
fn pairs(list: &str, out: &mut String) {
    let mut object = Object::new(out);
    for pair in json::items(list) {
        let key = json::find(pair, "key").and_then(json::text_of);
        let Some((key, value)) = key.zip(json::find(pair, "value")) else { continue };
        let mut typed = json::members(value).filter(|(name, _)| name.ends_with("_value")).peekable();
        if typed.peek().is_none() {
            object.json(&key, value);
        } else if let Some((_, value)) = typed.find(|(_, value)| *value != "null") {
            object.json(&key, value);
        }
    }
}

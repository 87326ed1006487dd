//! Rewrites records as plain events: out of their envelopes, with JSON in strings and key/value lists as objects.
//!
//! The result is the event's `body`, so whoever reads a stored event needs to know nothing of its vendor.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::field_name::is_among;
use super::json::{self, Object};
use super::shape::{CORRECTED_TIMESTAMP, ConnectorEnvelope, Shape};
use crate::model::Rejection;

/// Bounds the work of copying a record's shared keys to each of its events.
const MAX_SHARED_BYTES: usize = 256 << 20;

/// The keys of an object that others are merged with, in order, each with its value's JSON.
type SharedKeys<'a> = SmallVec<[(Cow<'a, str>, &'a str); 8]>;

/// Calls `each` with the events of a record, which is a checked JSON object.
pub fn unpack(shape: &Shape, record: &str, mut each: impl FnMut(Result<&str, Rejection>)) {
    let Some(record) = without_envelope(shape.envelope, record) else { return };
    if !record.starts_with('{') && matches!(record, Cow::Owned(_)) {
        return each(Err(Rejection::Malformed));
    }
    let mut shared: SharedKeys =
        if shape.events.is_empty() { SharedKeys::new() } else { json::members(&record).collect() };
    let mut wrappers = shared.iter().filter(|(key, _)| is_among(key, &shape.events));
    let Some((key, value, inner)) = wrappers.find_map(|(key, value)| Some((key.clone(), *value, structure(value)?)))
    else {
        return each(Ok(&plain(shape, &record)));
    };
    shared.retain(|(other, _)| *other != key);
    if shape.correcting_wrapper == Some(&key)
        && let Some(&(_, time)) = shared.iter().find(|(key, _)| key == "timestamp")
    {
        shared.push((CORRECTED_TIMESTAMP.into(), time));
    }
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

/// What a connector's envelope holds; a record that has none stays as it is. `None` for a tombstone or a deletion.
fn without_envelope(envelope: Option<ConnectorEnvelope>, record: &str) -> Option<Cow<'_, str>> {
    let Some(envelope) = envelope else { return Some(record.into()) };
    let payload = match json::members(record).find(|(key, _)| key == "payload") {
        Some((_, "null")) => return None,
        Some((_, payload)) => structure(payload).unwrap_or(record.into()),
        None => record.into(),
    };
    let operation = json::find(&payload, "op").filter(|_| envelope == ConnectorEnvelope::Debezium);
    let row = match operation {
        None => return Some(payload.into_owned().into()),
        // Deletions, truncations and messages.
        Some(r#""d""# | r#""t""# | r#""m""#) => return None,
        Some(_) => json::find(&payload, "after").and_then(structure).unwrap_or_default(),
    };
    // The change's own keys go under `debezium`, where no column of the row can hide them.
    let mut event = String::with_capacity(payload.len());
    let mut object = Object::new(&mut event);
    for (key, value) in json::members(&row) {
        object.json(&key, value);
    }
    let mut change = Object::new(object.key("debezium"));
    for (key, value) in json::members(&payload).filter(|(key, _)| key != "before" && key != "after") {
        change.json(&key, value);
    }
    drop(change);
    drop(object);
    Some(event.into())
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

/// Of a key that is repeated, the last value stands.
fn in_order(mut members: SharedKeys<'_>) -> SharedKeys<'_> {
    members.reverse();
    members.sort_by(|a, b| a.0.cmp(&b.0));
    members.dedup_by(|a, b| a.0 == b.0);
    members
}

/// Writes `inner`, and what only `outer` has. Objects that both have are merged likewise.
fn merge(outer: &SharedKeys<'_>, inner: &str, out: &mut String) {
    let mut object = Object::new(out);
    let mut taken = SmallVec::<[_; 16]>::from_elem(false, outer.len());
    for (key, value) in json::members(inner).filter(|(_, value)| !matches!(*value, "null" | "\"\"")) {
        let shared = outer.binary_search_by(|(other, _)| other.cmp(&key)).ok();
        match shared.filter(|&at| !std::mem::replace(&mut taken[at], true)).map(|at| outer[at].1) {
            Some(shared) if shared.starts_with('{') && value.starts_with('{') => {
                merge(&in_order(json::members(shared).collect()), value, object.key(&key));
            }
            _ => object.json(&key, value),
        }
    }
    for ((key, value), _) in outer.iter().zip(taken).filter(|(_, taken)| !taken) {
        object.json(key, value);
    }
}

/// The event with its packed values written out, and with `properties` if it has them under another name.
fn plain(shape: &Shape, event: &str) -> String {
    let mut out = String::with_capacity(event.len() * 2);
    let mut copied = 0;
    // The best name so far, by its place among the shape's, and the JSON under it.
    let mut properties = None::<(usize, String)>;
    let mut has_own = false;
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
        let mut better =
            shape.properties.iter().enumerate().take(properties.as_ref().map_or(usize::MAX, |best| best.0));
        if let Some(found) = better.find_map(|(place, name)| Some((place, properties_under(&key, value, name)?))) {
            properties = Some(found);
        }
    }
    out.push_str(event[copied..].trim_end());
    if let Some((_, properties)) = properties.filter(|_| !has_own) {
        out.pop();
        out.extend([",\"properties\":", &properties, "}"]);
    }
    out
}

/// The JSON that one of [`Shape::properties`] names, if it is in this member of the event.
fn properties_under(key: &str, value: &str, name: &str) -> Option<String> {
    match name.strip_suffix('*') {
        Some(prefix) if key.starts_with(prefix) => structure(value).map(Cow::into_owned),
        _ => json::find_under(key, value, name).map(str::to_owned),
    }
}

/// Writes a list of `{"key", "value"}` as an object. Of a value such as `{"int_value": 7}`, the typed part stands.
fn pairs(list: &str, out: &mut String) {
    let mut object = Object::new(out);
    for pair in json::items(list) {
        let mut key = None;
        let mut value = None;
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

//! Takes checked JSON apart and puts it together again as text, so that no number is ever rounded.

use std::borrow::Cow;

use super::lex;

/// An object's keys, each with its value's JSON. Anything but an object has none.
#[inline]
pub fn members(json: &str) -> impl Iterator<Item = (Cow<'_, str>, &str)> {
    let bytes = json.as_bytes();
    let mut next = lex::after(b'{', bytes, 0).ok();
    std::iter::from_fn(move || {
        let key = next?;
        let (start, key_end, escaped) = lex::key_end(bytes, key).ok()?;
        let end = lex::value_end(bytes, start, 0).ok()?;
        next = lex::after(b',', bytes, end).ok();
        let key = if escaped { text_of(&json[key..key_end])? } else { json[key + 1..key_end - 1].into() };
        Some((key, &json[start..end]))
    })
}

/// The JSON of a list's elements. Anything but a list has none.
pub fn items(json: &str) -> impl Iterator<Item = &str> {
    let bytes = json.as_bytes();
    let mut next = lex::after(b'[', bytes, 0).ok();
    std::iter::from_fn(move || {
        let start = next?;
        let end = lex::value_end(bytes, start, 0).ok()?;
        next = lex::after(b',', bytes, end).ok();
        Some(&json[start..end])
    })
}

/// The JSON at a dotted path, unless it is absent or null.
pub fn find<'a>(json: &'a str, path: &str) -> Option<&'a str> {
    members(json).find_map(|(key, value)| find_under(&key, value, path))
}

/// The same, in one member of an object.
pub fn find_under<'a>(key: &str, value: &'a str, path: &str) -> Option<&'a str> {
    match path.strip_prefix(key)? {
        "" => Some(value).filter(|value| *value != "null"),
        rest => find(value, rest.strip_prefix('.')?),
    }
}

/// The text of a string, number or boolean, bare or as MongoDB wraps it.
pub fn text_of(json: &str) -> Option<Cow<'_, str>> {
    match json.as_bytes().first()? {
        b'"' if json.contains('\\') => {
            let mut text = String::new();
            lex::unescape(&json[1..json.len() - 1], &mut text);
            Some(text.into())
        }
        b'"' => Some(json[1..json.len() - 1].into()),
        b't' | b'f' => Some(json.into()),
        b'{' => unwrapped_text(json),
        b'n' | b'[' => None,
        _ => Some(lex::number_text(json)),
    }
}

/// MongoDB's Extended JSON writes typed values as `{"$date": "2024-04-06T10:00:00Z"}` or `{"$numberLong": "7"}`.
#[inline]
fn unwrapped_text(object: &str) -> Option<Cow<'_, str>> {
    const TYPES: [&str; 7] = ["$date", "$oid", "$uuid", "$numberLong", "$numberInt", "$numberDouble", "$numberDecimal"];
    let key = object[1..].trim_ascii_start().strip_prefix('"').filter(|key| key.starts_with('$'))?;
    let name = TYPES.into_iter().find(|name| key.strip_prefix(name).is_some_and(|rest| rest.starts_with('"')))?;
    let mut members = members(object);
    let (_, value) = members.next().filter(|_| members.next().is_none())?;
    let number = value.trim_matches('"');
    if name.starts_with("$number") && lex::is_number(number) { Some(lex::number_text(number)) } else { text_of(value) }
}

/// Appends `text` as a JSON string.
#[inline]
pub fn quote(text: &str, out: &mut String) {
    if text.bytes().fold(false, |special, byte| special | matches!(byte, b'"' | b'\\' | ..0x20)) {
        out.push_str(&serde_json::to_string(text).expect("a text serializes"));
    } else {
        out.push('"');
        out.push_str(text);
        out.push('"');
    }
}

/// An object being written. Dropping it closes it.
pub struct Object<'a> {
    out: &'a mut String,
    empty: bool,
}

impl<'a> Object<'a> {
    pub fn new(out: &'a mut String) -> Self {
        out.push('{');
        Self { out, empty: true }
    }

    /// Starts a member; the caller appends its value.
    pub fn key(&mut self, key: &str) -> &mut String {
        if !std::mem::take(&mut self.empty) {
            self.out.push(',');
        }
        quote(key, self.out);
        self.out.push(':');
        self.out
    }

    pub fn json(&mut self, key: &str, json: &str) {
        self.key(key).push_str(json);
    }

    /// An empty text is missing, and is left out.
    pub fn text(&mut self, key: &str, text: &str) {
        if !text.is_empty() {
            quote(text, self.key(key));
        }
    }
}

impl Drop for Object<'_> {
    fn drop(&mut self) {
        self.out.push('}');
    }
}

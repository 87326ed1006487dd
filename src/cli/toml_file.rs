//! Reads TOML with errors that quote no value, since any value may be a secret under the wrong key.

use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;
use toml::Value;

/// The error gives the line, the key and what was expected.
pub fn parse_toml<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let line = |error: &toml::de::Error| 1 + text[..error.span().map_or(0, |span| span.start)].matches('\n').count();
    // Only `message` is used of an error: its `Display` quotes the whole line.
    let syntax = |error| format!("line {}: {}", line(&error), error.message());
    let document = Value::Table(text.parse().map_err(syntax)?);
    serde_path_to_error::deserialize(toml::Deserializer::parse(text).map_err(syntax)?).map_err(|error| {
        let at_fault = error.path().iter().fold(&document, |value, segment| match segment {
            Segment::Map { key } => value.get(key).unwrap_or(value),
            Segment::Seq { index } => value.get(index).unwrap_or(value),
            Segment::Enum { .. } | Segment::Unknown => value,
        });
        let mut message = error.inner().message().to_owned();
        hide(at_fault, &mut message);
        format!("line {}: {}: {message}", line(error.inner()), error.path())
    })
}

/// Takes a value, and all the values inside it, out of a message that may quote them.
fn hide(value: &Value, message: &mut String) {
    let text = match value {
        Value::Table(table) => return table.values().for_each(|inner| hide(inner, message)),
        Value::Array(items) => return items.iter().for_each(|inner| hide(inner, message)),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    for quoted in [format!("{text:?}"), format!("\"{text}\""), format!("`{text}`"), format!("'{text}'")] {
        *message = message.replace(&quoted, "(the value)");
    }
}

//! How a definition or a query is refused.

use serde::{Deserializer, de::DeserializeOwned};

/// A definition or query that cannot be used, and the key that is at fault.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Invalid {
    pub field: String,
    pub problem: String,
}

impl Invalid {
    pub fn new(field: impl ToString, problem: impl ToString) -> Self {
        Self { field: field.to_string(), problem: problem.to_string() }
    }

    /// The same fault, as seen from the enclosing object.
    pub fn within(self, outer: impl std::fmt::Display) -> Self {
        Self { field: format!("{outer}.{}", self.field), ..self }
    }
}

/// Deserializes a value, naming the key at fault if it does not fit.
pub fn from_json<T: DeserializeOwned>(json: &serde_json::Value) -> Result<T, Invalid> {
    deserialize_json(json)
}

/// The same from any source, such as a text, or a value that is freed as it is read.
pub fn deserialize_json<'a, T: DeserializeOwned>(json: impl Deserializer<'a>) -> Result<T, Invalid> {
    serde_path_to_error::deserialize(json).map_err(|error| match error.path().iter().next() {
        Some(_) => Invalid::new(error.path(), error.inner()),
        None => Invalid::new("top level", error.inner()),
    })
}

/// Refuses `count` things under `key` if there may be no more than `limit`. `unit` follows the number: `" bytes"`.
pub(super) fn at_most(key: impl ToString, count: usize, unit: &str, limit: usize) -> Result<(), Invalid> {
    if count <= limit {
        return Ok(());
    }
    let verb = if unit.is_empty() { "is" } else { "are" };
    Err(Invalid::new(key, format!("{count}{unit} {verb} over the limit of {limit}")))
}

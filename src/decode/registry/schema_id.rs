//! How a record names its schema.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a schema's number, or its GUID in quotes")]
pub enum SchemaId {
    Number(u32),
    Guid(uuid::Uuid),
}

impl SchemaId {
    /// The id that a value or header starts with, and what follows it.
    pub(super) fn split(frame: &[u8]) -> Option<(Self, &[u8])> {
        match frame.split_first()? {
            (0, rest) => rest.split_first_chunk().map(|(id, rest)| (Self::Number(u32::from_be_bytes(*id)), rest)),
            (1, rest) => rest.split_first_chunk().map(|(id, rest)| (Self::Guid(uuid::Uuid::from_bytes(*id)), rest)),
            _ => None,
        }
    }
}

/// As the registry's path to it.
impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(id) => write!(f, "ids/{id}"),
            Self::Guid(guid) => write!(f, "guids/{guid}"),
        }
    }
}

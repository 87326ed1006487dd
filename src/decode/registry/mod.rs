//! Values framed for a Confluent Schema Registry, made into JSON.

mod avro;
mod client;
mod protobuf;
mod schemas;

use std::{fmt, path::PathBuf, sync::Arc};

pub use client::Client;
use hashbrown::HashMap;
use schemas::Schema;
use serde::{Deserialize, Serialize};

use super::{Shape, text};
use crate::model::Rejection;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(as = RegistrySettings)]
pub struct Settings {
    /// Such as `https://registry.example.com:8081`.
    pub url: Option<String>,
    /// For basic authentication; on Confluent Cloud, the API key.
    pub username: Option<String>,
    /// Its password or, with no username, a bearer token. `FUNNELD_REGISTRY_PASSWORD` overrides it.
    pub password: Option<String>,
    /// PEM certificates to trust in place of the system's.
    #[schema(value_type = Option<String>)]
    pub ca_file: Option<PathBuf>,
}

/// A record's schema cannot be had for now. The record is not at fault.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(String);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum SchemaId {
    Number(u32),
    Guid(uuid::Uuid),
}

impl SchemaId {
    /// The id that a value or header starts with, and what follows it.
    fn split(frame: &[u8]) -> Option<(Self, &[u8])> {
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

pub(super) struct Registry {
    settings: Settings,
    /// Spares the lock on the process's cache.
    known: HashMap<SchemaId, Arc<Schema>>,
    /// The fields in which Protobuf's zero means "not set".
    never_zero: Vec<String>,
}

impl Registry {
    pub fn new(settings: &Settings, shape: &Shape) -> anyhow::Result<Self> {
        settings.url.as_deref().map(client::parse_url).transpose()?;
        let never_zero =
            [&shape.tenant, &shape.user, &shape.anonymous, &shape.id, &shape.timestamp, &shape.received_at];
        let never_zero = never_zero.into_iter().flatten().cloned().collect();
        Ok(Self { settings: settings.clone(), known: HashMap::new(), never_zero })
    }

    /// The JSON of a value whose schema's id is in `header` or, failing that, at its own start.
    #[inline(never)]
    pub fn convert<'a>(
        &mut self,
        value: &'a [u8],
        header: Option<&[u8]>,
        out: &'a mut String,
    ) -> Result<Result<&'a str, Rejection>, Unavailable> {
        let Some((id, rest)) = SchemaId::split(header.unwrap_or(value)) else { return Ok(Err(Rejection::Malformed)) };
        let payload = if header.is_some() { value } else { &value[value.len() - rest.len()..] };
        // JSON needs no schema to be read.
        if self.settings.url.is_none() {
            return Ok(text(payload));
        }
        if !self.known.contains_key(&id) {
            let Some(schema) = schemas::get(&self.settings, id)? else { return Ok(Err(Rejection::Malformed)) };
            let own = if let Schema::Protobuf(shared) = &*schema { shared.unshared() } else { None };
            self.known.insert(id, own.map_or(schema, |own| Schema::Protobuf(own).into()));
        }
        out.clear();
        let written = match &*self.known[&id] {
            Schema::Json => return Ok(text(payload)),
            Schema::Avro(schema) => schema.write_json(payload, out),
            Schema::Protobuf(schema) => schema.message(rest).and_then(|(message, after)| {
                protobuf::write_json(message, if header.is_some() { value } else { after }, &self.never_zero, out)
            }),
        };
        Ok(written.map(|()| out.as_str()).ok_or(Rejection::Malformed))
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.known.keys()).finish()
    }
}

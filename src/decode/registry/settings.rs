//! The `[events.registry]` section.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::schema_id::SchemaId;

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
    /// The numbers or GUIDs of schemas whose records are rejected, so that their partitions go on.
    #[schema(value_type = Vec<String>)]
    pub reject_schemas: Vec<SchemaId>,
}

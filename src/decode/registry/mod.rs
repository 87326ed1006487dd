//! Values framed for a Confluent Schema Registry.

use crate::model::Rejection;

#[derive(Debug, Clone, Default, PartialEq, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(as = RegistrySettings)]
pub struct Settings {
    /// Such as `https://registry.example.com:8081`.
    pub url: Option<String>,
}

/// A record's schema cannot be had for now. The record is not at fault.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(String);

#[derive(Debug)]
pub(super) struct Registry;

impl Registry {
    pub fn new(_settings: &Settings) -> anyhow::Result<Self> {
        Ok(Self)
    }

    pub fn convert<'a>(
        &mut self,
        _value: &'a [u8],
        _header: Option<&[u8]>,
        _out: &'a mut String,
    ) -> Result<Result<&'a str, Rejection>, Unavailable> {
        Ok(Err(Rejection::Malformed))
    }
}

//! The `[redis]` section.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The copy of the per-step, per-date counts that dashboards read from Redis.
#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// `redis://[user:password@]host[:port][/db]`, or `rediss://` for TLS. For Sentinel,
    /// `redis+sentinel://[user:password@]host:port,host:port/master[/db]`; for Cluster,
    /// `redis+cluster://[user:password@]host:port,host:port`. If left out, nothing is published.
    pub url: Option<String>,
    /// What every key starts with.
    pub prefix: String,
    /// The sentinels' own user, if they have ACLs.
    pub sentinel_username: Option<String>,
    /// The sentinels' own password, if they ask for one.
    pub sentinel_password: Option<String>,
    /// PEM certificates to trust in place of the system's.
    #[schema(value_type = Option<String>)]
    pub ca_file: Option<PathBuf>,
    /// A PEM certificate, for a server that asks clients for one.
    #[schema(value_type = Option<String>)]
    pub cert_file: Option<PathBuf>,
    /// The PEM key of `cert_file`.
    #[schema(value_type = Option<String>)]
    pub key_file: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            url: None,
            prefix: "funnel".to_owned(),
            sentinel_username: None,
            sentinel_password: None,
            ca_file: None,
            cert_file: None,
            key_file: None,
        }
    }
}

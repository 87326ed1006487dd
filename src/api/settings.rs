//! The `[api]` section of the configuration.

use std::{fmt, net::SocketAddr, path::PathBuf};

use anyhow::ensure;
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::Duration;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(as = ApiSettings)]
pub struct Settings {
    /// Where the API and the dashboard listen. Any address but loopback needs `tokens`.
    #[schema(value_type = String)]
    pub listen: SocketAddr,
    /// Where `/metrics`, `/healthz` and `/readyz` listen. They need no token and show no tenant's data.
    #[schema(value_type = String)]
    pub metrics_listen: SocketAddr,
    /// Who may call the API. With none, anyone on this machine may do anything.
    #[schema(inline)]
    pub tokens: Vec<Token>,
    /// The largest request body.
    #[schema(value_type = String)]
    pub max_body: ByteSize,
    /// How many requests are served at once; more are refused with 429. As many again are kept for tokens that have
    /// under a sixteenth of this in flight, so that one token cannot crowd out the others.
    pub max_requests: u32,
    /// How many connections are open at once, up to a quarter of the limit on open files. A further one takes the
    /// place of the one that has been idle longest.
    pub max_connections: u32,
    /// How long a request may take, and how long its answer may lie unread. A batch job outlives the request that
    /// began it.
    pub timeout: Duration,
    /// How long a connection stays open with no request. Keep it above that of a load balancer in front.
    pub idle_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: ([127, 0, 0, 1], 8080).into(),
            metrics_listen: ([127, 0, 0, 1], 9090).into(),
            tokens: Vec::new(),
            max_body: ByteSize::mib(4),
            max_requests: 128,
            max_connections: 1024,
            timeout: Duration(60_000),
            idle_timeout: Duration(120_000),
        }
    }
}

impl Settings {
    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(self.max_body >= ByteSize::kib(64), "api.max_body must be 64 KiB or more");
        ensure!(self.max_requests > 0, "api.max_requests must be 1 or more");
        ensure!(self.idle_timeout >= Duration(1000), "api.idle_timeout must be 1s or more");
        ensure!(
            u64::from(self.max_connections) > 2 * u64::from(self.max_requests),
            "api.max_connections must be over twice api.max_requests, so that other pods always find one"
        );
        Ok(())
    }
}

/// A bearer token and what it allows.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Token {
    /// `read`, `write` or `admin`.
    #[schema(inline)]
    pub role: TokenRole,
    /// The one tenant of a `read` or `write` token.
    pub tenant: Option<String>,
    /// The secret, of 16 characters or more.
    #[serde(skip_serializing)]
    pub token: Option<String>,
    /// A file that holds the secret, of 16 characters or more. Or give the secret itself as `token`.
    #[schema(value_type = Option<String>)]
    pub token_file: Option<PathBuf>,
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").field("role", &self.role).field("tenant", &self.tenant).finish_non_exhaustive()
    }
}

/// Each role may do all that the one before it may.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Role)]
pub enum TokenRole {
    /// Queries, user lists, journeys and suggestions of one tenant.
    Read,
    /// Also edits that tenant's funnels and erases its users.
    Write,
    /// Every tenant, and the state of the pipeline.
    Admin,
}

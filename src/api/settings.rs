//! The `[api]` section of the configuration.

use std::{fmt, net::SocketAddr, path::PathBuf};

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
    /// How many requests are served at once; more are refused with 429.
    pub max_requests: u32,
    /// How long a request may take. A batch job outlives the request that began it.
    pub timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: ([127, 0, 0, 1], 8080).into(),
            metrics_listen: ([127, 0, 0, 1], 9090).into(),
            tokens: Vec::new(),
            max_body: ByteSize::mib(4),
            max_requests: 128,
            timeout: Duration(60_000),
        }
    }
}

/// A bearer token and what it allows.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Token {
    /// `read`, `write` or `admin`.
    #[schema(inline)]
    pub role: Role,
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
pub enum Role {
    /// Queries, user lists, journeys and suggestions of one tenant.
    Read,
    /// Also edits that tenant's funnels and erases its users.
    Write,
    /// Every tenant, and the state of the pipeline.
    Admin,
}

//! The `[clickhouse]` section.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::decode::{Preset, http};
use crate::model::{DAY, Duration};

/// For those whose events are in ClickHouse already, or who want daily results there.
#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Its HTTP interface, such as `https://clickhouse.example.com:8443`.
    pub url: Option<String>,
    /// ClickHouse's `default` user if left out.
    pub username: Option<String>,
    /// `FUNNELD_CLICKHOUSE_PASSWORD` overrides it.
    pub password: Option<String>,
    /// PEM certificates to trust in place of the system's.
    #[schema(value_type = Option<String>)]
    pub ca_file: Option<PathBuf>,
    /// A table or view, such as `analytics.events`, that the batch path reads in place of the stored events.
    pub events_table: Option<String>,
    /// The vendor whose shape that table has. This and the columns are recognised, as a file's are, if left out.
    pub preset: Option<Preset>,
    /// Its column for the tenant.
    pub tenant_column: Option<String>,
    /// Its column for the user.
    pub user_column: Option<String>,
    /// Its column for the anonymous id.
    pub anonymous_column: Option<String>,
    /// Its column for the event's type.
    pub event_column: Option<String>,
    /// Its column for the event's id.
    pub id_column: Option<String>,
    /// Its column for the event's time.
    pub time_column: Option<String>,
    /// Its column for the time of receipt.
    pub received_column: Option<String>,
    /// The table, such as `funnel_results`, to which each saved funnel's daily counts go every night. It is created if
    /// need be.
    pub results_table: Option<String>,
    /// How far back each night rewrites them.
    pub results_range: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            url: None,
            username: None,
            password: None,
            ca_file: None,
            events_table: None,
            preset: None,
            tenant_column: None,
            user_column: None,
            anonymous_column: None,
            event_column: None,
            id_column: None,
            time_column: None,
            received_column: None,
            results_table: None,
            results_range: Duration(90 * DAY),
        }
    }
}

impl Settings {
    /// Sends no request.
    pub fn check(&self) -> Result<()> {
        let is_used = self.url.is_some() || self.events_table.is_some() || self.results_table.is_some();
        if is_used { self.address().map(drop) } else { Ok(()) }
    }

    pub(super) fn address(&self) -> Result<Url> {
        http::url("clickhouse.url", self.url.as_deref().unwrap_or_default())
    }
}

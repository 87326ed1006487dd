//! The `[store]` section.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{DAY, Duration};

/// Where checkpoints, definitions and stored events are kept. All processes of a group share one store.
#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// A folder, or a `file://`, `s3://`, `gs://` or `az://` URL. If left out, `store` in the state directory.
    pub url: Option<String>,
    /// Options of the cloud client, such as `endpoint`, `region` or `allow_http`. The `AWS_*`, `GOOGLE_*` and
    /// `AZURE_*` environment variables are read too, and are the place for credentials.
    pub options: BTreeMap<String, String>,
    /// How far back `funneld restore` can go. One checkpoint an hour is kept for this long.
    pub keep_checkpoints: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { url: None, options: BTreeMap::new(), keep_checkpoints: Duration(DAY) }
    }
}

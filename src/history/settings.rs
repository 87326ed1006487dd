//! The `[history]` section.

use serde::{Deserialize, Serialize};

use crate::model::{DAY, Duration, HOUR, Millis};

/// The events that are kept for the batch path.
#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Whether every accepted event is stored. `--no-history` turns this off.
    pub enabled: bool,
    /// How far behind the stream's clock an event is kept.
    pub retention: Duration,
    /// How long the small files of checkpoints gather before they are sorted by tenant and date.
    pub compact_after: Duration,
    /// Erased users are removed from a file at most this often, so that the erasures in between share the work.
    pub purge_interval: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            enabled: true,
            retention: Duration(400 * DAY),
            compact_after: Duration(10 * 60_000),
            purge_interval: Duration(6 * HOUR),
        }
    }
}

impl Settings {
    /// The time of the oldest event that is kept.
    pub(super) fn horizon(&self, clock: Option<Millis>) -> Millis {
        clock.map_or(Millis::MIN, |clock| clock.saturating_sub(self.retention.0))
    }
}

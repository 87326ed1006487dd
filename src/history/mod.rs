//! Stored events: every accepted event, as Parquet in the store. `state-schema/stored-events.md` describes the files.
//!
//! A partition's [`Writer`] fills files that its checkpoints list, and compacts them in the background. [`Import`]
//! adds past exports beside them. A [`Snapshot`] is all of those at one moment, less what [`Erasures`] cover.

mod about;
mod columns;
mod compaction;
mod erasures;
mod file_writer;
mod imports;
mod linked;
mod metrics;
mod parquet_file;
mod promotion;
mod shelf;
mod snapshot;
mod upkeep;
mod writer;

pub use about::{About, StoredFile};
pub use columns::{Columns, StoredEvent, name as column, user_hash};
pub use erasures::{Erasure, ErasureLog, Erasures};
pub use imports::{Import, ImportWriter, Imported, ImportedTenant, Imports};
pub use linked::{ClaimVisitor, LinkedIds};
pub use parquet_file::{Blob, Coded, ParquetFile};
pub use promotion::promoted_columns;
use serde::{Deserialize, Serialize};
pub use shelf::Shelf;
pub use snapshot::Snapshot;
pub use writer::Writer;

use crate::model::{DAY, Duration, Millis};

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
}

impl Default for Settings {
    fn default() -> Self {
        Self { enabled: true, retention: Duration(400 * DAY), compact_after: Duration(10 * 60_000) }
    }
}

impl Settings {
    /// The time of the oldest event that is kept.
    fn horizon(&self, clock: Option<Millis>) -> Millis {
        clock.map_or(Millis::MIN, |clock| clock.saturating_sub(self.retention.0))
    }
}

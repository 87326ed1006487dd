//! Stored events: every accepted event, as Parquet in the store. `state-schema/stored-events.md` describes the files.
//!
//! A partition's [`Writer`] fills files that its checkpoints list, and compacts them in the background. [`Import`]
//! adds past exports beside them. A [`Snapshot`] is all of those at one moment, less what [`Erasures`] cover.
//! [`History`] hands these out.

mod checksums;
mod columns;
mod compaction;
mod compaction_plan;
mod compaction_thread;
mod erasure_log;
mod erasures;
mod file_reader;
mod file_stats;
mod file_writer;
mod format_1_clock;
mod handle;
mod imports;
mod linked;
mod metrics;
mod own_files;
mod parquet_file;
mod promotion;
mod row_groups;
mod settings;
mod snapshot;
mod writer;

pub use columns::{Columns, RecordPosition, StoredEvent, name as column, user_hash};
pub use erasure_log::ErasureLog;
pub use erasures::{Erasure, ErasureBound, Erasures, InputEnd};
pub use file_reader::EventFileReader;
pub use file_stats::{FileStats, StoredFile};
pub use format_1_clock::format_1_clock;
pub use handle::History;
pub use imports::{Import, ImportWriter, Imported, ImportedTenant, Imports};
pub use linked::{ClaimVisitor, LinkedIds};
pub use own_files::read_own_file;
pub use parquet_file::{Blob, Coded, ParquetFile};
pub use promotion::promoted_columns;
pub use row_groups::RowGroupStats;
pub use settings::Settings;
pub use snapshot::{PartitionEnd, Snapshot};
pub use writer::Writer;

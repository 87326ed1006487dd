//! Rollups. A cell is one entry day of one activation of a funnel, in one partition.
//!
//! Most counters of a cell are never touched, so changes are appended to its journal, and added up into counters when
//! there are enough of them or when someone asks. Only the per-step totals that Redis shows are kept current.

mod counters;
mod journal;
mod writer;

pub use counters::CellCounters;
pub use journal::{AttemptChange, DayRollup, compact_cell};
pub use writer::{RollupWriter, StepTotals, read_totals};

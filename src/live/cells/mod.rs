//! Rollups. A cell is one entry day of one activation of a funnel, in one partition.
//!
//! Most counters of a cell are never touched, so changes are appended to its journal, and folded into counters when
//! there are enough of them or when someone asks. Only the per-step counts that Redis shows are kept current.

mod activation;
mod journal;
mod ledger;
mod sheet;

pub use activation::{Cell, StepTotals, StoredActivation};
pub use journal::{DayRollup, condense};
pub use ledger::Ledger;
pub use sheet::Sheet;

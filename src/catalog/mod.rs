//! What every pod agrees on besides counts: the funnels that are defined, and the names that events really have.

mod definitions;
mod edits;
mod funnel_files;
mod metrics;
mod observer;
mod seen;
mod snapshot;

pub use definitions::{Definitions, MAX_FUNNELS_PER_TENANT, Origin, Saved};
pub use edits::{Catalog, EditError, Expect};
pub use funnel_files::read_funnels;
pub use observer::Observer;
pub use seen::{Seen, Suggestions};

/// How often the store and the funnel files are looked at.
const POLL: std::time::Duration = std::time::Duration::from_secs(1);

//! What every pod agrees on besides counts: the funnels that are defined, and the names that events really have.

mod definitions;
mod edits;
mod field_catalog;
mod funnel_files;
mod metrics;
mod observer;
mod poller;
mod quota;
mod saved;
mod snapshots;
mod stored;
mod tenant_fields;

pub use definitions::Definitions;
pub use edits::{Catalog, EditError, Expect};
pub use field_catalog::{FieldCatalog, forget_users};
pub use funnel_files::read_funnels;
pub use observer::Observer;
pub use saved::{Origin, Saved, SavedText, SetAside};
pub use tenant_fields::Suggestions;

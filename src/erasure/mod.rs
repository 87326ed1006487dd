//! Erasing people: taking a request, settling it, and telling how far it has got.
//!
//! A request goes into the store's list of [`crate::history::Erasures`], which batch answers, partitions and compaction
//! each apply for themselves.

mod eraser;
mod people;
mod status;

pub use eraser::Eraser;
pub use people::ErasureTarget;
pub use status::ErasureStatus;

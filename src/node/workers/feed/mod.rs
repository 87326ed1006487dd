//! Where a worker's records come from.

mod files;
mod interface;
mod kafka;
mod memory;
mod source;

pub(super) use interface::Feed;
pub use source::EventSource;

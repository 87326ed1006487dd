//! The life of a partition in a process: take it, count, checkpoint, and let it go.

mod checkpoint;
mod host;
mod lifecycle;

pub use host::{Host, Wait};
pub use lifecycle::keep_partition;

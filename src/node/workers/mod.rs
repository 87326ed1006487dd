//! The threads that read partitions. A record is fetched, decoded and counted on one thread.

mod feed;
mod pool;
mod processor;
mod worker;

pub use feed::EventSource;
pub use pool::Workers;

//! What partitions tell each other. Every subject has a *home*, the partition that keeps its log, and an event that is
//! read elsewhere is sent there. An id's home also decides whose the id is, and shares its events with that user's home.
//!
//! Every message may be repeated and reordered, so sending at least once is enough.

mod homes;
mod links;
mod message;
mod outbox;

pub use homes::{Homes, Partitioner, PartitionerFit};
pub use links::{IdLinks, RENEW_AFTER};
pub use message::{
    Address, Claimant, ExchangeRecord, Message, RecordHeader, Unreadable, WireClaim, WireEvent, shorten,
};
pub use outbox::MessageOutbox;

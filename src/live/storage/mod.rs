//! One partition's RocksDB. The only folder that names it.
//!
//! Nothing is written key by key. A partition collects writes in memory and enqueues them as a [`FlushBatch`], which
//! another thread sorts into one table file and ingests. So there is no WAL and no memtable, the database always holds
//! a state that the partition once had, and a checkpoint costs the partition no more than the enqueueing.

mod database;
mod expiry;
mod key;
mod options;
mod writes;

pub use database::{FlushBatch, FullCompaction, NewerFormat, Storage};
pub use expiry::{Expiry, ValueCompactors};
pub use key::Key;
pub use options::BlockCache;
pub use writes::Writes;

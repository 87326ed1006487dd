//! One subject's log, and what a change to it does to its attempts. A subject is a user, an anonymous visitor, or a
//! unit such as an account.
//!
//! Whatever the [`LogEdit`], there is one operation: follow the attempts in the old log and in the new one, and tell an
//! [`AttemptSink`] the difference. Short and long logs are two ways to bound that work. A short log is read whole, and
//! folded from a little before the change. A long one keeps an index, and follows only the attempts that the change
//! can reach.

mod bitmaps;
mod cache;
mod copies;
mod folds;
mod long;
mod short;
mod sink;
mod state;
mod updater;

pub use cache::LogCache;
pub use sink::AttemptSink;
pub use state::{CopyOrigin, EventCopy, UserFunnelState, Watcher, compact_log};
pub use updater::{LogEdit, LogUpdater, OpenLog, Write};

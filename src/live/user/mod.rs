//! One user's log, and what a change to it does to the rollups.
//!
//! There is one operation, whatever the change: rollups += fold(new log) − fold(old log). A short log is read
//! whole, and folded from a little before the change. A long one keeps an index, and only the attempts that the change can reach are followed again.

mod cache;
mod days;
mod folds;
mod index;
mod long;
mod places;
mod reaches;
mod state;
mod track;
mod visitor;

pub use cache::{Cached, UserCache};
pub use days::Filing;
pub use long::LongLog;
pub use state::{Change, UserFunnelState, tidy};
pub use visitor::{Arrival, Visitor, Write};

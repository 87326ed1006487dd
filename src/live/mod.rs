//! One partition's state: its users' logs and the rollups derived from them. Synchronous, and blind to the wall clock.

mod arrivals;
mod budget;
mod cells;
mod dictionary;
mod facts;
mod outcomes;
mod partition;
mod question;
mod reading;
mod sample;
mod storage;
mod user;
mod wire;

pub use arrivals::Arrivals;
pub use budget::Budget;
pub use cells::StepTotals;
pub use outcomes::{Outcome, Verdict};
pub use partition::{Partition, Progress};
pub use question::{Caveats, Partial, Question};
pub use sample::UserSample;
pub use storage::{NewerFormat, Storage};

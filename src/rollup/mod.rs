//! From attempts to answers. Pure.
//!
//! Every path fills a [`Tally`] for a [`Selection`], and one builder turns that into the [`Response`].

mod experiment;
mod histogram;
mod response;
mod selection;
mod tally;

pub use experiment::Lift;
pub use histogram::Histogram;
pub use response::{Cohort, Freshness, RangeEcho, Response, Segment, StepRow, Times};
pub use selection::Selection;
pub use tally::{Counts, Durations, Group, StepCounts, Tally};

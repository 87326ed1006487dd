//! From events to attempts. Pure, and the only place that knows what a funnel means.
//!
//! A [`Plan`] tells which predicates an event matches, and what each predicate means to each funnel. That makes the
//! event a [`Mark`] on a funnel's track, and the [`Matcher`] folds one user's track into [`Attempts`].

mod attempts;
mod classifier;
mod mark;
mod matcher;
mod plan;
mod ties;

pub use attempts::{Attempt, Attempts};
pub use classifier::{Classifier, Matched};
pub use mark::Mark;
pub use matcher::{Matcher, Rules};
pub use plan::{Attribute, Plan, Planned, Predicate, Role};

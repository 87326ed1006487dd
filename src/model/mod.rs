//! The nouns: events, funnels, filters, queries and time. Pure.

mod calendar;
mod duration;
mod event;
mod filter;
mod funnel;
pub mod identity;
mod ids;
mod label;
mod number;
mod query;
mod values;
mod vocabulary;

pub use calendar::{Calendar, DAY, Day, DaySpan, HOUR, Millis, rfc3339};
pub use duration::Duration;
pub use event::{Event, Rejection};
pub use filter::{Filter, Op, Test};
pub use funnel::{Definition, Exclusion, Funnel, MAX_STEPS, OneOrMany, OrderMode, Step, Version};
pub use ids::{DEFAULT_TENANT, FunnelKey, UserKey, check_id};
pub use label::{Label, LabelPart};
pub use number::Number;
pub use query::{Audience, Behaviour, CohortBy, CountBy, Query, Source, TimeRange, UserId};
pub use values::{Value, Values};
pub use vocabulary::Vocabulary;

/// A definition or query that cannot be used, and the key that is at fault.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Invalid {
    pub field: String,
    pub problem: String,
}

impl Invalid {
    pub fn new(field: impl ToString, problem: impl ToString) -> Self {
        Self { field: field.to_string(), problem: problem.to_string() }
    }

    /// The same fault, as seen from the enclosing object.
    pub fn within(self, outer: impl std::fmt::Display) -> Self {
        Self { field: format!("{outer}.{}", self.field), ..self }
    }
}

/// Deserializes a value, naming the key at fault if it does not fit.
pub fn from_json<T: serde::de::DeserializeOwned>(json: &serde_json::Value) -> Result<T, Invalid> {
    serde_path_to_error::deserialize(json).map_err(|error| match error.path().iter().next() {
        Some(_) => Invalid::new(error.path(), error.inner()),
        None => Invalid::new("top level", error.inner()),
    })
}

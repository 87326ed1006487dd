//! The nouns: events, funnels, filters, queries and time. Pure.

mod calendar;
mod clock;
pub mod duplicates;
mod duration;
mod event;
mod filter;
mod funnel;
pub mod identity;
mod ids;
mod invalid;
mod label;
mod names;
mod number;
mod pattern;
mod query;
mod segment_by;
mod values;
mod vocabulary;

pub use calendar::{Calendar, DAY, Day, DaySpan, HOUR, Millis, rfc3339};
pub use clock::{PartitionClock, stream_clock};
pub use duration::Duration;
pub use event::{Event, Rejection};
pub use filter::{Filter, Op, Test};
pub use funnel::{Definition, Exclusion, Funnel, MAX_STEPS, OrderMode, Step, Version};
pub use ids::{DEFAULT_TENANT, FunnelKey, UserKey, check_id};
pub use invalid::{Invalid, deserialize_json, from_json};
pub use label::{Label, LabelPart, unit_id};
pub use names::{OneOrMany, check_field};
pub use number::Number;
pub use pattern::Pattern;
pub use query::{Audience, Behaviour, CohortBy, CountBy, Query, Source, TimeRange, UserId};
pub use segment_by::{Buckets, SegmentBy, SegmentPart};
pub use values::{Value, Values};
pub use vocabulary::Vocabulary;

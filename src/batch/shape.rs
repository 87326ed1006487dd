//! What a question makes of one event.

use crate::matching::Plan;
use crate::model::{Filter, Invalid, Test, Values};

/// All that a question reads of an event, but for its user, time, id and held values. Many events share one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct EventShape {
    /// The number of the event's type.
    pub event_type: u32,
    /// As in [`crate::matching::Mark`].
    pub steps: u32,
    pub excludes: u32,
    /// The funnel sees the event, if only as a breaker.
    pub on_track: bool,
    /// For an entry that passes the query's filters, the number of its segment's label.
    pub entry: Option<u32>,
    /// The number of what the event gives to labels that read a later step or a trait.
    pub texts: Option<u32>,
    /// A bit for each of the audience's behaviours that the event is an instance of.
    pub behaviours: u32,
    /// A bit for each of the audience's traits that the event sets, and for each whose value meets its condition.
    pub traits_set: u32,
    pub traits_met: u32,
}

/// Filters, bound to slots.
pub struct Conditions(Vec<(usize, Test)>);

impl Conditions {
    pub fn new(filters: &[Filter], plan: &mut Plan) -> Result<Self, Invalid> {
        Ok(Self(filters.iter().map(|filter| plan.slot(&filter.field)).zip(Filter::compile_all(filters)?).collect()))
    }

    #[inline]
    pub fn hold(&self, values: &Values) -> bool {
        self.0.iter().all(|(slot, test)| test.holds(values.get(*slot)))
    }
}

//! Where the difference between two folds goes.

use super::state::EventCopy;
use crate::live::distinct::DistinctUserDelta;
use crate::matching::Attempt;

/// Takes the changes to one subject's attempts. Funnels are named by their index in the plan.
pub trait AttemptSink {
    /// The attempt of an entry has changed, appeared or gone.
    fn replace(&mut self, funnel: u32, entry: EventCopy<'_>, old: Option<Attempt<'_>>, new: Option<Attempt<'_>>);

    /// The subject has its first attempt at the funnel. This also counts the subject, so no delta follows.
    fn add_first(&mut self, funnel: u32, entry: EventCopy<'_>, attempt: Attempt<'_>);

    /// The subject's place among the distinct users of a segment's label has changed. Segment 0 is the totals.
    fn move_user(&mut self, funnel: u32, segment: usize, label: &[u8], delta: DistinctUserDelta);

    /// The log had no room for an event.
    fn refuse(&mut self, event: EventCopy<'_>);
}

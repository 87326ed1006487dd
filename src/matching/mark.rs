//! The matcher's input.

use crate::model::Millis;

/// An event as one funnel sees it. In every mask, bit `n` stands for step `n`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Mark {
    pub time: Millis,
    /// The steps that the event matches.
    pub steps: u32,
    /// The steps at which an exclusion that it matches ends a standing attempt.
    pub excludes: u32,
    /// The caller's number for the event.
    pub event: u32,
}

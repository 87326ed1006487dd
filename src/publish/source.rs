//! What a partition hands to the publisher.

use std::sync::Arc;

use crate::model::{Day, Funnel, Millis};

/// One partition's per-step, per-date counts.
pub trait CountSource: Send + Sync {
    /// Called several times a second, so it must not wait.
    fn position(&self) -> ReadPosition;

    /// The cells that changed since the last call, or all of them if `whole`. It may block, and is cheap when
    /// nothing changed. None if the partition is gone.
    fn counts(&self, whole: bool) -> Option<CountUpdate>;
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ReadPosition {
    /// The first offset not yet reflected in the counts.
    pub next_offset: i64,
    /// The newest revision of the definitions whose funnels await no backfill.
    pub whole_revision: u64,
    /// Whether the log has been read to its end.
    pub at_end: bool,
}

/// Absolute counts, all as of one offset.
#[derive(Debug, Clone)]
pub struct CountUpdate {
    pub next_offset: i64,
    pub whole_revision: u64,
    /// None before the partition's first event.
    pub watermark: Option<Millis>,
    /// The same `Arc` until the definitions change.
    pub active: Arc<ActiveFunnels>,
    /// In any order. A cell that fell back to zero is a change too.
    pub cells: Vec<DayCounts>,
}

/// The funnels that a partition counts.
#[derive(Debug, Default)]
pub struct ActiveFunnels {
    /// The number of the definitions document that these come from; it rises with each edit.
    pub revision: u64,
    pub funnels: Vec<ActiveFunnel>,
}

/// One version of a funnel, from when it went live in a partition.
#[derive(Debug, Clone)]
pub struct ActiveFunnel {
    pub funnel: Arc<Funnel>,
    /// It differs from the id of the funnel's activation before, whose cells are gone.
    pub id: u64,
    /// Counts are whole for entries after this time; none if for all.
    pub live_since: Option<Millis>,
}

/// The entries of one day.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DayCounts {
    /// An index into the active funnels.
    pub funnel: u32,
    pub day: Day,
    /// One for each step.
    pub steps: Vec<StepCount>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct StepCount {
    pub entries: u64,
    pub users: u64,
}

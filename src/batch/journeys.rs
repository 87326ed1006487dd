//! The commonest paths that users take around a step.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::who::{Outcome, check_step};
use crate::model::{Funnel, Invalid, Query};

const MAX_LENGTH: usize = 10;
const MAX_PATHS: usize = 1000;

/// Asks what users did around a step. Each user counts once, by their selected attempt that got furthest.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Journeys {
    /// Names the funnel and selects its attempts. An inline funnel of one or two steps asks about any events.
    pub query: Query,
    /// From 0.
    pub step: usize,
    pub direction: Direction,
    /// Whose journeys: those who reached the step, or those who dropped at it.
    pub outcome: Outcome,
    /// The most events in a path, up to 10.
    pub length: usize,
    /// The most paths, up to 1,000.
    pub limit: usize,
}

impl Default for Journeys {
    fn default() -> Self {
        Self {
            query: Query::default(),
            step: 0,
            direction: Direction::After,
            outcome: Outcome::Reached,
            length: 3,
            limit: 20,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// The events that led up to the step, within the funnel's window.
    Before,
    /// The events that followed it, within the funnel's window.
    After,
    /// The events from the step to the next, of those who reached both.
    Between,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Paths {
    /// The users whose journeys were followed.
    pub total: u64,
    /// Commonest first.
    pub paths: Vec<Path>,
    pub as_of: Option<String>,
    pub computed_at: String,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Path {
    /// Event types in the order of time, a repeated one once. Empty for those who did nothing.
    pub events: Vec<String>,
    pub users: u64,
    /// Of `total`.
    pub share: f64,
}

impl Journeys {
    pub(super) fn check(&self, funnel: &Funnel) -> Result<(), Invalid> {
        for (field, value, most) in [("length", self.length, MAX_LENGTH), ("limit", self.limit, MAX_PATHS)] {
            if !(1..=most).contains(&value) {
                return Err(Invalid::new(field, format!("must be from 1 to {most}")));
            }
        }
        let between = self.direction == Direction::Between;
        let dropped = self.outcome == Outcome::Dropped;
        if between && dropped {
            return Err(Invalid::new("direction", "those who dropped reached no next step; ask for \"after\""));
        }
        check_step(funnel, self.step, between || dropped)
    }
}

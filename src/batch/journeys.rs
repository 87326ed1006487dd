//! The commonest paths that users take around a step.

use anyhow::Result;
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use utoipa::ToSchema;

use super::Outcome;
use super::engine::{Study, User};
use super::request::check_step;
use super::timeline::Row;
use crate::model::{Funnel, Invalid, Query, rfc3339};

const MAX_LENGTH: usize = 10;
const MAX_PATHS: usize = 1000;

/// Event types by their numbers, from the step outwards.
type Trail = SmallVec<[u32; 6]>;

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
        let (between, dropped) = (self.direction == Direction::Between, self.outcome == Outcome::Dropped);
        if between && dropped {
            return Err(Invalid::new("direction", "those who dropped reached no next step; ask for \"after\""));
        }
        check_step(funnel, self.step, between || dropped)
    }

    pub(super) fn trace(&self, study: &Study<'_>) -> Result<Paths> {
        let parts = study.each_user(HashMap::<Trail, u64>::new, |counts, user| {
            if let Some(trail) = self.trail(study, user) {
                *counts.entry(trail).or_default() += 1;
            }
        })?;
        let mut counts = HashMap::<Trail, u64>::new();
        parts.into_iter().flatten().for_each(|(trail, users)| *counts.entry(trail).or_default() += users);

        let total = counts.values().sum();
        let name = |number: &u32| &study.legend.event_types.values[*number as usize];
        let mut ranked: Vec<_> = counts.into_iter().collect();
        ranked.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.iter().map(name).cmp(b.0.iter().map(name))));
        let paths = ranked.into_iter().take(self.limit).map(|(mut trail, users)| {
            if self.direction == Direction::Before {
                trail.reverse();
            }
            Path { events: trail.iter().map(name).cloned().collect(), users, share: users as f64 / total as f64 }
        });
        let (as_of, computed_at) = (study.selection.as_of.map(rfc3339), rfc3339(study.now));
        Ok(Paths { total, paths: paths.collect(), as_of, computed_at, warnings: Vec::new() })
    }

    /// The events of the step's own instant are neither before nor after it; those of another go by name.
    fn trail(&self, study: &Study<'_>, user: &User<'_>) -> Option<Trail> {
        let best = user.best_attempt().filter(|best| self.outcome.holds(self.step, best.depth()))?;
        let (at, window) = (best.times[self.step], study.funnel.window);
        let times = match self.direction {
            Direction::Before => at - window..at,
            Direction::After => at + 1..at + window + 1,
            Direction::Between => at + 1..*best.times.get(self.step + 1)?,
        };
        let legend = study.legend;
        let event = |row: &Row| (row.time, legend.shapes.values[row.shape()].event_type);
        let mut events: Vec<_> = user.timeline.iter().filter(|row| times.contains(&row.time)).map(event).collect();
        events.sort_unstable_by_key(|&(time, number)| (time, &legend.event_types.values[number as usize]));
        events.dedup_by_key(|(_, number)| *number);
        if self.direction == Direction::Before {
            events.reverse();
        }
        Some(events.into_iter().take(self.length).map(|(_, number)| number).collect())
    }
}

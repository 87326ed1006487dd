//! The users behind a step's number.

use std::io::{self, Write};

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::engine::{Study, User};
use super::request::check_step;
use crate::files::write_rows;
use crate::model::{Funnel, Invalid, Query, rfc3339};

/// Asks who reached, or dropped at, a step.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Who {
    /// Names the funnel and selects its attempts.
    pub query: Query,
    /// From 0.
    pub step: usize,
    #[serde(default)]
    pub outcome: Outcome,
    /// The `next` of the page before.
    pub after: Option<String>,
    /// The most users in a page; all if left out.
    pub limit: Option<usize>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Some selected attempt of the user reached the step.
    #[default]
    Reached,
    /// The user reached the step, and none of their selected attempts passed it.
    Dropped,
}

/// A page of users, in the order of their ids.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct People {
    /// The users of all pages.
    pub total: usize,
    pub users: Vec<Person>,
    /// The `after` that gives the next page, if there is one.
    pub next: Option<String>,
    pub as_of: Option<String>,
    pub computed_at: String,
    pub warnings: Vec<String>,
}

/// A user, by their selected attempt that got furthest.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct Person {
    pub user_id: String,
    #[schema(value_type = String)]
    pub entered_at: Timestamp,
    /// When the attempt reached the step asked about.
    #[schema(value_type = String)]
    pub reached_at: Timestamp,
    pub furthest_step: usize,
    /// The user has not converted, and has an attempt that is still open.
    pub in_progress: bool,
}

impl People {
    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let rows = self.users.iter().map(|user| {
            let (furthest, open) = (user.furthest_step.to_string(), user.in_progress.to_string());
            [user.user_id.clone(), user.entered_at.to_string(), user.reached_at.to_string(), furthest, open]
        });
        write_rows(&["user_id", "entered_at", "reached_at", "furthest_step", "in_progress"], rows, out)
    }
}

impl Outcome {
    /// Whether it is that of a user whose best attempt got to `furthest`.
    pub(super) fn holds(self, step: usize, furthest: usize) -> bool {
        furthest == step || (furthest > step && self == Self::Reached)
    }
}

impl Who {
    pub(super) fn check(&self, funnel: &Funnel) -> Result<(), Invalid> {
        if self.limit == Some(0) {
            return Err(Invalid::new("limit", "must be 1 or more"));
        }
        check_step(funnel, self.step, self.outcome == Outcome::Dropped)
    }

    pub(super) fn list(&self, study: &Study<'_>) -> Result<People> {
        let parts = study.each_user(Vec::new, |users, user| users.extend(self.person(study, user)))?;
        let mut users: Vec<_> = parts.into_iter().flatten().collect();
        users.sort_unstable();
        let (as_of, computed_at) = (study.selection.as_of.map(rfc3339), rfc3339(study.now));
        let all = People { total: users.len(), users, next: None, as_of, computed_at, warnings: Vec::new() };
        Ok(if self.after.is_none() && self.limit.is_none() { all } else { self.page_of(&all) })
    }

    /// The page asked for, out of the whole list.
    pub(super) fn page_of(&self, all: &People) -> People {
        let People { total, users, as_of, computed_at, warnings, .. } = all;
        let rest = &users[users.partition_point(|user| Some(&user.user_id) <= self.after.as_ref())..];
        // A user and a visitor may have the same id, which `after` cannot tell apart, so they share a page.
        let last = rest[..rest.len().min(self.limit.unwrap_or(usize::MAX))].last().map(|user| &user.user_id);
        let users = rest[..rest.partition_point(|user| Some(&user.user_id) <= last)].to_vec();
        let next = users.last().filter(|_| users.len() < rest.len()).map(|last| last.user_id.clone());
        let (as_of, computed_at, warnings) = (as_of.clone(), computed_at.clone(), warnings.clone());
        People { total: *total, users, next, as_of, computed_at, warnings }
    }

    fn person(&self, study: &Study<'_>, user: &User<'_>) -> Option<Person> {
        let best = user.best_attempt().filter(|best| self.outcome.holds(self.step, best.depth()))?;
        let unended = user.attempts().map(|(attempt, _)| attempt).filter(|attempt| attempt.ended_by.is_none());
        let is_open = |entry| {
            let day = study.funnel.calendar.span_at(entry);
            study.selection.is_open(day.hour_end(day.hour_of(entry)))
        };
        let converted = best.times.len() == study.funnel.steps().len();
        Some(Person {
            user_id: user.id.to_owned(),
            entered_at: Timestamp::from_millisecond(best.entered_at()).ok()?,
            reached_at: Timestamp::from_millisecond(best.times[self.step]).ok()?,
            furthest_step: best.depth(),
            in_progress: !converted && unended.map(|attempt| attempt.entered_at()).max().is_some_and(is_open),
        })
    }
}

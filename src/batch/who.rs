//! The users behind a step's number.

use std::io::{self, Write};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::files::write_rows;
use crate::model::{Funnel, Invalid, Query};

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
    /// Under `aggregate_by`, the field's text; for several fields, the JSON list of their texts.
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

impl Person {
    /// About the memory that it takes, with the slack of the list that holds it.
    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>() + 32 + self.user_id.len()
    }
}

impl People {
    /// One page of the whole list; `None` if that page is the whole list.
    pub(super) fn page(&self, after: Option<&str>, limit: Option<usize>) -> Option<Self> {
        let rest = &self.users[self.users.partition_point(|user| Some(user.user_id.as_str()) <= after)..];
        // A user and a visitor may have the same id, which `after` cannot tell apart, so they share a page.
        let last_id = rest[..rest.len().min(limit.unwrap_or(usize::MAX))].last().map(|user| &user.user_id);
        let users = &rest[..rest.partition_point(|user| Some(&user.user_id) <= last_id)];
        (users.len() < self.users.len()).then(|| Self {
            total: self.total,
            users: users.to_vec(),
            next: last_id.filter(|_| users.len() < rest.len()).cloned(),
            as_of: self.as_of.clone(),
            computed_at: self.computed_at.clone(),
            warnings: self.warnings.clone(),
        })
    }

    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let rows = self.users.iter().map(|user| {
            let Person { user_id, entered_at, reached_at, furthest_step, in_progress } = user;
            [user_id as &dyn ToString, entered_at, reached_at, furthest_step, in_progress].map(ToString::to_string)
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
}

/// Checks that the funnel has `step` and, if `needs_next`, one after it.
pub(super) fn check_step(funnel: &Funnel, step: usize, needs_next: bool) -> Result<(), Invalid> {
    match funnel.steps().len() - 1 {
        last if step > last => Err(Invalid::new("step", format!("steps count from 0, and the last is {last}"))),
        last if step == last && needs_next => Err(Invalid::new("step", "is the last, so no step follows it")),
        _ => Ok(()),
    }
}

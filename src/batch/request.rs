//! The questions that the batch path takes, and its answers.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Journeys, Paths, People, Who};
use crate::model::{Funnel, Invalid, Query};
use crate::rollup::Response;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub enum Request {
    Funnel(Query),
    Who(Who),
    Journeys(Journeys),
}

/// The answer of the same kind as the request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum Answer {
    Funnel(Box<Response>),
    Who(People),
    Journeys(Paths),
}

impl Request {
    /// The query that names the funnel and selects its attempts.
    pub fn query(&self) -> &Query {
        match self {
            Self::Funnel(query) | Self::Who(Who { query, .. }) | Self::Journeys(Journeys { query, .. }) => query,
        }
    }

    pub(super) fn query_mut(&mut self) -> &mut Query {
        match self {
            Self::Funnel(query) | Self::Who(Who { query, .. }) | Self::Journeys(Journeys { query, .. }) => query,
        }
    }

    pub fn check(&self, funnel: &Funnel) -> Result<(), Invalid> {
        let query = self.query();
        match self {
            Self::Funnel(_) => return query.check(),
            Self::Who(who) => who.check(funnel)?,
            Self::Journeys(journeys) => journeys.check(funnel)?,
        }
        if query.sample.is_some() {
            return Err(Invalid::new("query.sample", "only a funnel's counts can be sampled"));
        }
        query.check().map_err(|fault| fault.within("query"))
    }
}

impl Answer {
    pub(super) fn as_of_mut(&mut self) -> &mut Option<String> {
        match self {
            Self::Funnel(response) => &mut response.as_of,
            Self::Who(People { as_of, .. }) | Self::Journeys(Paths { as_of, .. }) => as_of,
        }
    }

    /// The rows in it, which its memory follows.
    pub(super) fn rows(&self) -> usize {
        match self {
            Self::Funnel(response) => {
                let in_segments: usize = response.segments.iter().map(|segment| 1 + segment.cohorts.len()).sum();
                response.steps.len() * (1 + response.cohorts.len() + in_segments)
            }
            Self::Who(people) => people.users.len(),
            Self::Journeys(paths) => paths.paths.len(),
        }
    }

    pub fn warnings_mut(&mut self) -> &mut Vec<String> {
        match self {
            Self::Funnel(response) => &mut response.warnings,
            Self::Who(People { warnings, .. }) | Self::Journeys(Paths { warnings, .. }) => warnings,
        }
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

//! The questions that the batch path takes, and its answers.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::journeys::{Journeys, Paths};
use super::who::{People, Person, Who};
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
        if query.segment_parts().iter().any(|part| part.step >= Some(funnel.steps().len())) {
            return Err(Invalid::new(
                "segment_by",
                format!("steps count from 0, and the last is {}", funnel.steps().len() - 1),
            ));
        }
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
    pub(super) fn as_of(&self) -> &Option<String> {
        match self {
            Self::Funnel(response) => &response.as_of,
            Self::Who(People { as_of, .. }) | Self::Journeys(Paths { as_of, .. }) => as_of,
        }
    }

    pub(super) fn as_of_mut(&mut self) -> &mut Option<String> {
        match self {
            Self::Funnel(response) => &mut response.as_of,
            Self::Who(People { as_of, .. }) | Self::Journeys(Paths { as_of, .. }) => as_of,
        }
    }

    /// About the memory that it takes.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Funnel(response) => response.bytes(),
            Self::Who(people) => people.users.iter().map(Person::bytes).sum(),
            Self::Journeys(paths) => paths.paths.iter().flat_map(|path| &path.events).map(|name| 64 + name.len()).sum(),
        }
    }

    /// Of a list of users, one page. Any other answer is whole.
    pub(super) fn page(self: &Arc<Self>, after: Option<&str>, limit: Option<usize>) -> Arc<Self> {
        match &**self {
            Self::Who(all) if let Some(page) = all.page(after, limit) => Arc::new(Self::Who(page)),
            _ => Arc::clone(self),
        }
    }

    pub fn warnings_mut(&mut self) -> &mut Vec<String> {
        match self {
            Self::Funnel(response) => &mut response.warnings,
            Self::Who(People { warnings, .. }) | Self::Journeys(Paths { warnings, .. }) => warnings,
        }
    }
}

//! From a question and a source of events to an answer.

use anyhow::Result;

use super::limits::Limits;
use super::request::{Answer, Request};
use super::resolved_scan::ResolvedScan;
use super::scan::{Scan, ScanSource};
use super::{identity, reports};
use crate::model::{Funnel, Millis};

/// Answers a request from the events of `source`. `now` is the wall clock.
///
/// A request that cannot be answered as it stands fails with a [`crate::model::Invalid`].
pub fn answer(
    funnel: &Funnel,
    request: &Request,
    source: &dyn ScanSource,
    limits: &Limits,
    now: Millis,
) -> Result<Answer> {
    let mut scan = Scan::new(funnel, request, limits, now)?;
    source.read(&scan)?;
    identity::resolve(&mut scan)?;

    let scan = ResolvedScan::new(scan, funnel, request.query())?;
    let mut answer = match request {
        Request::Funnel(_) => Answer::Funnel(Box::new(reports::counts(&scan)?)),
        Request::Who(who) => Answer::Who(reports::people(who, &scan)?),
        Request::Journeys(journeys) => Answer::Journeys(reports::paths(journeys, &scan)?),
    };
    answer.warnings_mut().extend(scan.warnings());
    limits.progress.advance_to(1.0);
    Ok(answer)
}

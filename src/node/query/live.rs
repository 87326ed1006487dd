//! A live answer: survey the partitions for the clock and the watermark, then ask each for its counts and add them up.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};

use super::inexact::{self, KnownEvents};
use crate::live::{Inexactness, RollupAnswer, RollupQuery};
use crate::model::{CohortBy, CountBy, Funnel, Query};
use crate::node::cluster::ClusterStatus;
use crate::node::error::Error;
use crate::node::handle::Node;
use crate::rollup::{Freshness, Response, Selection};

const JUST_CHANGED: &str = "The funnel has just changed, and not every partition counts this version.";

pub enum LiveAnswer {
    Answer(Box<Response>),
    /// Rollups cannot answer, or not exactly, and why.
    Cannot(String),
    Unavailable(String),
}

impl Node {
    /// With `must_be_exact`, an answer that might differ from the batch path's is not given.
    pub(super) async fn answer_live(
        &self,
        funnel: &Funnel,
        query: &Query,
        survey: &ClusterStatus,
        must_be_exact: bool,
    ) -> Result<LiveAnswer, Error> {
        let now = crate::now();
        let selection = Selection::new(funnel, query, survey.as_of(), now)?;
        let watermark = survey.reports().filter_map(|report| report.watermark).max();
        let asked = match RollupQuery::new(funnel, query, selection, watermark) {
            Ok(asked) => asked,
            Err(why) => return Ok(LiveAnswer::Cannot(why)),
        };
        let gathered = match survey.unanswered() {
            Some(why) => Err(why),
            None => self.gather(&asked).await,
        };
        let answer = match gathered {
            Ok(answer) => answer,
            Err(why) => return Ok(LiveAnswer::Unavailable(why)),
        };

        let events = KnownEvents {
            oldest: survey.reports().filter_map(|report| report.oldest).min(),
            imported: self.batch.imported_span(&funnel.key.tenant),
        };
        let mut warnings = inexact::warnings(funnel, &selection, &answer, &events);
        let has_whole_days = asked.has_whole_days(funnel) && !answer.inexact.contains(&Inexactness::CutsADay);
        if query.count_by == CountBy::Users && !has_whole_days {
            warnings.push("Users include some who entered after the range's end, on clocks that run fast.".to_owned());
        }
        if must_be_exact && !warnings.is_empty() {
            return Ok(LiveAnswer::Cannot(warnings.swap_remove(0)));
        }
        let mut response = match Response::new(funnel, query, &selection, &answer.tally, Freshness::Realtime, now) {
            Ok(response) => response,
            Err(too_large) => return Ok(LiveAnswer::Cannot(too_large.problem)),
        };
        if query.count_by == CountBy::Entries && (!has_whole_days || query.cohort_by == Some(CohortBy::EntryHour)) {
            response.keep_entries_only(!has_whole_days);
        }
        response.warnings.extend(survey.catching_up().into_iter().chain(survey.gap(selection.start)).chain(warnings));
        Ok(LiveAnswer::Answer(Box::new(response)))
    }

    /// Waits up to five seconds for every partition to take up a funnel that was saved a moment ago.
    async fn gather(&self, query: &RollupQuery) -> Result<RollupAnswer, String> {
        let ask = || async {
            let answers: Option<Vec<_>> = self.cluster.rollups(query).await?.into_iter().collect();
            let merged = answers.into_iter().flatten().reduce(|mut all, answer| {
                all.merge(answer);
                all
            });
            merged.ok_or_else(|| JUST_CHANGED.to_owned())
        };
        let is_current = || self.catalog().current().get(&query.funnel).is_some_and(|it| it.version == query.version);
        let retries = ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(100);
        ask.retry(retries).when(|why| why == JUST_CHANGED && is_current()).await
    }
}

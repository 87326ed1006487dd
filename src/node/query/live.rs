//! A live answer: survey the partitions for the clock and the watermark, then ask each for its counts and add them up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::doubts::{self, Reach};
use crate::live::{Partial, Question};
use crate::model::{CohortBy, CountBy, Funnel, Query};
use crate::node::context::Context;
use crate::node::peers::{Ask, Said};
use crate::node::status::Survey;
use crate::node::{Error, status};
use crate::rollup::{Freshness, Response, Selection};

/// How long a query waits for every partition to take up a funnel that was saved a moment ago.
const ACTIVATION_PATIENCE: Duration = Duration::from_secs(5);

pub enum Live {
    Answer(Box<Response>),
    /// Rollups cannot answer, or not exactly, and why.
    Cannot(String),
    Unavailable(String),
}

impl Context {
    /// With `must_be_exact`, an answer that might differ from the batch path's is not given.
    pub(super) async fn answer_live(
        self: &Arc<Self>,
        funnel: &Funnel,
        query: &Query,
        survey: &Survey,
        must_be_exact: bool,
    ) -> Result<Live, Error> {
        let now = crate::now();
        let selection = Selection::new(funnel, query, survey.as_of(), now)?;
        let watermark = survey.standings().filter_map(|standing| standing.watermark).max();
        let question = match Question::new(funnel, query, selection, watermark) {
            Ok(question) => question,
            Err(why) => return Ok(Live::Cannot(why)),
        };
        let partial = match survey.unanswered() {
            Some(why) => Err(why),
            None => self.gather(&question).await,
        };
        let Partial { tally, caveats } = match partial {
            Ok(partial) => partial,
            Err(why) => return Ok(Live::Unavailable(why)),
        };

        let reach = Reach {
            oldest: survey.standings().filter_map(|standing| standing.oldest).min(),
            imported: self.batch.imported_span(&funnel.key.tenant),
        };
        let mut doubts = doubts::of(funnel, &selection, &caveats, &reach);
        let has_whole_days = question.has_whole_days(funnel) && !caveats.cuts_a_day;
        if query.count_by == CountBy::Users && !has_whole_days {
            doubts.push("Users include some who entered after the range's end, on clocks that run fast.".to_owned());
        }
        if must_be_exact && !doubts.is_empty() {
            return Ok(Live::Cannot(doubts.swap_remove(0)));
        }
        let mut response = match Response::new(funnel, query, &selection, &tally, Freshness::Realtime, now) {
            Ok(response) => response,
            Err(too_large) => return Ok(Live::Cannot(too_large.problem)),
        };
        if query.count_by == CountBy::Entries && (!has_whole_days || query.cohort_by == Some(CohortBy::EntryHour)) {
            response.keep_entries_only(!has_whole_days);
        }
        response.warnings = survey.warnings().into_iter().chain(survey.gap(selection.start)).chain(doubts).collect();
        Ok(Live::Answer(Box::new(response)))
    }

    /// A missing partition is never read as zero.
    async fn gather(self: &Arc<Self>, question: &Question) -> Result<Partial, String> {
        let (ask, began) = (Ask::Counts(Box::new(question.clone())), Instant::now());
        loop {
            let replies = self.ask_all(&ask).await;
            status::unanswered(&replies).map_or(Ok(()), Err)?;
            let counts = |(_, said)| if let Said::Counts(partial) = said { partial } else { None };
            let partials: Option<Vec<_>> = replies.into_iter().flatten().map(counts).collect();
            let merged = partials.into_iter().flatten().reduce(|mut all, partial| {
                all.merge(partial);
                all
            });
            let is_current =
                self.catalog.current().get(&question.funnel).is_some_and(|f| f.version == question.version);
            match merged {
                Some(partial) => return Ok(partial),
                None if is_current && began.elapsed() < ACTIVATION_PATIENCE => {
                    tokio::time::sleep(Duration::from_millis(50)).await
                }
                None => {
                    return Err("The funnel has just changed, and not every partition counts this version.".to_owned());
                }
            }
        }
    }
}

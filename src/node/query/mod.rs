//! Which path answers a query: the live one wherever it is exact, else the batch path.

mod doubts;
mod live;

use std::sync::Arc;
use std::time::Instant;

use self::live::Live;
use super::{Error, Node, metrics};
use crate::batch::{Answer, Known, Reply, Request};
use crate::model::{Funnel, FunnelKey, Invalid, Query, Source, check_id};
use crate::rollup::Selection;

impl Node {
    pub async fn ask(&self, request: Request) -> Result<Reply, Error> {
        let (began, query) = (Instant::now(), request.query());
        let funnel = self.funnel(query).await?;
        request.check(&funnel)?;
        let vocabulary = self.0.seen.vocabulary(query.tenant());
        let has_batch = query.source != Source::Realtime && self.0.batch.has_events();
        let survey = self.0.survey().await;

        let live = match (&request, query.needs_batch()) {
            (Request::Who(_) | Request::Journeys(_), _) => Live::Cannot("rollups do not keep users apart".to_owned()),
            _ if query.source == Source::Batch => Live::Cannot("it has `source: \"batch\"`".to_owned()),
            _ if query.funnel.is_some() => Live::Cannot("its funnel is not a saved one".to_owned()),
            (_, Some(why)) => Live::Cannot(why.to_owned()),
            _ => self.0.answer_live(&funnel, query, &survey, has_batch).await?,
        };
        let (path, reply) = match live {
            Live::Answer(mut response) => {
                response.warnings.extend(vocabulary.warnings(&funnel, query));
                ("realtime", Reply::Done(Answer::Funnel(response).into()))
            }
            _ if has_batch => {
                let start = Selection::new(&funnel, query, None, crate::now())?.start;
                let unstored = survey.unstored(start).filter(|_| self.0.stores_events);
                let known = Known { vocabulary, warnings: survey.gap(start).into_iter().chain(unstored).collect() };
                ("batch", self.0.batch.ask(funnel, request, known).await?)
            }
            Live::Unavailable(why) => return Err(Error::Unavailable(why)),
            Live::Cannot(why) => {
                let remedy = match query.source {
                    Source::Realtime => "With `source: \"auto\"`, the batch path answers it from stored events",
                    _ => "The batch path would, but no events are stored: run without --no-history",
                };
                return Err(Error::NeedsBatch(format!("The live path cannot answer this: {why}. {remedy}.")));
            }
        };
        metrics::QUERIES.with_label_values(&[path]).observe(began.elapsed().as_secs_f64());
        Ok(reply)
    }

    async fn funnel(&self, query: &Query) -> Result<Arc<Funnel>, Error> {
        if let Some(funnel) = query.inline_funnel()? {
            return Ok(Arc::new(funnel));
        }
        let id = query
            .funnel_id
            .clone()
            .ok_or_else(|| Invalid::new("funnel_id", "give this, or a definition as `funnel`"))?;
        check_id("funnel_id", &id)?;
        let key = FunnelKey { tenant: query.tenant().to_owned(), funnel: id };
        let find = || self.0.catalog.current().get(&key).cloned();
        if find().is_none() {
            // Another process may have saved it a moment ago.
            let _ = self.0.catalog.refresh().await;
        }
        find().ok_or_else(|| Error::NoSuchFunnel(key.clone()))
    }
}

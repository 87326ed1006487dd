//! Which path answers a query: the live one wherever it is exact, else the batch path.

mod inexact;
mod live;

use std::sync::Arc;
use std::time::Instant;

use self::live::LiveAnswer;
use super::error::Error;
use super::handle::Node;
use super::metrics;
use crate::batch::{Answer, Known, Reply, Request};
use crate::model::{Funnel, FunnelKey, Invalid, Query, Source, check_id};
use crate::rollup::Selection;

impl Node {
    pub async fn ask(&self, request: Request) -> Result<Reply, Error> {
        let began = Instant::now();
        let query = request.query();
        let funnel = self.funnel(query).await?;
        request.check(&funnel)?;
        let vocabulary = self.field_catalog().vocabulary(query.tenant());
        let has_batch = query.source != Source::Realtime && self.batch.has_events();
        let survey = self.cluster.survey().await;

        let live = match (&request, query.needs_batch()) {
            (Request::Who(_) | Request::Journeys(_), _) => {
                LiveAnswer::Cannot("rollups do not keep users apart".to_owned())
            }
            _ if query.source == Source::Batch => LiveAnswer::Cannot("it has `source: \"batch\"`".to_owned()),
            _ if query.funnel.is_some() => LiveAnswer::Cannot("its funnel is not a saved one".to_owned()),
            (_, Some(why)) => LiveAnswer::Cannot(why.to_owned()),
            _ => self.answer_live(&funnel, query, &survey, has_batch).await?,
        };
        let (path, reply) = match live {
            LiveAnswer::Answer(mut response) => {
                response.warnings.extend(vocabulary.warnings(&funnel, query));
                ("realtime", Reply::Done(Answer::Funnel(response).into()))
            }
            _ if has_batch => {
                let start = Selection::new(&funnel, query, None, crate::now())?.start;
                let unstored = survey.unstored(start).filter(|_| self.pipeline.partitions.stores_events);
                let known = Known { vocabulary, warnings: survey.gap(start).into_iter().chain(unstored).collect() };
                ("batch", self.batch.ask(funnel, request, known).await?)
            }
            LiveAnswer::Unavailable(why) => return Err(Error::Unavailable(why)),
            LiveAnswer::Cannot(why) => {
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
        let find = || self.catalog().current().get(&key).cloned();
        if find().is_none() {
            // Another process may have saved it a moment ago.
            let _ = self.catalog().refresh().await;
        }
        find().ok_or_else(|| Error::NoSuchFunnel(key.clone()))
    }
}

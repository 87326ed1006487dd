//! Giving new funnels their past.
//!
//! A new funnel has terms of its own, so no log holds anything of it. The partition's stored events are classified under
//! those terms alone, and routed like any others. Each is a copy of an event that a log may have, and adds its terms to
//! that. So it does no harm to give an event twice, and a pass that a crash has cut short is simply made again.

use std::sync::Arc;

use anyhow::{Context, Result};
use hashbrown::HashSet;
use itertools::Itertools;

use super::records::{RecordPlace, input_seed};
use super::scratch::WorkerScratch;
use super::state::Partition;
use crate::decode::FieldReader;
use crate::history::StoredEvent;
use crate::live::active::{Activation, Past};
use crate::matching::Planned;
use crate::model::{Funnel, Millis};

/// One pass over the stored events, for all the funnels that lacked their past when it was planned.
#[derive(Debug)]
pub struct BackfillPass {
    pub funnels: Vec<Arc<Funnel>>,
    /// No older event can count.
    pub horizon: Millis,
    /// The ids of their activations, in order.
    activations: Vec<u32>,
    /// The hashes of their predicates.
    predicates: HashSet<u64>,
}

impl Partition {
    /// The funnels that lack their past.
    pub fn awaiting_backfill(&self) -> impl Iterator<Item = &Planned> {
        self.active.awaiting_backfill().iter().map(|&funnel| self.active.planned(funnel))
    }

    /// `None` if no funnel needs one. The pass must be given every event that the partition has read by now.
    pub fn plan_backfill(&self) -> Option<BackfillPass> {
        self.awaiting_backfill().next()?;
        let roles = self.awaiting_backfill().flat_map(|planned| &planned.roles);
        let ids = self.active.awaiting_backfill().iter().map(|&funnel| self.active.activation(funnel).id);
        Some(BackfillPass {
            funnels: self.awaiting_backfill().map(|planned| Arc::clone(&planned.funnel)).collect(),
            predicates: roles.map(|&(predicate, _)| self.active.plan.predicates[predicate as usize].hash).collect(),
            horizon: self.active.horizon(),
            activations: ids.sorted().collect(),
        })
    }

    /// The newest revision of the definitions whose funnels await no backfill.
    pub fn whole_revision(&self) -> u64 {
        let first_lacking = self.awaiting_backfill().map(|planned| planned.activated_at).min();
        first_lacking.map_or(self.active.plan.revision, |revision| revision.saturating_sub(1))
    }

    /// `stamp` is that of the event's file.
    #[inline]
    pub(super) fn take_stored_event(
        &mut self,
        pass: &BackfillPass,
        stored: &StoredEvent<'_>,
        stamp: u64,
        scratch: &mut WorkerScratch,
    ) -> Result<()> {
        let position = stored.position;
        if stored.time < self.active.horizon()
            || self.erasures.number() > 0
                && self.erasures.covers(stored.sender().key(stored.tenant), stamp, position, stored.time)
        {
            return Ok(());
        }
        let WorkerScratch { body_reader, work, .. } = scratch;
        let plan = &*self.active.plan;
        let values = body_reader.get_or_insert_with(|| FieldReader::new(&plan.fields)).read(stored.body.as_bytes());
        let event = stored.to_event(values.context("a stored event's body is not a JSON object")?);

        plan.classifier.classify(event.tenant, event.event_type, event.values, &mut work.matched);
        let is_wanted = |&predicate: &u32| pass.predicates.contains(&plan.predicates[predicate as usize].hash);
        work.matched.predicates.retain(is_wanted);
        if work.matched.predicates.is_empty() {
            return Ok(());
        }
        work.matched.attributes.clear();
        work.matched.attributes.extend(plan.attributes_of(&work.matched.predicates));
        // Rows of format 1 name no topic, and there was only one.
        let topic = if position.topic.is_empty() { &self.config.topics[0] } else { position.topic };
        let seed = input_seed(topic, position.partition as u32);
        self.route_matched(&event, RecordPlace { seed, offset: position.offset, ordinal: stored.ordinal as u64 }, work)
    }

    /// All of the pass's events have reached their homes.
    pub(super) fn finish_backfill(&mut self, pass: &BackfillPass) {
        // The stored events may be kept for less time than the live ones.
        let dropped_until = self.progress.clock().map(|clock| clock.saturating_sub(self.config.history_retention));
        let after = dropped_until.filter(|&until| until >= self.active.watermark()).unwrap_or(Millis::MIN);
        let finish = |activation: Activation| {
            if activation.past != Past::AwaitsBackfill || pass.activations.binary_search(&activation.id).is_err() {
                return activation;
            }
            Activation { past: Past::WholeAfter(after.clamp(activation.since, activation.live_from)), ..activation }
        };
        let activations: Vec<_> = self.active.activations().map(finish).collect();
        self.bind(Arc::clone(&self.active.plan), &activations);
        self.save_activations();
    }
}

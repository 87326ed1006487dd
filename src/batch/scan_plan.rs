//! What a question needs to know of an event.

use std::{ops::Range, sync::Arc};

use xxhash_rust::xxh3::xxh3_64;

use super::audience::AudienceFilter;
use super::labelling::Labelling;
use super::request::Request;
use super::shape::{Conditions, EventShape};
use super::timeline::RowLayout;
use crate::matching::{Matched, Plan, Planned};
use crate::model::{DAY, Funnel, Invalid, Millis, Values, unit_id};
use crate::rollup::Selection;

/// A question, compiled.
pub struct ScanPlan {
    pub funnel_plan: Plan,
    pub audience: AudienceFilter,
    /// The event types that matter; `None` if all do.
    pub event_types: Option<Vec<String>>,
    /// The times that matter.
    pub times: Range<Millis>,
    pub sample: Option<f64>,
    entry_filters: Conditions,
    pub labelling: Labelling,
    /// Those of the funnel's `aggregate_by`.
    unit_slots: Vec<usize>,
    /// Journeys go through events that no step names.
    keeps_all: bool,
}

/// Space that [`ScanPlan::describe`] reuses.
#[derive(Default)]
pub struct DescribeScratch {
    matched: Matched,
    packed: Vec<u8>,
}

impl ScanPlan {
    /// Knowing `as_of` may narrow the times.
    pub fn new(funnel: &Funnel, request: &Request, as_of: Option<Millis>, now: Millis) -> Result<Self, Invalid> {
        request.check(funnel)?;
        let query = request.query();
        // The funnel's own segments serve the live path alone.
        let mut plan = Plan::new([Arc::new(Funnel { segments: Vec::new(), ..funnel.clone() })]);
        let entry_filters = Conditions::new(&query.filters, &mut plan)?;
        let labelling = Labelling::new(query.segment_parts(), &mut plan);
        let unit_slots = funnel.aggregate_by.iter().map(|field| plan.slot(field)).collect();
        let audience = match &query.audience {
            Some(audience) => {
                AudienceFilter::new(audience, funnel, &mut plan, now).map_err(|it| it.within("audience"))?
            }
            None => AudienceFilter::default(),
        };

        let keeps_all = matches!(request, Request::Journeys(_));
        let any_type = keeps_all || labelling.reads_traits() || funnel.reads_every_type();
        let event_types = audience.event_types().filter(|_| !any_type).map(|mut types| {
            types.extend(funnel.event_types().cloned());
            types.sort();
            types.dedup();
            types
        });

        let entries = Selection::new(funnel, query, as_of, now)?;
        let margin = if keeps_all { funnel.window } else { 0 };
        let attempts = entries.start.saturating_sub(margin)..entries.end.saturating_add(funnel.window + margin);
        let times = audience.times().fold(attempts, |all, more| all.start.min(more.start)..all.end.max(more.end));
        // The copy of an event that counts may be up to a day older.
        let mut times = times.start.saturating_sub(DAY)..times.end;
        if query.first_entry_only || labelling.reads_traits() {
            times.start = Millis::MIN;
        }
        if labelling.reads_traits() {
            times.end = Millis::MAX;
        }
        times.end = times.end.min(query.cut_off(&funnel.calendar)?.saturating_add(1));
        Ok(Self {
            funnel_plan: plan,
            unit_slots,
            audience,
            event_types,
            times,
            sample: query.sample,
            entry_filters,
            labelling,
            keeps_all,
        })
    }

    pub fn planned(&self) -> &Planned {
        &self.funnel_plan.funnels[0]
    }

    pub fn layout(&self) -> RowLayout {
        RowLayout { with_held: self.planned().held.is_some() }
    }

    /// Whether the funnel counts accounts, sessions or the like in place of users.
    #[inline]
    pub fn counts_units(&self) -> bool {
        !self.unit_slots.is_empty()
    }

    /// Sets `id` to that of the account, session or the like that an event is of. Returns whether it is of any.
    pub fn read_unit(&self, values: &Values, id: &mut String) -> bool {
        unit_id(self.unit_slots.iter().map(|&slot| values.get(slot)), id)
    }

    pub fn may_want(&self, event_type: &str) -> bool {
        self.event_types.as_ref().is_none_or(|types| types.iter().any(|name| name == event_type))
    }

    /// The event's shape (but for its type's number) and the hash of its held values, if the question needs it.
    #[inline]
    pub fn describe(
        &self,
        event_type: &str,
        values: &Values,
        scratch: &mut DescribeScratch,
        mut label_number: impl FnMut(&[u8]) -> Result<u32, Invalid>,
    ) -> Result<Option<(EventShape, u64)>, Invalid> {
        let DescribeScratch { matched, packed } = scratch;
        let planned = self.planned();
        let mut shape = EventShape::default();
        let mut held = 0;
        self.funnel_plan.classifier.classify(&planned.funnel.key.tenant, event_type, values, matched);
        if let Some(mark) = planned.mark(&matched.predicates, 0, 0) {
            shape = EventShape { on_track: true, steps: mark.steps, excludes: mark.excludes, ..shape };
            if let Some(attribute) = planned.held {
                packed.clear();
                self.funnel_plan.attributes[attribute as usize].pack(values, packed);
                held = xxh3_64(packed);
            }
            if mark.steps & 1 != 0 && self.entry_filters.hold(values) {
                packed.clear();
                self.labelling.pack_entry(values, packed);
                shape.entry = Some(label_number(packed)?);
            }
        }
        if !self.labelling.reads_entry_only() {
            packed.clear();
            if self.labelling.pack_texts(event_type, shape.steps, values, packed) {
                shape.texts = Some(label_number(packed)?);
            }
        }
        self.audience.describe(event_type, values, &mut shape);
        Ok((self.keeps_all || shape != EventShape::default()).then_some((shape, held)))
    }
}

//! What a question needs to know of an event.

use std::{ops::Range, sync::Arc};

use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::{Request, audience::Gate, timeline::Layout};
use crate::matching::{Matched, Plan, Planned};
use crate::model::{DAY, Filter, Funnel, Invalid, Label, LabelPart, Millis, OrderMode, Test, Values};
use crate::rollup::Selection;

/// Bounds the memory of a scan and the size of its answer.
const MAX_NAMES: usize = 100_000;

/// All that a question reads of an event, but for its user, time, id and held values. Many events share one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    /// The number of the event's type.
    pub event_type: u32,
    /// As in [`crate::matching::Mark`].
    pub steps: u32,
    pub excludes: u32,
    /// The funnel sees the event, if only as a breaker.
    pub on_track: bool,
    /// For an entry that passes the query's filters, the number of its segment's label.
    pub entry: Option<u32>,
    /// A bit for each of the audience's behaviours that the event is an instance of.
    pub deeds: u32,
    /// A bit for each of the audience's traits that the event sets, and for each whose value meets its condition.
    pub traits_set: u32,
    pub traits_met: u32,
}

/// Filters, bound to slots.
pub struct Conditions(Vec<(usize, Test)>);

impl Conditions {
    pub fn new(filters: &[Filter], plan: &mut Plan) -> Result<Self, Invalid> {
        Ok(Self(filters.iter().map(|filter| plan.slot(&filter.field)).zip(Filter::compile_all(filters)?).collect()))
    }

    #[inline]
    pub fn hold(&self, values: &Values) -> bool {
        self.0.iter().all(|(slot, test)| test.holds(values.get(*slot)))
    }
}

/// A question, compiled.
pub struct Sieve {
    pub plan: Plan,
    pub gate: Gate,
    /// The event types that matter; `None` if all do.
    pub event_types: Option<Vec<String>>,
    /// The times that matter.
    pub times: Range<Millis>,
    pub sample: Option<f64>,
    entry_filters: Conditions,
    segment_slots: Vec<usize>,
    /// Journeys go through events that no step names.
    keeps_all: bool,
}

/// Space that [`Sieve::describe`] reuses.
#[derive(Default)]
pub struct Scratch {
    matched: Matched,
    packed: Vec<u8>,
}

impl Sieve {
    /// Knowing `as_of` may narrow the times.
    pub fn new(funnel: &Funnel, request: &Request, as_of: Option<Millis>, now: Millis) -> Result<Self, Invalid> {
        request.check(funnel)?;
        let query = request.query();
        // The funnel's own segments serve the live path alone.
        let mut plan = Plan::new([Arc::new(Funnel { segments: Vec::new(), ..funnel.clone() })]);
        let entry_filters = Conditions::new(&query.filters, &mut plan)?;
        let segment_slots = query.segment_fields().iter().map(|field| plan.slot(field)).collect();
        let gate = query.audience.as_ref().map(|audience| Gate::new(audience, funnel, &mut plan, now));
        let gate = gate.transpose().map_err(|fault| fault.within("audience"))?.unwrap_or_default();

        let keeps_all = matches!(request, Request::Journeys(_));
        let any_type = keeps_all
            || funnel.definition.order_mode == OrderMode::Consecutive
            || funnel.event_types().any(|name| name == "*");
        let event_types = gate.event_types().filter(|_| !any_type).map(|mut types| {
            types.extend(funnel.event_types().cloned());
            types.sort();
            types.dedup();
            types
        });

        let entries = Selection::new(funnel, query, as_of, now)?;
        let margin = if keeps_all { funnel.window } else { 0 };
        let attempts = entries.start.saturating_sub(margin)..entries.end.saturating_add(funnel.window + margin);
        let times = gate.times().fold(attempts, |all, more| all.start.min(more.start)..all.end.max(more.end));
        // The copy of an event that counts may be up to a day older.
        let times = times.start.saturating_sub(DAY)..times.end;
        Ok(Self { plan, gate, event_types, times, sample: query.sample, entry_filters, segment_slots, keeps_all })
    }

    pub fn planned(&self) -> &Planned {
        &self.plan.funnels[0]
    }

    pub fn layout(&self) -> Layout {
        Layout { with_held: self.planned().held.is_some() }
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
        scratch: &mut Scratch,
        label_number: impl FnOnce(&[u8]) -> Result<u32, Invalid>,
    ) -> Result<Option<(Shape, u64)>, Invalid> {
        let (Scratch { matched, packed }, planned) = (scratch, self.planned());
        let (mut shape, mut held) = (Shape::default(), 0);
        self.plan.classifier.classify(&planned.funnel.key.tenant, event_type, values, matched);
        if let Some(mark) = planned.mark(&matched.predicates, 0, 0) {
            (shape.on_track, shape.steps, shape.excludes) = (true, mark.steps, mark.excludes);
            if let Some(attribute) = planned.held {
                packed.clear();
                self.plan.attributes[attribute as usize].pack(values, packed);
                held = xxh3_64(packed);
            }
            if mark.steps & 1 != 0 && self.entry_filters.hold(values) {
                packed.clear();
                Label::pack(self.segment_slots.iter().map(|&slot| LabelPart::from(values.get(slot)).shown()), packed);
                shape.entry = Some(label_number(packed)?);
            }
        }
        self.gate.describe(event_type, values, &mut shape);
        Ok((self.keeps_all || shape != Shape::default()).then_some((shape, held)))
    }
}

/// Gives each distinct value a number, from 0.
pub struct Numbering<T> {
    pub values: Vec<T>,
    numbers: HashMap<T, u32>,
}

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self { values: Vec::new(), numbers: HashMap::new() }
    }
}

impl<T: Clone + Eq + std::hash::Hash> Numbering<T> {
    fn number(&mut self, value: T) -> u32 {
        *self.numbers.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() as u32 - 1
        })
    }
}

/// What the numbers in rows and shapes stand for.
#[derive(Default)]
pub struct Legend {
    pub event_types: Numbering<String>,
    pub labels: Numbering<Label>,
    pub shapes: Numbering<Shape>,
}

impl Legend {
    pub fn event_type(&mut self, name: &str) -> Result<u32, Invalid> {
        within_limit(
            self.event_types.number(name.to_owned()),
            "event_type",
            "types; is the right field read as the type?",
        )
    }

    pub fn label(&mut self, packed: &[u8]) -> Result<u32, Invalid> {
        within_limit(self.labels.number(packed.into()), "segment_by", "segments; add a filter, or take a coarser field")
    }

    pub fn shape(&mut self, shape: Shape) -> u32 {
        self.shapes.number(shape)
    }
}

fn within_limit(number: u32, field: &str, what: &str) -> Result<u32, Invalid> {
    let refusal = || Invalid::new(field, format!("the events are over the limit of {MAX_NAMES} {what}"));
    ((number as usize) < MAX_NAMES).then_some(number).ok_or_else(refusal)
}

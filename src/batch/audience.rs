//! Which users a query is limited to.

use std::ops::Range;

use hashbrown::HashSet;

use super::shape::{Conditions, EventShape};
use super::subject_hash::SubjectHash;
use super::timeline::Row;
use crate::matching::Plan;
use crate::model::identity::{IDENTIFY_TYPES, Id};
use crate::model::{Audience, Funnel, Invalid, Millis, Test, UserId, Value, Values};

/// Where vendors put a user's traits, on an event of any type.
const TRAIT_PREFIXES: [&str; 5] = ["traits.", "context.traits.", "$set.", "user_properties.", "person_properties."];

#[derive(Default)]
pub struct AudienceFilter {
    users: Option<HashSet<SubjectHash>>,
    behaviours: Vec<BehaviourFilter>,
    traits: Vec<TraitFilter>,
}

struct BehaviourFilter {
    /// `None` for any type.
    types: Option<Vec<String>>,
    conditions: Conditions,
    times: Range<Millis>,
    at_least: usize,
    /// `did`, and not `did_not`.
    wanted: bool,
}

struct TraitFilter {
    slots: TraitSlots,
    test: Test,
}

/// A trait's slot under each prefix, then that of its bare name.
pub struct TraitSlots(Vec<usize>);

impl TraitSlots {
    pub fn new(name: &str, plan: &mut Plan) -> Self {
        let name = TRAIT_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        Self(TRAIT_PREFIXES.iter().chain(&[""]).map(|prefix| plan.slot(&format!("{prefix}{name}"))).collect())
    }

    /// What the event sets the trait to. Every field of an identify event is a trait.
    #[inline]
    pub fn value<'a>(&self, event_type: &str, values: &'a Values) -> Value<'a> {
        let slots = &self.0[..TRAIT_PREFIXES.len() + usize::from(IDENTIFY_TYPES.contains(&event_type))];
        slots.iter().map(|&slot| values.get(slot)).find(|value| *value != Value::Missing).unwrap_or(Value::Missing)
    }
}

impl AudienceFilter {
    pub fn new(audience: &Audience, funnel: &Funnel, plan: &mut Plan, now: Millis) -> Result<Self, Invalid> {
        // Lists of users hold anonymous ids too, for the visitors who never signed in.
        let either_kind = |id: String| [SubjectHash::of(Id::user(&id)), SubjectHash::of(Id::visitor(&id))];
        let keys = |ids: &Vec<UserId>| ids.iter().map(UserId::to_string).flat_map(either_kind).collect();
        let mut filter = Self { users: audience.users.as_ref().map(keys), ..Self::default() };
        for (at, behaviour) in audience.behaviours().enumerate() {
            let names = behaviour.event_type.names();
            filter.behaviours.push(BehaviourFilter {
                types: (!names.iter().any(|name| name == "*")).then(|| names.to_vec()),
                conditions: Conditions::new(&behaviour.filters, plan)?,
                times: behaviour.times(&funnel.calendar, now)?,
                at_least: behaviour.at_least.unwrap_or(1),
                wanted: at < audience.did.len(),
            });
        }
        for condition in &audience.traits {
            filter
                .traits
                .push(TraitFilter { slots: TraitSlots::new(&condition.field, plan), test: condition.compile()? });
        }
        Ok(filter)
    }

    /// The event types that bear on the audience; `None` if all do.
    pub fn event_types(&self) -> Option<Vec<String>> {
        let types: Option<Vec<_>> = self.behaviours.iter().map(|behaviour| behaviour.types.clone()).collect();
        types.filter(|_| self.traits.is_empty()).map(|types| types.concat())
    }

    /// The stretches of time whose events bear on the audience.
    pub fn times(&self) -> impl Iterator<Item = Range<Millis>> {
        let all = (!self.traits.is_empty()).then_some(Millis::MIN..Millis::MAX);
        self.behaviours.iter().map(|behaviour| behaviour.times.clone()).chain(all)
    }

    /// Each trait's name, with the slots in which it may arrive.
    pub fn trait_slots(&self) -> impl Iterator<Item = &[usize]> {
        self.traits.iter().map(|known| known.slots.0.as_slice())
    }

    /// Notes in `shape` what the event shows of its user.
    #[inline]
    pub fn describe(&self, event_type: &str, values: &Values, shape: &mut EventShape) {
        for (bit, behaviour) in self.behaviours.iter().enumerate() {
            let named = behaviour.types.as_ref().is_none_or(|types| types.iter().any(|name| name == event_type));
            shape.behaviours |= u32::from(named && behaviour.conditions.hold(values)) << bit;
        }
        for (bit, TraitFilter { slots, test }) in self.traits.iter().enumerate() {
            let value = slots.value(event_type, values);
            if value != Value::Missing {
                shape.traits_set |= 1 << bit;
                shape.traits_met |= u32::from(test.holds(value)) << bit;
            }
        }
    }

    #[inline]
    pub fn admits(&self, timeline: &[Row], shapes: &[EventShape]) -> bool {
        let did = |(bit, behaviour): (usize, &BehaviourFilter)| {
            let counts =
                |row: &&Row| shapes[row.shape()].behaviours >> bit & 1 != 0 && behaviour.times.contains(&row.time);
            (timeline.iter().filter(counts).count() >= behaviour.at_least) == behaviour.wanted
        };
        // Of values set in one instant, one that meets the condition stands.
        let has = |(bit, known): (usize, &TraitFilter)| {
            let settings = timeline.iter().map(|row| (row.time, &shapes[row.shape()]));
            let settings = settings.filter(|(_, shape)| shape.traits_set >> bit & 1 != 0);
            let newest = settings.map(|(time, shape)| (time, shape.traits_met >> bit & 1 != 0)).max();
            newest.map_or_else(|| known.test.holds(Value::Missing), |(_, met)| met)
        };
        self.users.as_ref().is_none_or(|users| users.contains(&timeline[0].user))
            && self.behaviours.iter().enumerate().all(did)
            && self.traits.iter().enumerate().all(has)
    }
}

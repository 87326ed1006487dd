//! Which users a query is limited to.

use std::ops::Range;

use hashbrown::HashSet;

use super::sieve::{Conditions, Shape};
use super::timeline::{Key, Row};
use crate::matching::Plan;
use crate::model::identity::Id;
use crate::model::{Audience, Funnel, Invalid, Millis, Test, UserId, Value, Values};

/// Where vendors put a user's traits, on an event of any type.
const TRAIT_PREFIXES: [&str; 5] = ["traits.", "context.traits.", "$set.", "user_properties.", "person_properties."];
/// The events all of whose fields are traits.
const IDENTIFY: [&str; 2] = ["identify", "$identify"];

#[derive(Default)]
pub struct Gate {
    users: Option<HashSet<Key>>,
    deeds: Vec<Deed>,
    traits: Vec<Trait>,
}

struct Deed {
    /// `None` for any type.
    types: Option<Vec<String>>,
    conditions: Conditions,
    times: Range<Millis>,
    at_least: usize,
    wanted: bool,
}

struct Trait {
    /// The slot under each prefix, then that of the bare name.
    slots: Vec<usize>,
    test: Test,
}

impl Gate {
    pub fn new(audience: &Audience, funnel: &Funnel, plan: &mut Plan, now: Millis) -> Result<Self, Invalid> {
        // Lists of users hold anonymous ids too, for the visitors who never signed in.
        let either_kind = |id: String| [Key::of(Id::user(&id)), Key::of(Id::visitor(&id))];
        let keys = |ids: &Vec<UserId>| ids.iter().map(UserId::to_string).flat_map(either_kind).collect();
        let mut gate = Self { users: audience.users.as_ref().map(keys), ..Self::default() };
        for (at, behaviour) in audience.behaviours().enumerate() {
            let names = behaviour.event_type.names();
            gate.deeds.push(Deed {
                types: (!names.iter().any(|name| name == "*")).then(|| names.to_vec()),
                conditions: Conditions::new(&behaviour.filters, plan)?,
                times: behaviour.times(&funnel.calendar, now)?,
                at_least: behaviour.at_least.unwrap_or(1),
                wanted: at < audience.did.len(),
            });
        }
        for filter in &audience.traits {
            let name = TRAIT_PREFIXES.iter().find_map(|p| filter.field.strip_prefix(p)).unwrap_or(&filter.field);
            let slots = TRAIT_PREFIXES.iter().chain(&[""]).map(|prefix| plan.slot(&format!("{prefix}{name}")));
            gate.traits.push(Trait { slots: slots.collect(), test: filter.compile()? });
        }
        Ok(gate)
    }

    /// The event types that bear on the audience; `None` if all do.
    pub fn event_types(&self) -> Option<Vec<String>> {
        let types: Option<Vec<_>> = self.deeds.iter().map(|deed| deed.types.clone()).collect();
        types.filter(|_| self.traits.is_empty()).map(|types| types.concat())
    }

    /// The stretches of time whose events bear on the audience.
    pub fn times(&self) -> impl Iterator<Item = Range<Millis>> {
        let all = (!self.traits.is_empty()).then_some(Millis::MIN..Millis::MAX);
        self.deeds.iter().map(|deed| deed.times.clone()).chain(all)
    }

    /// Each trait's name, with the slots in which it may arrive.
    pub fn trait_slots(&self) -> impl Iterator<Item = &[usize]> {
        self.traits.iter().map(|known| known.slots.as_slice())
    }

    /// Notes in `shape` what the event shows of its user.
    #[inline]
    pub fn describe(&self, event_type: &str, values: &Values, shape: &mut Shape) {
        for (bit, deed) in self.deeds.iter().enumerate() {
            let named = deed.types.as_ref().is_none_or(|types| types.iter().any(|name| name == event_type));
            shape.deeds |= u32::from(named && deed.conditions.hold(values)) << bit;
        }
        for (bit, Trait { slots, test }) in self.traits.iter().enumerate() {
            let slots = &slots[..TRAIT_PREFIXES.len() + usize::from(IDENTIFY.contains(&event_type))];
            if let Some(value) = slots.iter().map(|&slot| values.get(slot)).find(|value| *value != Value::Missing) {
                shape.traits_set |= 1 << bit;
                shape.traits_met |= u32::from(test.holds(value)) << bit;
            }
        }
    }

    #[inline]
    pub fn admits(&self, timeline: &[Row], shapes: &[Shape]) -> bool {
        let did = |(bit, deed): (usize, &Deed)| {
            let counts = |row: &&Row| shapes[row.shape()].deeds >> bit & 1 != 0 && deed.times.contains(&row.time);
            (timeline.iter().filter(counts).count() >= deed.at_least) == deed.wanted
        };
        // Of values set in one instant, one that meets the condition stands.
        let has = |(bit, known): (usize, &Trait)| {
            let settings = timeline.iter().map(|row| (row.time, &shapes[row.shape()]));
            let settings = settings.filter(|(_, shape)| shape.traits_set >> bit & 1 != 0);
            let newest = settings.map(|(time, shape)| (time, shape.traits_met >> bit & 1 != 0)).max();
            newest.map_or_else(|| known.test.holds(Value::Missing), |(_, met)| met)
        };
        self.users.as_ref().is_none_or(|users| users.contains(&timeline[0].user))
            && self.deeds.iter().enumerate().all(did)
            && self.traits.iter().enumerate().all(has)
    }
}

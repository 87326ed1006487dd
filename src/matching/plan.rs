//! A set of funnels, compiled once: equal predicates are shared, and only fields that something reads are extracted.

use std::sync::Arc;

use hashbrown::HashMap;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use super::classifier::{Classifier, Condition};
use super::mark::Mark;
use super::matcher::Rules;
use crate::model::{Filter, Funnel, Label, LabelPart, Millis, OneOrMany, OrderMode, Values};

/// What matching a predicate means to one funnel.
#[derive(Debug, Clone, Copy)]
pub struct Role {
    pub funnel: u32,
    pub steps: u32,
    pub excludes: u32,
    /// The predicate of the funnel's first step. A user who never matched it has no attempts to change.
    pub entry: u32,
}

/// A condition on an event: its tenant, its type, some filters, and a text in each field that is held constant or
/// aggregated by.
#[derive(Debug)]
pub struct Predicate {
    /// The same in every plan that has this predicate.
    pub hash: u64,
    pub roles: Vec<Role>,
    /// The attributes that some funnel reads of a matching event.
    pub attributes: Vec<u32>,
    /// The attribute that its funnels hold constant.
    pub held: Option<u32>,
    /// The attribute that its funnels aggregate by.
    pub unit: Option<u32>,
    /// That of its funnels.
    pub activated_at: u64,
}

/// Fields whose values are packed as one [`Label`]: a segment's, those held constant, or those that name a unit.
#[derive(Debug)]
pub struct Attribute {
    /// The same in every plan that has this attribute.
    pub hash: u64,
    pub slots: Vec<usize>,
}

impl Attribute {
    #[inline]
    pub fn pack(&self, values: &Values, out: &mut Vec<u8>) {
        Label::pack(self.slots.iter().map(|&slot| LabelPart::from(values.get(slot))), out);
    }
}

/// A funnel, with its parts as indexes into the plan.
#[derive(Debug)]
pub struct Planned {
    pub funnel: Arc<Funnel>,
    pub rules: Rules,
    /// The attribute of each segment.
    pub segments: Vec<u32>,
    /// The attribute of the fields held constant.
    pub held: Option<u32>,
    /// The attribute whose value takes the user's place.
    pub unit: Option<u32>,
    /// The revision of the definitions at which the funnel went live. Only funnels that went live together share
    /// predicates, so that logs from before hold nothing of a new funnel.
    pub activated_at: u64,
    /// Each predicate that puts an event on this funnel's track.
    pub roles: Vec<(u32, Role)>,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub funnels: Vec<Planned>,
    pub predicates: Vec<Predicate>,
    pub attributes: Vec<Attribute>,
    /// The fields to extract; a field's position is its slot in [`Values`].
    pub fields: Vec<String>,
    pub classifier: Classifier,
    /// Of the definitions that it was made from; 0 for a plan that is not live.
    pub revision: u64,
    pub has_outcomes: bool,
    pub has_units: bool,
    /// The index of each predicate and attribute, by its hash.
    indexes: HashMap<u64, u32>,
}

impl Plan {
    pub fn new(funnels: impl IntoIterator<Item = Arc<Funnel>>) -> Self {
        Self::live(0, funnels.into_iter().map(|funnel| (funnel, 0)))
    }

    /// Each funnel comes with the revision at which it went live.
    pub fn live(revision: u64, funnels: impl IntoIterator<Item = (Arc<Funnel>, u64)>) -> Self {
        let mut builder = PlanBuilder::default();
        for (funnel, activated_at) in funnels {
            builder.add(funnel, activated_at);
        }
        let attributes: Vec<_> = builder.plan.predicates.iter().map(|it| it.attributes.as_slice()).collect();
        Self { classifier: Classifier::new(&builder.conditions, &attributes), revision, ..builder.plan }
    }

    /// The index of the predicate or attribute with this hash.
    pub fn index_of(&self, hash: u64) -> Option<u32> {
        self.indexes.get(&hash).copied()
    }

    /// The attributes that funnels read of an event that matched `predicates`.
    pub fn attributes_of(&self, predicates: &[u32]) -> SmallVec<[u32; 8]> {
        let all = predicates.iter().flat_map(|&predicate| &self.predicates[predicate as usize].attributes);
        let mut attributes: SmallVec<[u32; 8]> = all.copied().collect();
        attributes.sort_unstable();
        attributes.dedup();
        attributes
    }

    /// The slot of a field, which is extracted from now on.
    pub fn slot(&mut self, field: &str) -> usize {
        self.fields.iter().position(|known| known == field).unwrap_or_else(|| {
            self.fields.push(field.to_owned());
            self.fields.len() - 1
        })
    }
}

impl Planned {
    /// The predicate of the first step.
    #[inline]
    pub fn entry(&self) -> u32 {
        self.roles[0].0
    }

    /// The mark that an event which matched `predicates` makes on this funnel's track, if any.
    #[inline]
    pub fn mark(&self, predicates: &[u32], time: Millis, event: u32) -> Option<Mark> {
        let roles = self.roles.iter().filter(|(predicate, _)| predicates.contains(predicate));
        roles.fold(None, |mark, (_, role)| {
            let mark = mark.unwrap_or(Mark { time, event, ..Mark::default() });
            Some(Mark { steps: mark.steps | role.steps, excludes: mark.excludes | role.excludes, ..mark })
        })
    }
}

#[derive(Default)]
struct PlanBuilder {
    plan: Plan,
    /// One for each predicate.
    conditions: Vec<Condition>,
    slots: HashMap<String, usize>,
}

impl PlanBuilder {
    fn add(&mut self, funnel: Arc<Funnel>, activated_at: u64) {
        let segments: Vec<u32> = funnel.segments.iter().map(|fields| self.attribute(fields)).collect();
        let held = (!funnel.held.is_empty()).then(|| self.attribute(&funnel.held));
        let unit = (!funnel.aggregate_by.is_empty()).then(|| self.attribute(&funnel.aggregate_by));
        let any_event = OneOrMany::One("*".to_owned());

        let steps = funnel.steps().iter().enumerate().map(|(at, step)| (&step.event_type, &*step.filters, 1 << at, 0));
        let exclusions = funnel.definition.exclusions.iter().map(|exclusion| {
            (&exclusion.event_type, &*exclusion.filters, 0, funnel.scope(exclusion).map(|step| 1 << step).sum())
        });
        let others = (funnel.definition.order_mode == OrderMode::Consecutive).then_some((&any_event, &[][..], 0, 0));

        let index = self.plan.funnels.len() as u32;
        let mut roles: Vec<(u32, Role)> = Vec::new();
        for (types, filters, steps, excludes) in steps.chain(exclusions).chain(others) {
            let predicate = self.predicate(&funnel, activated_at, types, filters);
            match roles.iter_mut().find(|(known, _)| *known == predicate) {
                Some((_, role)) => {
                    role.steps |= steps;
                    role.excludes |= excludes;
                }
                None => {
                    let entry = roles.first().map_or(predicate, |(first, _)| *first);
                    roles.push((predicate, Role { funnel: index, steps, excludes, entry }));
                }
            }
        }
        for &(predicate, role) in &roles {
            let predicate = &mut self.plan.predicates[predicate as usize];
            predicate.roles.push(role);
            predicate.held = held;
            predicate.unit = unit;
            for &attribute in segments.iter().filter(|_| role.steps & 1 != 0).chain(&held) {
                if !predicate.attributes.contains(&attribute) {
                    predicate.attributes.push(attribute);
                }
            }
        }
        self.plan.has_outcomes |= funnel.has_outcomes();
        self.plan.has_units |= unit.is_some();
        let rules = Rules::of(&funnel);
        self.plan.funnels.push(Planned { rules, funnel, segments, held, unit, activated_at, roles });
    }

    fn predicate(&mut self, funnel: &Funnel, activated_at: u64, types: &OneOrMany, filters: &[Filter]) -> u32 {
        let mut hash = hash_of(&(&funnel.key.tenant, Funnel::rule_text(types, filters), &funnel.held));
        // Funnels of format 1 have neither, and keep the hashes that their logs were written with.
        if activated_at != 0 || !funnel.aggregate_by.is_empty() {
            hash = hash_of(&(hash, activated_at, &funnel.aggregate_by));
        }
        if let Some(&known) = self.plan.indexes.get(&hash) {
            return known;
        }
        let tests = Filter::compile_all(filters).expect("a funnel's filters were checked");
        let condition = Condition {
            tenant: funnel.key.tenant.clone(),
            types: (!types.names().iter().any(|name| name == "*")).then(|| types.sorted()),
            tests: filters.iter().map(|filter| self.slot(&filter.field)).zip(tests).collect(),
            held: funnel.held.iter().chain(&funnel.aggregate_by).map(|field| self.slot(field)).collect(),
        };
        self.conditions.push(condition);
        let (roles, attributes) = Default::default();
        self.plan.predicates.push(Predicate { hash, roles, attributes, held: None, unit: None, activated_at });
        *self.plan.indexes.entry(hash).or_insert(self.plan.predicates.len() as u32 - 1)
    }

    fn attribute(&mut self, fields: &[String]) -> u32 {
        let hash = hash_of(&fields);
        if let Some(&known) = self.plan.indexes.get(&hash) {
            return known;
        }
        let slots = fields.iter().map(|field| self.slot(field)).collect();
        self.plan.attributes.push(Attribute { hash, slots });
        *self.plan.indexes.entry(hash).or_insert(self.plan.attributes.len() as u32 - 1)
    }

    fn slot(&mut self, field: &str) -> usize {
        *self.slots.entry_ref(field).or_insert_with(|| {
            self.plan.fields.push(field.to_owned());
            self.plan.fields.len() - 1
        })
    }
}

fn hash_of(parts: &impl serde::Serialize) -> u64 {
    xxh3_64(&serde_json::to_vec(parts).expect("strings serialize"))
}

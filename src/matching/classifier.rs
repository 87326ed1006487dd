//! Finds the predicates that an event matches, at a cost that follows those it could match.

use hashbrown::HashMap;

use super::Predicate;
use crate::model::{Test, Value, Values};

/// When a predicate holds.
#[derive(Debug, Clone)]
pub(super) struct Condition {
    pub tenant: String,
    /// `None` for any type.
    pub types: Option<Vec<String>>,
    pub tests: Vec<(usize, Test)>,
    /// Slots that must hold a text.
    pub held: Vec<usize>,
}

/// What an event matched, as indexes into the plan. Reused from event to event.
#[derive(Debug, Default)]
pub struct Matched {
    pub predicates: Vec<u32>,
    pub attributes: Vec<u32>,
}

#[derive(Debug, Default)]
pub struct Classifier {
    tenants: HashMap<String, Tenant>,
    /// For each predicate.
    checks: Vec<Check>,
}

#[derive(Debug, Default)]
struct Tenant {
    by_type: HashMap<String, Candidates>,
    any_type: Candidates,
}

#[derive(Debug, Default)]
struct Candidates {
    always: Vec<u32>,
    /// Predicates that need a certain text in a slot: a thousand `url eq …` steps cost one look-up.
    by_text: Vec<(usize, HashMap<String, Vec<u32>>)>,
}

/// What is left to test of a candidate.
#[derive(Debug)]
struct Check {
    tests: Vec<(usize, Test)>,
    held: Vec<usize>,
    attributes: Vec<u32>,
}

impl Classifier {
    pub(super) fn new(conditions: &[Condition], predicates: &[Predicate]) -> Self {
        let mut classifier = Self::default();
        for (index, (condition, predicate)) in conditions.iter().zip(predicates).enumerate() {
            let mut tests = condition.tests.clone();
            let indexed = tests.iter().position(|(_, test)| test.texts().is_some()).map(|at| tests.remove(at));
            let tenant = classifier.tenants.entry_ref(&condition.tenant).or_default();
            match &condition.types {
                None => tenant.any_type.add(index as u32, indexed.as_ref()),
                Some(types) => {
                    for name in types {
                        tenant.by_type.entry_ref(name).or_default().add(index as u32, indexed.as_ref());
                    }
                }
            }
            classifier.checks.push(Check {
                tests,
                held: condition.held.clone(),
                attributes: predicate.attributes.clone(),
            });
        }
        classifier
    }

    /// Fills `matched`, and returns whether any funnel wants the event.
    #[inline]
    pub fn classify(&self, tenant: &str, event_type: &str, values: &Values, matched: &mut Matched) -> bool {
        matched.predicates.clear();
        matched.attributes.clear();
        if let Some(tenant) = self.tenants.get(tenant) {
            if let Some(candidates) = tenant.by_type.get(event_type) {
                self.sift(candidates, values, matched);
            }
            if !tenant.any_type.is_empty() {
                self.sift(&tenant.any_type, values, matched);
            }
        }
        !matched.predicates.is_empty()
    }

    #[inline]
    fn sift(&self, candidates: &Candidates, values: &Values, matched: &mut Matched) {
        candidates.always.iter().for_each(|&predicate| self.check(predicate, values, matched));
        for (slot, by_text) in &candidates.by_text {
            values.get(*slot).any(|text| {
                for &predicate in by_text.get(text).into_iter().flatten() {
                    // Two elements of a list may lead to one predicate.
                    if !matched.predicates.contains(&predicate) {
                        self.check(predicate, values, matched);
                    }
                }
                false
            });
        }
    }

    #[inline]
    fn check(&self, predicate: u32, values: &Values, matched: &mut Matched) {
        let Check { tests, held, attributes } = &self.checks[predicate as usize];
        let visible = held.iter().all(|&slot| matches!(values.get(slot), Value::Text(_)));
        if visible && tests.iter().all(|(slot, test)| test.holds(values.get(*slot))) {
            matched.predicates.push(predicate);
            for attribute in attributes {
                if !matched.attributes.contains(attribute) {
                    matched.attributes.push(*attribute);
                }
            }
        }
    }
}

impl Candidates {
    fn is_empty(&self) -> bool {
        self.always.is_empty() && self.by_text.is_empty()
    }

    fn add(&mut self, predicate: u32, indexed: Option<&(usize, Test)>) {
        let Some((slot, test)) = indexed else { return self.always.push(predicate) };
        let at = self.by_text.iter().position(|(known, _)| known == slot).unwrap_or_else(|| {
            self.by_text.push((*slot, HashMap::new()));
            self.by_text.len() - 1
        });
        for text in test.texts().into_iter().flatten() {
            self.by_text[at].1.entry_ref(text).or_default().push(predicate);
        }
    }
}

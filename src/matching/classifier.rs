//! Finds the predicates that an event matches, at a cost that follows those it could match.

use std::sync::Arc;

use hashbrown::HashMap;
use smallvec::SmallVec;

use crate::model::{Test, Value, Values};

/// A predicate is indexed under each pair of an event type and a text only while those pairs are at most this many
/// times its types and texts together. 2 types of 1,000 URLs are indexed; 500 types of 100,000 are tested instead.
const MAX_INDEX_GROWTH: usize = 4;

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
    tenants: HashMap<String, TenantIndex>,
    /// For each predicate.
    remaining: Vec<RemainingTests>,
}

#[derive(Debug, Default)]
struct TenantIndex {
    by_type: HashMap<String, Candidates>,
    any_type: Candidates,
}

/// The predicates that an event of one type could match.
#[derive(Debug, Default)]
struct Candidates {
    /// Predicates that are tested on every such event.
    always: Vec<u32>,
    /// Predicates that need a certain text in a slot: a thousand `url eq …` steps cost one look-up.
    by_text: Vec<(usize, TextIndex)>,
}

type TextIndex = HashMap<Arc<str>, SmallVec<[u32; 4]>>;

/// What is left to test of a candidate.
#[derive(Debug)]
struct RemainingTests {
    tests: Vec<(usize, Test)>,
    held: Vec<usize>,
    attributes: Vec<u32>,
}

impl Classifier {
    /// `attributes` are those that each predicate needs.
    pub(super) fn new(conditions: &[Condition], attributes: &[&[u32]]) -> Self {
        let mut classifier = Self::default();
        for (index, (condition, attributes)) in conditions.iter().zip(attributes).enumerate() {
            let mut tests = condition.tests.clone();
            let types = condition.types.as_ref().map_or(1, Vec::len);
            let is_indexable = |texts: usize| types * texts <= MAX_INDEX_GROWTH * (types + texts);
            let indexed =
                tests.iter().position(|(_, test)| test.texts().is_some_and(|texts| is_indexable(texts.len())));
            let indexed = indexed.map(|at| tests.remove(at));
            let tenant = classifier.tenants.entry_ref(&condition.tenant).or_default();
            match &condition.types {
                None => tenant.any_type.add(index as u32, indexed.as_ref()),
                Some(types) => {
                    for name in types {
                        tenant.by_type.entry_ref(name).or_default().add(index as u32, indexed.as_ref());
                    }
                }
            }
            classifier.remaining.push(RemainingTests {
                tests,
                held: condition.held.clone(),
                attributes: attributes.to_vec(),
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
                self.match_candidates(candidates, values, matched);
            }
            if !tenant.any_type.is_empty() {
                self.match_candidates(&tenant.any_type, values, matched);
            }
        }
        !matched.predicates.is_empty()
    }

    #[inline]
    fn match_candidates(&self, candidates: &Candidates, values: &Values, matched: &mut Matched) {
        for &predicate in &candidates.always {
            self.test(predicate, values, matched);
        }
        for (slot, index) in &candidates.by_text {
            match values.get(*slot) {
                Value::Text(text) => {
                    for &predicate in index.get(text).into_iter().flatten() {
                        self.test(predicate, values, matched);
                    }
                }
                Value::List(items) => self.match_list(index, items, values, matched),
                Value::Missing | Value::Object => {}
            }
        }
    }

    /// Tests each predicate once, however many of a list's items lead to it.
    #[inline(never)]
    fn match_list(&self, index: &TextIndex, items: &[String], values: &Values, matched: &mut Matched) {
        let mut hits: SmallVec<[_; 8]> = items.iter().filter_map(|item| index.get_key_value(item.as_str())).collect();
        hits.sort_unstable_by_key(|(text, _)| *text);
        hits.dedup_by_key(|(text, _)| *text);
        let mut predicates: SmallVec<[u32; 16]> = hits.iter().flat_map(|(_, found)| found.iter().copied()).collect();
        predicates.sort_unstable();
        predicates.dedup();
        for predicate in predicates {
            self.test(predicate, values, matched);
        }
    }

    #[inline]
    fn test(&self, predicate: u32, values: &Values, matched: &mut Matched) {
        let RemainingTests { tests, held, attributes } = &self.remaining[predicate as usize];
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
            self.by_text[at].1.entry(Arc::clone(text)).or_default().push(predicate);
        }
    }
}

//! Funnel definitions, as written and as checked.

use std::{fmt, ops::Range};

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use utoipa::ToSchema;
use xxhash_rust::xxh3::xxh3_64;

use super::{Calendar, DAY, DEFAULT_TENANT, Duration, Filter, FunnelKey, HOUR, Invalid, Millis, check_id, from_json};

pub const MAX_STEPS: usize = 32;
const MAX_FILTERS: usize = 100;
const MAX_EXCLUSIONS: usize = 16;
const MAX_SEGMENTS: usize = 16;

/// A funnel as users write it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Definition {
    #[serde(default)]
    pub funnel_id: String,
    /// `default` if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub steps: Vec<Step>,
    /// How long an attempt has, from its entry. Give this or `conversion_window_hours`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversion_window: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversion_window_hours: Option<f64>,
    #[serde(default)]
    pub order_mode: OrderMode,
    /// The IANA zone whose days the funnel counts in; UTC if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
    /// Fields of the entry event, or combinations of them, that the live path keeps counts by.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub segments: Vec<OneOrMany>,
    /// Fields in which every event of an attempt must equal its entry.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hold_constant: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exclusions: Vec<Exclusion>,
    /// `false` leaves the funnel to the batch path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub live: Option<bool>,
    /// `true` sends a record to the outcomes topic when an attempt converts or its window passes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcomes: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_at: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// If given, the step's position from 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_index: Option<usize>,
    /// A name, a list of names (any of them) or `"*"` (any event).
    pub event_type: OneOrMany,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub filters: Vec<Filter>,
}

/// An event that ends an attempt while `from_step` <= the step last reached < `to_step`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Exclusion {
    pub event_type: OneOrMany,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub filters: Vec<Filter>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_step: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to_step: Option<usize>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum OrderMode {
    /// Other events may come between steps.
    #[default]
    Loose,
    /// An event that skips a step ends the attempt.
    Strict,
    /// Any event but the next step, or a repeat of the last, ends the attempt.
    Consecutive,
}

/// A name or a list of names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a name or a list of names")]
pub enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl OneOrMany {
    pub fn names(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Many(names) => names,
        }
    }

    /// The names as a set: sorted, each once.
    pub fn sorted(&self) -> Vec<String> {
        sorted(self.names().iter().cloned())
    }

    pub(super) fn check(&self, field: impl ToString) -> Result<(), Invalid> {
        if self.names().is_empty() || self.names().iter().any(String::is_empty) {
            return Err(Invalid::new(field, "must not be empty"));
        }
        Ok(())
    }
}

/// A hash of all that changes a funnel's numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Version(pub u64);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// A definition that passed every check.
#[derive(Debug, Clone)]
pub struct Funnel {
    pub key: FunnelKey,
    pub version: Version,
    pub window: Millis,
    pub calendar: Calendar,
    /// Each segment's fields. Both levels are sorted, so that the order of writing does not matter.
    pub segments: Vec<Vec<String>>,
    /// The fields held constant, sorted.
    pub held: Vec<String>,
    pub definition: Definition,
}

impl Funnel {
    pub fn new(definition: Definition) -> Result<Self, Invalid> {
        let tenant = definition.tenant_id.clone().unwrap_or_else(|| DEFAULT_TENANT.to_owned());
        check_id("tenant_id", &tenant)?;
        check_id("funnel_id", &definition.funnel_id)?;
        definition.check_limits()?;
        definition.check_rules()?;
        let mut funnel = Self {
            key: FunnelKey { tenant, funnel: definition.funnel_id.clone() },
            version: Version(0),
            window: definition.window()?,
            calendar: Calendar::named(definition.timezone.as_deref().unwrap_or("UTC"))?,
            segments: sorted(definition.segments.iter().map(OneOrMany::sorted)),
            held: sorted(definition.hold_constant.iter().cloned()),
            definition,
        };
        funnel.version = Version(xxh3_64(funnel.meaning().to_string().as_bytes()));
        Ok(funnel)
    }

    /// Reads a document that holds one funnel or a list. An error names the funnel and the field.
    pub fn all_in(document: &Json) -> Result<Vec<Self>, Invalid> {
        let read = |(at, json): (usize, &Json)| {
            from_json(json).and_then(Self::new).map_err(|Invalid { field, problem }| match json["funnel_id"].as_str() {
                Some(id) => Invalid::new(format!("funnel {id:?}: {field}"), problem),
                None => Invalid::new(format!("funnel number {}: {field}", at + 1), problem),
            })
        };
        document.as_array().map_or(std::slice::from_ref(document), Vec::as_slice).iter().enumerate().map(read).collect()
    }

    pub fn steps(&self) -> &[Step] {
        &self.definition.steps
    }

    pub fn is_live(&self) -> bool {
        self.definition.live != Some(false)
    }

    pub fn has_outcomes(&self) -> bool {
        self.definition.outcomes == Some(true)
    }

    /// The steps at which a standing attempt is ended by this exclusion.
    pub fn scope(&self, exclusion: &Exclusion) -> Range<usize> {
        self.definition.scope(exclusion)
    }

    /// Every event type named by a step or an exclusion.
    pub fn event_types(&self) -> impl Iterator<Item = &String> {
        self.definition.rules().flat_map(|(types, _)| types.names())
    }

    /// Every field that decides whether an event matches.
    pub fn fields(&self) -> impl Iterator<Item = &String> {
        self.definition.rules().flat_map(|(_, filters)| filters).map(|filter| &filter.field).chain(&self.held)
    }

    fn meaning(&self) -> Json {
        let Definition { steps, exclusions, order_mode, .. } = &self.definition;
        let steps: Vec<_> = steps.iter().map(|step| Self::rule_text(&step.event_type, &step.filters)).collect();
        let exclusions = sorted(exclusions.iter().map(|exclusion| {
            let scope = self.scope(exclusion);
            (Self::rule_text(&exclusion.event_type, &exclusion.filters), scope.start, scope.end)
        }));
        json!([steps, exclusions, order_mode, self.window, self.calendar.zone().iana_name(), self.segments, self.held])
    }

    /// One spelling for all the ways to write the same step or exclusion.
    pub fn rule_text(types: &OneOrMany, filters: &[Filter]) -> String {
        json!([types.sorted(), sorted(filters.iter().map(|f| json!([f.field, f.op, f.value]).to_string()))]).to_string()
    }
}

impl Definition {
    fn rules(&self) -> impl Iterator<Item = (&OneOrMany, &[Filter])> {
        let steps = self.steps.iter().map(|step| (&step.event_type, step.filters.as_slice()));
        steps.chain(self.exclusions.iter().map(|exclusion| (&exclusion.event_type, exclusion.filters.as_slice())))
    }

    fn scope(&self, exclusion: &Exclusion) -> Range<usize> {
        exclusion.from_step.unwrap_or(0)..exclusion.to_step.unwrap_or(self.steps.len() - 1)
    }

    fn window(&self) -> Result<Millis, Invalid> {
        let (field, window) = match (self.conversion_window, self.conversion_window_hours) {
            (Some(window), None) => ("conversion_window", window.0),
            (None, Some(hours)) => ("conversion_window_hours", (hours * HOUR as f64).round() as Millis),
            _ => return Err(Invalid::new("conversion_window", "give either this or conversion_window_hours")),
        };
        if !(1000..=366 * DAY).contains(&window) {
            return Err(Invalid::new(field, "must be from 1 second to 366 days"));
        }
        Ok(window)
    }

    fn check_limits(&self) -> Result<(), Invalid> {
        if self.steps.is_empty() {
            return Err(Invalid::new("steps", "a funnel needs at least one"));
        }
        let limits = [
            ("steps", self.steps.len(), MAX_STEPS),
            ("filters", self.rules().map(|(_, filters)| filters.len()).sum(), MAX_FILTERS),
            ("exclusions", self.exclusions.len(), MAX_EXCLUSIONS),
            ("segments", self.segments.len(), MAX_SEGMENTS),
        ];
        match limits.into_iter().find(|(_, count, limit)| count > limit) {
            Some((field, count, limit)) => Err(Invalid::new(field, format!("{count} is over the limit of {limit}"))),
            None => Ok(()),
        }
    }

    fn check_rules(&self) -> Result<(), Invalid> {
        let check = |types: &OneOrMany, filters, place: String| {
            types.check("event_type").and(Filter::compile_all(filters)).map_err(|fault| fault.within(place))
        };
        for (at, step) in self.steps.iter().enumerate() {
            check(&step.event_type, &step.filters, format!("steps[{at}]"))?;
            if step.step_index.is_some_and(|index| index != at) {
                return Err(Invalid::new(format!("steps[{at}].step_index"), format!("must be {at}, its position")));
            }
        }
        for (at, exclusion) in self.exclusions.iter().enumerate() {
            check(&exclusion.event_type, &exclusion.filters, format!("exclusions[{at}]"))?;
            let (scope, last) = (self.scope(exclusion), self.steps.len() - 1);
            if scope.is_empty() || scope.end > last {
                let problem = format!("needs from_step < to_step <= {last}, the last step");
                return Err(Invalid::new(format!("exclusions[{at}]"), problem));
            }
        }
        if self.hold_constant.iter().any(String::is_empty) {
            return Err(Invalid::new("hold_constant", "a field's name must not be empty"));
        }
        if self.outcomes == Some(true) && self.live == Some(false) {
            return Err(Invalid::new("outcomes", "only a live funnel has them"));
        }
        self.segments.iter().enumerate().try_for_each(|(at, fields)| fields.check(format!("segments[{at}]")))
    }
}

fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

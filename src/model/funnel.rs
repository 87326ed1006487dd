//! Funnel definitions, as written and as checked.

use std::{fmt, ops::Range, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use utoipa::ToSchema;
use xxhash_rust::xxh3::xxh3_64;

use super::calendar::{Calendar, DAY, HOUR, Millis};
use super::duration::Duration;
use super::filter::{Filter, FilterCompiler, MAX_FILTERS};
use super::ids::{DEFAULT_TENANT, FunnelKey, check_id};
use super::invalid::{Invalid, at_most, from_json};
use super::names::{MAX_EVENT_TYPES, OneOrMany, check_combined_fields, sorted};
use super::pattern::Pattern;

pub const MAX_STEPS: usize = 32;
const MAX_EXCLUSIONS: usize = 16;
const MAX_SEGMENTS: usize = 16;
/// Of the texts that are only for people: `name` and `created_at`.
const MAX_NOTE_BYTES: usize = 1024;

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
    /// A field, or a list of fields, whose text takes the user's place: an account, a session, an order.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aggregate_by: Option<OneOrMany>,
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
    /// For people. It is not part of the version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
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
    /// The fields whose text takes the user's place, in the order written. Empty for a funnel of users.
    pub aggregate_by: Vec<String>,
    /// The regexes of its filters. While the funnel holds them, no plan or query compiles them again.
    pub patterns: Vec<Arc<Pattern>>,
    pub definition: Definition,
}

impl Funnel {
    pub fn new(definition: Definition) -> Result<Self, Invalid> {
        let tenant = definition.tenant_id.clone().unwrap_or_else(|| DEFAULT_TENANT.to_owned());
        check_id("tenant_id", &tenant)?;
        check_id("funnel_id", &definition.funnel_id)?;
        definition.check_limits()?;
        let patterns = definition.check_rules()?;
        let mut funnel = Self {
            key: FunnelKey { tenant, funnel: definition.funnel_id.clone() },
            version: Version(0),
            window: definition.window()?,
            calendar: Calendar::named(definition.timezone.as_deref().unwrap_or("UTC"))?,
            segments: sorted(definition.segments.iter().map(OneOrMany::sorted)),
            held: sorted(definition.hold_constant.iter().cloned()),
            aggregate_by: definition.aggregate_by.as_ref().map_or(Vec::new(), |fields| fields.names().to_vec()),
            patterns,
            definition,
        };
        funnel.version = Version(xxh3_64(funnel.meaning().to_string().as_bytes()));
        Ok(funnel)
    }

    /// Reads a document that holds one funnel or a list. An error names the funnel and the field.
    pub fn all_in(document: &Json) -> Result<Vec<Self>, Invalid> {
        Self::each_in(document).collect()
    }

    /// The same, one funnel at a time.
    pub fn each_in(document: &Json) -> impl Iterator<Item = Result<Self, Invalid>> {
        let read = |(at, json): (usize, &Json)| {
            from_json(json).and_then(Self::new).map_err(|Invalid { field, problem }| match json["funnel_id"].as_str() {
                Some(id) => Invalid::new(format!("funnel {id:?}: {field}"), problem),
                None => Invalid::new(format!("funnel number {}: {field}", at + 1), problem),
            })
        };
        document.as_array().map_or(std::slice::from_ref(document), Vec::as_slice).iter().enumerate().map(read)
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

    /// Whether the live counts of one go on under the other, as after a renaming.
    pub fn counts_like(&self, other: &Self) -> bool {
        self.version == other.version
            && self.is_live() == other.is_live()
            && self.has_outcomes() == other.has_outcomes()
    }

    /// The steps at which a standing attempt is ended by this exclusion.
    pub fn scope(&self, exclusion: &Exclusion) -> Range<usize> {
        self.definition.scope(exclusion)
    }

    /// Every event type named by a step or an exclusion.
    pub fn event_types(&self) -> impl Iterator<Item = &String> {
        self.definition.rules().flat_map(|(types, _)| types.names())
    }

    /// Whether events of types that it does not name can change its attempts.
    pub fn reads_every_type(&self) -> bool {
        self.definition.order_mode == OrderMode::Consecutive || self.event_types().any(|name| name == "*")
    }

    /// Every filter of a step or an exclusion.
    pub fn filters(&self) -> impl Iterator<Item = &Filter> {
        self.definition.rules().flat_map(|(_, filters)| filters)
    }

    /// Every field that decides whether an event matches.
    pub fn fields(&self) -> impl Iterator<Item = &String> {
        self.filters().map(|filter| &filter.field).chain(&self.held).chain(&self.aggregate_by)
    }

    /// All that changes the funnel's numbers. Its hash is the version, which is stored: its spelling must not change.
    fn meaning(&self) -> Json {
        let Definition { steps, exclusions, order_mode, .. } = &self.definition;
        let steps: Vec<_> = steps.iter().map(|step| Self::rule_text(&step.event_type, &step.filters)).collect();
        let exclusions = sorted(exclusions.iter().map(|exclusion| {
            let scope = self.scope(exclusion);
            (Self::rule_text(&exclusion.event_type, &exclusion.filters), scope.start, scope.end)
        }));
        let zone = self.calendar.zone().iana_name();
        let mut parts = vec![json!(steps), json!(exclusions), json!(order_mode), json!(self.window), json!(zone)];
        parts.extend([json!(self.segments), json!(self.held)]);
        // A later key is added only where it is used, so that other funnels keep their versions.
        if !self.aggregate_by.is_empty() {
            parts.push(json!({"aggregate_by": self.aggregate_by}));
        }
        parts.into()
    }

    /// One spelling for all the ways to write the same step or exclusion.
    pub fn rule_text(types: &OneOrMany, filters: &[Filter]) -> String {
        json!([types.sorted(), sorted(filters.iter().map(Filter::meaning))]).to_string()
    }
}

impl Definition {
    /// The steps and then the exclusions, each as its event types and its filters.
    pub fn rules(&self) -> impl Iterator<Item = (&OneOrMany, &[Filter])> {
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
        at_most("steps", self.steps.len(), "", MAX_STEPS)?;
        at_most("filters", self.rules().map(|(_, filters)| filters.len()).sum(), "", MAX_FILTERS)?;
        at_most("exclusions", self.exclusions.len(), "", MAX_EXCLUSIONS)?;
        at_most("segments", self.segments.len(), "", MAX_SEGMENTS)?;
        let event_types = self.rules().map(|(types, _)| types.names().len()).sum();
        at_most("event_type", event_types, " names in all steps and exclusions", MAX_EVENT_TYPES)?;
        at_most("name", self.name.as_ref().map_or(0, String::len), " bytes", MAX_NOTE_BYTES)?;
        at_most("created_at", self.created_at.as_ref().map_or(0, String::len), " bytes", MAX_NOTE_BYTES)
    }

    /// Returns the regexes, which it had to compile.
    fn check_rules(&self) -> Result<Vec<Arc<Pattern>>, Invalid> {
        let mut compiler = FilterCompiler::default();
        let mut check = |types: &OneOrMany, filters| {
            types.check_as_event_types()?;
            compiler.compile("filters", filters)
        };
        for (at, step) in self.steps.iter().enumerate() {
            check(&step.event_type, &step.filters).map_err(|fault| fault.within(format!("steps[{at}]")))?;
            at_most(format!("steps[{at}].name"), step.name.as_ref().map_or(0, String::len), " bytes", MAX_NOTE_BYTES)?;
            if step.step_index.is_some_and(|index| index != at) {
                return Err(Invalid::new(format!("steps[{at}].step_index"), format!("must be {at}, its position")));
            }
        }
        let last = self.steps.len() - 1;
        for (at, exclusion) in self.exclusions.iter().enumerate() {
            let key = format!("exclusions[{at}]");
            check(&exclusion.event_type, &exclusion.filters).map_err(|fault| fault.within(&key))?;
            let scope = self.scope(exclusion);
            if scope.is_empty() || scope.end > last {
                return Err(Invalid::new(key, format!("needs from_step < to_step <= {last}, the last step")));
            }
        }
        check_combined_fields("hold_constant", &self.hold_constant)?;
        if let Some(fields) = &self.aggregate_by {
            fields.check_as_fields("aggregate_by")?;
        }
        if self.outcomes == Some(true) && self.live == Some(false) {
            return Err(Invalid::new("outcomes", "only a live funnel has them"));
        }
        for (at, fields) in self.segments.iter().enumerate() {
            fields.check_as_fields(&format!("segments[{at}]"))?;
        }
        Ok(compiler.into_patterns())
    }
}

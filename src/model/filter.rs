//! Conditions on an event's fields.

use std::{cmp::Ordering, sync::Arc};

use hashbrown::HashSet;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use utoipa::ToSchema;

use super::invalid::{Invalid, at_most};
use super::names::check_field;
use super::number::{Number, NumberSet};
use super::pattern::{Pattern, SIZE_HINT};
use super::values::Value;

/// Of a funnel, of a query, and of an audience's behaviours.
pub(super) const MAX_FILTERS: usize = 100;
/// Of one string, be it a regex or an item of a list.
const MAX_VALUE_BYTES: usize = 8 << 10;
/// Over all the filters of a funnel, or of a query.
const MAX_VALUES: usize = 100_000;
const MAX_REGEX_TEXT_BYTES: usize = 16 << 10;
const MAX_COMPILED_REGEX_BYTES: usize = 8 << 20;

/// A condition on one field.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    /// A dotted path, looked up from the event's root and then under `properties`.
    pub field: String,
    pub op: Op,
    /// A string, number or boolean; a list of them for `in` and `not_in`; nothing for `exists` and `not_exists`.
    #[serde(default, skip_serializing_if = "Json::is_null")]
    pub value: Json,
    /// Compares strings in any letter case.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignore_case: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    Eq,
    Neq,
    In,
    NotIn,
    Gt,
    Gte,
    Lt,
    Lte,
    Contains,
    NotContains,
    StartsWith,
    EndsWith,
    Regex,
    NotRegex,
    Exists,
    NotExists,
}

/// A filter's op and value, ready to apply. A cheap clone.
#[derive(Debug, Clone)]
pub struct Test {
    comparison: Comparison,
    negated: bool,
    /// The comparison has its strings in lower case, and is to be given texts so.
    lower_case: bool,
}

#[derive(Debug, Clone)]
enum Comparison {
    OneOf(Arc<ValueSet>),
    Ordered(Number, fn(Ordering) -> bool),
    Contains(String),
    StartsWith(String),
    EndsWith(String),
    Regex(Arc<Pattern>),
    Exists,
}

/// The values of `eq` or `in`, by the way in which each compares.
#[derive(Debug)]
struct ValueSet {
    texts: HashSet<Arc<str>>,
    numbers: NumberSet,
    booleans: Vec<&'static str>,
}

impl Filter {
    pub fn compile(&self) -> Result<Test, Invalid> {
        check_field("field", &self.field)?;
        for text in self.values().iter().filter_map(Json::as_str) {
            at_most("value", text.len(), " bytes", MAX_VALUE_BYTES)?;
        }
        let comparison = match self.op {
            Op::Eq | Op::Neq | Op::In | Op::NotIn => Comparison::OneOf(Arc::new(self.value_set()?)),
            Op::Gt => Comparison::Ordered(self.number()?, Ordering::is_gt),
            Op::Gte => Comparison::Ordered(self.number()?, Ordering::is_ge),
            Op::Lt => Comparison::Ordered(self.number()?, Ordering::is_lt),
            Op::Lte => Comparison::Ordered(self.number()?, Ordering::is_le),
            Op::Contains | Op::NotContains => Comparison::Contains(self.cased(&self.text()?)),
            Op::StartsWith => Comparison::StartsWith(self.cased(&self.text()?)),
            Op::EndsWith => Comparison::EndsWith(self.cased(&self.text()?)),
            Op::Regex | Op::NotRegex => {
                let flags = if self.ignore_case { "(?i)" } else { "" };
                Comparison::Regex(
                    Pattern::compile(&format!("{flags}{}", self.text()?))
                        .map_err(|problem| Invalid::new("value", problem))?,
                )
            }
            Op::Exists | Op::NotExists if matches!(self.value, Json::Null | Json::Bool(true)) => Comparison::Exists,
            Op::Exists | Op::NotExists => return Err(Invalid::new("value", "this op takes none")),
        };
        let negated = matches!(self.op, Op::Neq | Op::NotIn | Op::NotContains | Op::NotRegex | Op::NotExists);
        let lower_case = self.ignore_case && !matches!(comparison, Comparison::Regex(_));
        Ok(Test { comparison, negated, lower_case })
    }

    /// Compiles the list under the key `filters`.
    pub fn compile_all(filters: &[Self]) -> Result<Vec<Test>, Invalid> {
        FilterCompiler::default().compile("filters", filters)
    }

    /// The items of a list, or the one value.
    pub fn values(&self) -> &[Json] {
        self.value.as_array().map_or(std::slice::from_ref(&self.value), Vec::as_slice)
    }

    /// One spelling for all the ways to write it. Versions are hashes of this, so a later key is added only where it is used.
    pub(super) fn meaning(&self) -> String {
        let mut parts = vec![json!(self.field), json!(self.op), self.value.clone()];
        if self.ignore_case {
            parts.push(json!("ignore_case"));
        }
        Json::Array(parts).to_string()
    }

    fn cased(&self, text: &str) -> String {
        if self.ignore_case { text.to_lowercase() } else { text.to_owned() }
    }

    fn value_set(&self) -> Result<ValueSet, Invalid> {
        let mut texts = HashSet::new();
        let mut numbers = Vec::new();
        let mut booleans = Vec::new();
        for value in self.values() {
            match value {
                Json::String(text) => texts.extend([Arc::from(self.cased(text))]),
                Json::Number(number) => numbers.extend(Number::parse(&number.to_string())),
                Json::Bool(truth) => booleans.push(if *truth { "true" } else { "false" }),
                _ => return Err(Invalid::new("value", "must be a string, a number, a boolean or a list of them")),
            }
        }
        booleans.sort_unstable();
        booleans.dedup();
        Ok(ValueSet { texts, numbers: NumberSet::new(numbers), booleans })
    }

    fn number(&self) -> Result<Number, Invalid> {
        let number = self.text().ok().and_then(|text| Number::parse(&text));
        number.ok_or_else(|| Invalid::new("value", "must be a number"))
    }

    fn text(&self) -> Result<String, Invalid> {
        match &self.value {
            Json::String(text) => Ok(text.clone()),
            Json::Number(number) => Ok(number.to_string()),
            _ => Err(Invalid::new("value", "must be a string")),
        }
    }
}

/// Compiles the filters of one funnel or one query, and stops as soon as they are together over a limit.
#[derive(Default)]
pub(super) struct FilterCompiler {
    values: usize,
    patterns: Vec<Arc<Pattern>>,
}

impl FilterCompiler {
    /// Compiles the list that stands under `key`.
    pub(super) fn compile(&mut self, key: &str, filters: &[Filter]) -> Result<Vec<Test>, Invalid> {
        let compile = |(at, filter)| self.compile_one(filter).map_err(|fault| fault.within(format!("{key}[{at}]")));
        filters.iter().enumerate().map(compile).collect()
    }

    /// The regexes met so far, each once.
    pub(super) fn into_patterns(self) -> Vec<Arc<Pattern>> {
        self.patterns
    }

    fn compile_one(&mut self, filter: &Filter) -> Result<Test, Invalid> {
        self.values += filter.values().len();
        at_most("value", self.values, " values in all filters", MAX_VALUES)?;
        let test = filter.compile()?;
        if let Comparison::Regex(pattern) = &test.comparison
            && self.patterns.iter().all(|known| known.text() != pattern.text())
        {
            self.patterns.push(Arc::clone(pattern));
            let written = self.patterns.iter().map(|pattern| pattern.text().len()).sum();
            at_most("value", written, " bytes in all regexes", MAX_REGEX_TEXT_BYTES)?;
            if self.patterns.iter().map(|pattern| pattern.bytes()).sum::<usize>() > MAX_COMPILED_REGEX_BYTES {
                let problem = format!("the compiled regexes are together over the limit of 8 MiB. {SIZE_HINT}");
                return Err(Invalid::new("value", problem));
            }
        }
        Ok(test)
    }
}

impl Test {
    #[inline]
    pub fn holds(&self, value: Value<'_>) -> bool {
        if self.lower_case { self.holds_in_lower_case(value) } else { self.holds_as_written(value) }
    }

    #[cold]
    fn holds_in_lower_case(&self, value: Value<'_>) -> bool {
        match value {
            Value::Text(text) => self.holds_as_written(Value::Text(&text.to_lowercase())),
            Value::List(items) => {
                self.holds_as_written(Value::List(&items.iter().map(|item| item.to_lowercase()).collect::<Vec<_>>()))
            }
            Value::Missing | Value::Object => self.holds_as_written(value),
        }
    }

    fn holds_as_written(&self, value: Value<'_>) -> bool {
        let found = match &self.comparison {
            Comparison::OneOf(set) => value.any(|text| {
                set.texts.contains(text)
                    || set.numbers.contains(text)
                    || set.booleans.iter().any(|word| text.eq_ignore_ascii_case(word))
            }),
            Comparison::Ordered(bound, wanted) => value.any(|text| bound.ordering_of(text).is_some_and(wanted)),
            Comparison::Contains(part) => value.any(|text| text.contains(part.as_str())),
            Comparison::StartsWith(part) => value.any(|text| text.starts_with(part.as_str())),
            Comparison::EndsWith(part) => value.any(|text| text.ends_with(part.as_str())),
            Comparison::Regex(pattern) => value.any(|text| pattern.is_match(text)),
            Comparison::Exists => value != Value::Missing,
        };
        found != self.negated
    }

    /// The only texts that pass, if the test is plain equality with strings. Such tests can be indexed.
    pub fn texts(&self) -> Option<&HashSet<Arc<str>>> {
        match &self.comparison {
            Comparison::OneOf(set)
                if !self.negated && !self.lower_case && set.numbers.is_empty() && set.booleans.is_empty() =>
            {
                Some(&set.texts)
            }
            _ => None,
        }
    }
}

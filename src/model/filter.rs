//! Conditions on an event's fields.

use std::cmp::Ordering;

use hashbrown::HashSet;
use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use utoipa::ToSchema;

use super::{Invalid, Number, Value};

const MAX_REGEX_BYTES: usize = 1 << 20;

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

/// A filter's op and value, ready to apply.
#[derive(Debug, Clone)]
pub struct Test {
    check: Check,
    negated: bool,
}

#[derive(Debug, Clone)]
enum Check {
    Equals { texts: HashSet<String>, numbers: Vec<Number>, booleans: Vec<&'static str> },
    Compares(Number, fn(Ordering) -> bool),
    Contains(String),
    StartsWith(String),
    EndsWith(String),
    Regex(Regex),
    Exists,
}

impl Filter {
    pub fn compile(&self) -> Result<Test, Invalid> {
        if self.field.is_empty() {
            return Err(Invalid::new("field", "must not be empty"));
        }
        let check = match self.op {
            Op::Eq | Op::Neq | Op::In | Op::NotIn => self.equality()?,
            Op::Gt => Check::Compares(self.number()?, Ordering::is_gt),
            Op::Gte => Check::Compares(self.number()?, Ordering::is_ge),
            Op::Lt => Check::Compares(self.number()?, Ordering::is_lt),
            Op::Lte => Check::Compares(self.number()?, Ordering::is_le),
            Op::Contains | Op::NotContains => Check::Contains(self.text()?),
            Op::StartsWith => Check::StartsWith(self.text()?),
            Op::EndsWith => Check::EndsWith(self.text()?),
            Op::Regex | Op::NotRegex => {
                let regex = RegexBuilder::new(&self.text()?).size_limit(MAX_REGEX_BYTES).build();
                Check::Regex(regex.map_err(|error| Invalid::new("value", error))?)
            }
            Op::Exists | Op::NotExists if matches!(self.value, Json::Null | Json::Bool(true)) => Check::Exists,
            Op::Exists | Op::NotExists => return Err(Invalid::new("value", "this op takes none")),
        };
        let negated = matches!(self.op, Op::Neq | Op::NotIn | Op::NotContains | Op::NotRegex | Op::NotExists);
        Ok(Test { check, negated })
    }

    /// Compiles the list under the key `filters`.
    pub fn compile_all(filters: &[Self]) -> Result<Vec<Test>, Invalid> {
        let compile = |(at, filter): (usize, &Self)| filter.compile().map_err(|e| e.within(format!("filters[{at}]")));
        filters.iter().enumerate().map(compile).collect()
    }

    fn equality(&self) -> Result<Check, Invalid> {
        let (mut texts, mut numbers, mut booleans) = (HashSet::new(), Vec::new(), Vec::new());
        for value in self.value.as_array().map_or(std::slice::from_ref(&self.value), Vec::as_slice) {
            match value {
                Json::String(text) => drop(texts.insert(text.clone())),
                Json::Number(number) => numbers.extend(Number::parse(&number.to_string())),
                Json::Bool(truth) => booleans.push(if *truth { "true" } else { "false" }),
                _ => return Err(Invalid::new("value", "must be a string, a number, a boolean or a list of them")),
            }
        }
        Ok(Check::Equals { texts, numbers, booleans })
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

impl Test {
    pub fn holds(&self, value: Value<'_>) -> bool {
        let found = match &self.check {
            Check::Equals { texts, numbers, booleans } => value.any(|text| {
                texts.contains(text)
                    || numbers.iter().any(|number| number.ordering_of(text) == Some(Ordering::Equal))
                    || booleans.iter().any(|word| text.eq_ignore_ascii_case(word))
            }),
            Check::Compares(bound, wanted) => value.any(|text| bound.ordering_of(text).is_some_and(wanted)),
            Check::Contains(part) => value.any(|text| text.contains(part.as_str())),
            Check::StartsWith(part) => value.any(|text| text.starts_with(part.as_str())),
            Check::EndsWith(part) => value.any(|text| text.ends_with(part.as_str())),
            Check::Regex(regex) => value.any(|text| regex.is_match(text)),
            Check::Exists => value != Value::Missing,
        };
        found != self.negated
    }

    /// The only texts that pass, if the test is plain equality with strings. Such tests can be indexed.
    pub fn texts(&self) -> Option<&HashSet<String>> {
        match &self.check {
            Check::Equals { texts, numbers, booleans }
                if !self.negated && numbers.is_empty() && booleans.is_empty() =>
            {
                Some(texts)
            }
            _ => None,
        }
    }
}

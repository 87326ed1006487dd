//! What a query splits its entries by.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::invalid::{Invalid, at_most};
use super::names::check_combined_fields;
use super::number::Number;

const MAX_BUCKET_BOUNDS: usize = 100;
/// The keys of a segment in a response, which a segment's name would overwrite.
const RESERVED_NAMES: [&str; 2] = ["steps", "cohorts"];

/// The parts of a segment's label.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "SegmentsAsWritten", into = "SegmentsAsWritten")]
pub struct SegmentBy {
    parts: Vec<SegmentPart>,
    /// Each part's key in a response.
    names: Vec<String>,
}

/// A field of the entry event or an object, or a list of these.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
#[serde(
    expecting = "expected a name, an object with `field` (and `step`) or `trait`, and `buckets`; or a list of them"
)]
pub enum SegmentsAsWritten {
    Many(Vec<SegmentItem>),
    One(SegmentItem),
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum SegmentItem {
    Field(String),
    Part(SegmentPart),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct SegmentPart {
    /// Give this or `trait`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// The step whose events have the field; the entry if left out. Of several texts, the smallest stands.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<usize>,
    /// The user's current trait.
    #[serde(rename = "trait", skip_serializing_if = "Option::is_none")]
    pub user_trait: Option<String>,
    /// Ascending numbers. `[10, 50]` gives the labels `<10`, `10..50` and `>=50`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<f64>)]
    pub buckets: Vec<serde_json::Number>,
}

impl From<SegmentsAsWritten> for SegmentBy {
    fn from(written: SegmentsAsWritten) -> Self {
        let items = match written {
            SegmentsAsWritten::One(item) => vec![item],
            SegmentsAsWritten::Many(items) => items,
        };
        let part = |item| match item {
            SegmentItem::Field(field) => SegmentPart { field: Some(field), ..SegmentPart::default() },
            SegmentItem::Part(part) => part,
        };
        let parts: Vec<_> = items.into_iter().map(part).collect();
        let names =
            parts.iter().map(|part| part.field.clone().or(part.user_trait.clone()).unwrap_or_default()).collect();
        Self { parts, names }
    }
}

impl From<SegmentBy> for SegmentsAsWritten {
    fn from(by: SegmentBy) -> Self {
        Self::Many(by.parts.into_iter().map(SegmentItem::Part).collect())
    }
}

impl SegmentBy {
    /// By fields of the entry event.
    pub fn fields(fields: impl IntoIterator<Item = String>) -> Self {
        SegmentsAsWritten::Many(fields.into_iter().map(SegmentItem::Field).collect()).into()
    }

    pub fn parts(&self) -> &[SegmentPart] {
        &self.parts
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        let refuse = |problem: &str| Err(Invalid::new("segment_by", problem));
        if self.names.is_empty() || self.names.iter().any(String::is_empty) {
            return refuse("must not be empty");
        }
        check_combined_fields("segment_by", &self.names)?;
        for (part, name) in self.parts.iter().zip(&self.names) {
            if RESERVED_NAMES.contains(&name.as_str()) {
                return refuse(&format!("write {name:?} as \"properties.{name}\""));
            }
            if part.user_trait.is_some() && (part.field.is_some() || part.step.is_some()) {
                return refuse("a `trait` has no `field` and no `step`");
            }
            if self.parts.iter().zip(&self.names).any(|(other, other_name)| other_name == name && other != part) {
                return refuse(&format!("{name:?} stands twice, and a segment has one key for it"));
            }
            at_most("segment_by", part.buckets.len(), " bounds of buckets", MAX_BUCKET_BOUNDS)?;
            if !part.buckets.is_sorted_by(|low, high| low.as_f64() < high.as_f64()) {
                return refuse("`buckets` must ascend");
            }
        }
        Ok(())
    }
}

impl SegmentPart {
    /// Whether it is simply a field of the entry event.
    pub fn is_plain(&self) -> bool {
        self.reads_entry() && self.buckets.is_empty()
    }

    pub fn reads_entry(&self) -> bool {
        self.user_trait.is_none() && self.step.unwrap_or(0) == 0
    }
}

/// A part's `buckets`, ready to apply.
#[derive(Debug)]
pub struct Buckets {
    bounds: Vec<Number>,
    /// One more than the bounds.
    labels: Vec<String>,
}

impl Buckets {
    pub fn of(part: &SegmentPart) -> Self {
        // A number's shortest form: `10.0` is `10`.
        let text = |bound: &serde_json::Number| {
            bound.as_f64().filter(|_| bound.is_f64()).map_or(bound.to_string(), |it| it.to_string())
        };
        let texts: Vec<String> = part.buckets.iter().map(text).collect();
        let first = texts.first().map(|bound| format!("<{bound}"));
        let between = texts.windows(2).map(|pair| pair.join(".."));
        let last = texts.last().map(|bound| format!(">={bound}"));
        let labels = first.into_iter().chain(between).chain(last).collect();
        Self { bounds: texts.iter().filter_map(|text| Number::parse(text)).collect(), labels }
    }

    /// The text itself if there are no buckets; `None` if there are, and it is no number.
    #[inline]
    pub fn label<'a>(&'a self, text: &'a str) -> Option<&'a str> {
        let Some(first) = self.bounds.first() else { return Some(text) };
        first.ordering_of(text)?;
        let below = self.bounds.partition_point(|bound| bound.ordering_of(text).is_some_and(|order| order.is_ge()));
        Some(&self.labels[below])
    }
}

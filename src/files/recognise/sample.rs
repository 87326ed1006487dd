//! Some events from the start of a file, and the fields that they have.

use std::collections::BTreeSet;

use hashbrown::HashSet;

use super::names::{column_number, fold};
use crate::decode::{FieldName, FieldReader, Shape, each_field, json, unpack};
use crate::files::table::repeated_names;
use crate::files::text::excerpt;
use crate::model::Value;

/// Most decisions look at this many events, since every file pays for them.
pub const FEW_EVENTS: usize = 200;
pub const MANY_EVENTS: usize = 20_000;
pub const MAX_SAMPLE_BYTES: usize = 16 << 20;
const MAX_FIELDS: usize = 20_000;
/// Fields whose values are judged, when their names do not decide.
const MAX_JUDGED_FIELDS: usize = 300;

/// A field's text in each event of the sample.
pub type Texts = Vec<Option<String>>;

pub struct EventSample<'a> {
    /// Empty for JSON.
    pub columns: &'a [String],
    records: &'a [String],
    /// The records, unpacked.
    pub events: Vec<String>,
    /// The columns and dotted paths, in the order first seen.
    pub fields: Vec<String>,
    /// Each of those as [`fold`] gives it.
    folded: Vec<String>,
}

impl<'a> EventSample<'a> {
    pub fn new(columns: &'a [String], records: &'a [String], shape: &Shape, most_events: usize) -> Self {
        let mut events = Vec::new();
        let mut bytes = 0;
        for record in records.iter().filter(|record| record.starts_with('{') && json::validate(record).is_ok()) {
            unpack(shape, record, |event| {
                if let Ok(event) = event
                    && events.len() < most_events
                    && bytes < MAX_SAMPLE_BYTES
                {
                    bytes += event.len();
                    events.push(event.to_owned());
                }
            });
            if events.len() >= most_events || bytes >= MAX_SAMPLE_BYTES {
                break;
            }
        }
        let mut fields: Vec<_> = columns.iter().filter(|name| !name.is_empty()).cloned().collect();
        fields.extend(repeated_names(columns).into_iter().map(str::to_owned));
        let mut seen: HashSet<_> = fields.iter().cloned().collect();
        for event in &events {
            each_field(event, &mut |path, _| {
                if fields.len() < MAX_FIELDS && !seen.contains(path) {
                    seen.insert(path.to_owned());
                    fields.push(path.to_owned());
                }
            });
        }
        let folded = fields.iter().map(|field| fold(field)).collect();
        Self { columns, records, events, fields, folded }
    }

    /// The same records, unpacked in another way or further.
    pub fn again(&self, shape: &Shape, most_events: usize) -> Self {
        Self::new(self.columns, self.records, shape, most_events)
    }

    pub fn is_table(&self) -> bool {
        !self.columns.is_empty()
    }

    pub fn has(&self, path: &str) -> bool {
        self.fields.iter().any(|field| field == path)
    }

    /// Whether it has all that a name such as `{site}:{user}` reads.
    pub fn has_name(&self, name: &str) -> bool {
        self.has(name) || FieldName::parse(name).paths().iter().all(|path| self.has(path))
    }

    /// The fields that have one of these folded names, in their order.
    pub fn spelled<'s>(&'s self, folded: &'s [&str]) -> impl Iterator<Item = &'s String> {
        let same = move |name: &'s &str| self.fields.iter().zip(&self.folded).filter(move |(_, own)| own == name);
        folded.iter().flat_map(same).map(|(field, _)| field)
    }

    /// A name that the user gave, with each column's number or loose spelling in it replaced by the file's own.
    pub fn resolve(&self, name: &str) -> String {
        if self.has(name) {
            return name.to_owned();
        }
        FieldName::parse(name).with_paths(|path| {
            let folded = fold(path);
            let numbered = || self.columns.get(column_number(path)?).cloned();
            let loosely = || self.spelled(&[&folded]).next().filter(|_| !folded.is_empty()).cloned();
            if self.has(path) { None } else { numbered().or_else(loosely) }.unwrap_or_else(|| path.to_owned())
        })
    }

    /// The fields that may be a part of the event though their names do not say so.
    pub fn other_fields(&self) -> Vec<String> {
        let is_property = |field: &&String| field.starts_with("properties.") || field.starts_with("debezium.");
        self.fields.iter().filter(|field| !is_property(field)).take(MAX_JUDGED_FIELDS).cloned().collect()
    }

    /// The top-level keys under which some event has a value that passes.
    pub fn keys_with(&self, test: impl Fn(&str) -> bool) -> Vec<String> {
        let members = self.events.iter().flat_map(|event| json::members(event));
        let keys = members.filter(|(_, value)| test(value)).map(|(key, _)| key.into_owned());
        keys.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The texts of each of `paths`.
    pub fn texts_of(&self, paths: &[String]) -> Vec<Texts> {
        let mut reader = FieldReader::new(paths);
        let mut columns = vec![Texts::new(); paths.len()];
        for event in &self.events {
            let values = reader.read(event.as_bytes());
            for (slot, column) in columns.iter_mut().enumerate() {
                column.push(match values.map(|values| values.get(slot)) {
                    Some(Value::Text(text)) => Some(text.to_owned()),
                    _ => None,
                });
            }
        }
        columns
    }

    /// For each event, the text of the first of `names` that has one. A joined name gives its first field's.
    pub fn first_texts(&self, names: &[String]) -> Texts {
        let paths: Vec<_> = names.iter().map(|name| FieldName::parse(name).paths()[0].to_owned()).collect();
        let columns = self.texts_of(&paths);
        (0..self.events.len()).map(|event| columns.iter().find_map(|column| column[event].clone())).collect()
    }

    /// A sentence that lists the fields.
    pub fn listing(&self) -> String {
        const SHOWN: usize = 60;
        let names: Vec<_> = self.fields.iter().take(SHOWN).map(|name| excerpt(name.as_bytes())).collect();
        let more = if self.fields.len() > SHOWN { ", …" } else { "" };
        format!("Found: {}{more}.", names.join(", "))
    }
}

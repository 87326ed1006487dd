//! Frequent fields as columns of their own, so that most questions never read a body.

use std::{collections::BTreeMap, sync::Arc};

use arrow_array::{ArrayRef, builder::StringBuilder};
use hashbrown::{HashMap, HashSet};
use parquet::file::metadata::KeyValue;
use xxhash_rust::xxh3::xxh3_64;

use super::checksums::footer_value;
use super::columns::name;
use super::parquet_file::ParquetFile;
use crate::decode::{FieldReader, each_field};
use crate::model::Value;

/// The footer's key for the JSON object that maps a field's name to the column that holds it.
const FOOTER_KEY: &str = "funneld.fields";
const MAX_COLUMNS: usize = 24;
/// Events choose their own keys, so these bound what they can cost. Any other field is read from the body.
const MAX_PATH_BYTES: usize = 128;
const MAX_PATH_PARTS: usize = 8;
const MAX_CANDIDATES: usize = 4096;

/// What a sample of bodies shows of one field.
#[derive(Default)]
struct FieldCandidate {
    count: usize,
    value_hashes: HashSet<u64>,
    longest_value: usize,
}

impl FieldCandidate {
    fn add(&mut self, json: &str) {
        self.count += 1;
        self.value_hashes.insert(xxh3_64(json.as_bytes()));
        self.longest_value = self.longest_value.max(json.len());
    }

    fn is_worth_a_column(&self, bodies: usize) -> bool {
        // A number is short, however many values it takes.
        let is_cheap = self.value_hashes.len() * 2 <= self.count || self.longest_value <= 8;
        is_cheap && self.count * 50 >= bodies
    }
}

/// The promoted columns of a file that is being written.
#[derive(Default)]
pub struct Promotion {
    columns: Vec<(String, StringBuilder)>,
    /// By slot. Each column's own path comes before its other spelling.
    spellings: Vec<Spelling>,
    reader: Option<FieldReader>,
}

/// A name under which queries may ask for a column's field: `properties.plan` and `plan` are two.
struct Spelling {
    field: String,
    column: usize,
    /// In every row so far, looking the name up in the body gives just what the column holds.
    exact: bool,
}

impl Promotion {
    /// Picks the fields that many of the sampled bodies have, and whose values repeat.
    pub fn choose<'a>(sample: impl ExactSizeIterator<Item = &'a str>) -> Self {
        let bodies = sample.len();
        let mut candidates = HashMap::<String, FieldCandidate>::new();
        for body in sample {
            each_field(body, &mut |path, json| {
                let is_scalar = !json.starts_with(['{', '[']) && json != "null";
                let has_plain_name = path.len() <= MAX_PATH_BYTES && path.split('.').count() <= MAX_PATH_PARTS;
                if is_scalar && has_plain_name && (candidates.len() < MAX_CANDIDATES || candidates.contains_key(path)) {
                    candidates.entry_ref(path).or_default().add(json);
                }
            });
        }
        let mut paths: Vec<_> = candidates.iter().filter(|(_, field)| field.is_worth_a_column(bodies)).collect();
        paths.sort_unstable_by_key(|(path, field)| (std::cmp::Reverse(field.count), *path));
        // SQL engines take column names in any letter case.
        let mut taken = HashSet::new();
        let paths = paths.into_iter().map(|(path, _)| path.as_str()).filter(|path| taken.insert(path.to_lowercase()));
        Self::of(paths.take(MAX_COLUMNS))
    }

    fn of<'a>(paths: impl Iterator<Item = &'a str>) -> Self {
        let mut columns = Vec::new();
        let mut spellings = Vec::new();
        for (column, path) in paths.enumerate() {
            columns.push((format!("{}{path}", name::FIELD), StringBuilder::new()));
            let other = path.strip_prefix("properties.").map_or_else(|| format!("properties.{path}"), str::to_owned);
            spellings.extend([path.to_owned(), other].map(|field| Spelling { field, column, exact: true }));
        }
        let fields: Vec<_> = spellings.iter().map(|spelling| spelling.field.clone()).collect();
        Self { reader: (!fields.is_empty()).then(|| FieldReader::new(&fields)), columns, spellings }
    }

    #[inline]
    pub fn append(&mut self, body: &str) {
        let Some(reader) = &mut self.reader else { return };
        let values = reader.read(body.as_bytes());
        let mut held = None;
        for (slot, spelling) in self.spellings.iter_mut().enumerate() {
            let value = values.map_or(Value::Missing, |values| values.get(slot));
            if slot % 2 == 0 {
                held = if let Value::Text(text) = value { Some(text) } else { None };
                self.columns[spelling.column].1.append_option(held);
            }
            spelling.exact &= value == held.map_or(Value::Missing, Value::Text);
        }
    }

    /// Takes the rows appended since the last call.
    pub fn finish(&mut self) -> impl Iterator<Item = (&str, ArrayRef)> {
        self.columns.iter_mut().map(|(column, builder)| (column.as_str(), Arc::new(builder.finish()) as ArrayRef))
    }

    pub fn footer_entry(&self) -> KeyValue {
        let exact = self.spellings.iter().filter(|spelling| spelling.exact);
        let columns: BTreeMap<_, _> =
            exact.map(|spelling| (&spelling.field, &self.columns[spelling.column].0)).collect();
        KeyValue::new(FOOTER_KEY.to_owned(), serde_json::json!(columns).to_string())
    }
}

/// The column that holds each of `fields`, if the file has one for them all.
pub fn promoted_columns(file: &ParquetFile, fields: &[String]) -> Option<Vec<String>> {
    if fields.is_empty() {
        return Some(Vec::new());
    }
    let columns: BTreeMap<String, String> = serde_json::from_str(footer_value(file.metadata(), FOOTER_KEY)?).ok()?;
    fields.iter().map(|field| columns.get(field).cloned()).collect()
}

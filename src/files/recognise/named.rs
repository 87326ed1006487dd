//! Makes sure that the fields which the user named do occur. A misspelt `--user-field` would otherwise leave every
//! event to its anonymous id, and give numbers that look right.

use anyhow::{Result, bail};

use super::names::PARTS;
use super::outcome::Recognition;
use crate::decode::{FieldName, Settings, Shape, each_field, enriched_tsv_as_json, json, unpack};

#[derive(Debug, Clone)]
pub struct NamedFields(Vec<NamedField>);

#[derive(Debug, Clone)]
struct NamedField {
    flag: &'static str,
    name: String,
    /// The paths that the name reads and no record has had yet.
    missing: Vec<String>,
}

impl NamedFields {
    pub fn of(settings: &Settings) -> Self {
        let mut fields = Vec::new();
        for part in PARTS {
            for name in part.given(settings).unwrap_or_default() {
                let missing = FieldName::parse(&name).paths().into_iter().map(str::to_owned).collect();
                fields.push(NamedField { flag: part.flag, name, missing });
            }
        }
        Self(fields)
    }

    pub fn note_found(&mut self, recognition: &Recognition) {
        for field in
            self.0.iter_mut().filter(|field| recognition.is_stored || recognition.found_names.contains(&field.name))
        {
            field.missing.clear();
        }
    }

    pub fn has_missing(&self) -> bool {
        self.0.iter().any(|field| !field.missing.is_empty())
    }

    /// A quick test of whether JSON text can hold a missing field. JSON may escape any but plain letters.
    pub fn may_be_in(&self, text: &[u8]) -> bool {
        self.0.iter().flat_map(|field| &field.missing).any(|path| {
            let longest_plain =
                path.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').max_by_key(|run| run.len());
            memchr::memmem::find(text, longest_plain.unwrap_or_default().as_bytes()).is_some()
        })
    }

    pub fn look_in(&mut self, shape: &Shape, record: &[u8]) {
        if !self.has_missing() {
            return;
        }
        if let Some((columns, json)) = enriched_tsv_as_json(record) {
            for field in &mut self.0 {
                field.missing.retain(|path| !columns.contains(path));
            }
            return self.look_in(shape, json.as_bytes());
        }
        if !self.may_be_in(record) {
            return;
        }
        let Some(record) = str::from_utf8(record).ok().filter(|record| json::validate(record).is_ok()) else { return };
        unpack(shape, record.trim(), |event| {
            each_field(event.unwrap_or_default(), &mut |path, _| {
                for field in &mut self.0 {
                    field.missing.retain(|missing| missing != path);
                }
            });
        });
    }

    /// Takes on what a copy has found.
    pub fn merge(&mut self, other: &Self) {
        for (own, other) in self.0.iter_mut().zip(&other.0) {
            own.missing.retain(|path| other.missing.contains(path));
        }
    }

    /// Fails if none of a flag's fields occurred. Gives a warning for each fallback that did not.
    pub fn check(&self) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for NamedField { flag, name, .. } in self.0.iter().filter(|field| !field.missing.is_empty()) {
            if !self.0.iter().any(|other| other.flag == *flag && other.missing.is_empty()) {
                bail!("no record has the field {name:?}, which --{flag} names");
            }
            warnings.push(format!("No record has the field {name:?}, which --{flag} names."));
        }
        Ok(warnings)
    }
}

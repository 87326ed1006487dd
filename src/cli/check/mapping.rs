//! What the sampled records say of the mapping: the flags that they need, and named fields that they lack.

use super::findings::Findings;
use crate::decode::{Record, Settings, Shape};
use crate::files::{FileReader, FirstRecords, Hints, NamedFields, Recognition};

pub struct MappingCheck {
    given: Settings,
    /// That of the topic, or of the file being sampled.
    shape: Shape,
    named: NamedFields,
    first: FirstRecords,
    /// How `run` reads the first file. It takes a topic's records as the settings say.
    of_file: Option<Recognition>,
}

impl MappingCheck {
    pub fn new(given: &Settings) -> Self {
        let first = FirstRecords::default();
        Self { given: given.clone(), shape: given.shape(), named: NamedFields::of(given), first, of_file: None }
    }

    pub fn begin_file(&mut self, reader: &FileReader) {
        self.shape = reader.layout.settings.shape();
        self.named.note_found(&reader.recognition);
        if self.of_file.is_none() {
            self.of_file = Some(reader.recognition.clone());
            self.first = FirstRecords::new(reader.columns());
            reader.first_records(|record| self.first.push(record));
        }
    }

    /// `record` must be free of any schema's framing.
    pub fn add(&mut self, record: Record) {
        self.named.look_in(&self.shape, record.value);
        if self.of_file.is_none() {
            self.first.push(record);
        }
    }

    /// `event_types` are those that the funnels ask for.
    pub fn report(&self, event_types: Vec<String>, findings: &mut Findings) {
        for warning in findings.of("mapping", self.named.check()).unwrap_or_default() {
            findings.warn("mapping", warning);
        }
        let of_file = self.of_file.clone().unwrap_or_default();
        if !of_file.is_empty() {
            findings.ok("mapping", &of_file);
        }
        for warning in &of_file.warnings {
            findings.warn("mapping", warning);
        }
        match self.first.recognise(&self.given, &Hints { event_types, ..Hints::default() }) {
            Ok((_, found)) if found.flags.iter().any(|flag| !of_file.flags.contains(flag)) => {
                findings.warn("mapping", format!("the records look as if they need {}", found.flags.join(" ")));
            }
            Ok((_, found)) if self.of_file.is_none() && !found.is_empty() => findings.ok("mapping", found),
            Ok(_) => {}
            Err(error) => findings.warn("mapping", format!("{error:#}")),
        }
    }
}

//! What recognising a file found, in a form for people.

use std::fmt;

use clap::ValueEnum;

use super::names::PARTS;
use crate::decode::{Preset, Settings};

#[derive(Debug, Clone, Default)]
pub struct Recognition {
    /// The file is one of funneld's own, to which no mapping applies.
    pub(super) is_stored: bool,
    pub(super) preset: Option<Preset>,
    /// For each part, the names that the file's first records have, or that the user gave.
    pub(super) user: Vec<String>,
    pub(super) anonymous: Vec<String>,
    pub(super) event_type: Vec<String>,
    pub(super) time: Vec<String>,
    pub(super) received: Vec<String>,
    /// The first records have some event type that the question asks for.
    pub(super) has_wanted_types: bool,
    /// Those of the names that the user gave which the first records have.
    pub(super) found_names: Vec<String>,
    /// The flags and keys with which a topic of such records would be read in the same way.
    pub flags: Vec<String>,
    pub warnings: Vec<String>,
}

impl Recognition {
    pub(in crate::files) fn of_stored_events() -> Self {
        Self { is_stored: true, ..Self::default() }
    }

    /// Whether no record was there to be recognised.
    pub fn is_empty(&self) -> bool {
        self.event_type.is_empty() && !self.is_stored
    }

    /// Whether two files take a part from different fields. One may just lack a fallback that the other has.
    pub(in crate::files) fn differs_from(&self, other: &Self) -> bool {
        let differ = |own: &[String], other: &[String]| {
            !own.is_empty() && !other.is_empty() && !own.iter().any(|name| other.contains(name))
        };
        let same_vendor = self.preset.is_some() && self.preset == other.preset;
        !same_vendor
            && (differ(&self.user, &other.user)
                || differ(&self.event_type, &other.event_type)
                || differ(&self.time, &other.time))
    }
}

/// The sentence that says which fields were taken.
impl fmt::Display for Recognition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_stored {
            return f.write_str(
                "Reading funneld's stored events, with the users, types and times that they were stored with.",
            );
        }
        let list = |names: &[&[String]]| {
            names.concat().iter().map(|name| format!("{name:?}")).collect::<Vec<_>>().join(", else ")
        };
        let vendor = self.preset.map_or(String::new(), |preset| format!(", by the preset {}", flag_value(&preset)));
        let user = list(&[&self.user, &self.anonymous]);
        let event_type = list(&[&self.event_type]);
        let time = match list(&[&self.time, &self.received]) {
            none if none.is_empty() => "the Kafka record".to_owned(),
            names => names,
        };
        write!(f, "Reading the user from {user}; the event type from {event_type}; the time from {time}{vendor}.")
    }
}

fn flag_value(value: &impl ValueEnum) -> String {
    value.to_possible_value().map_or(String::new(), |value| value.get_name().to_owned())
}

/// The flags that turn `given` into `found`. Of each part's names, only those that `is_present` are spelled out.
pub fn flags(given: &Settings, found: &Settings, is_present: impl Fn(&str) -> bool) -> Vec<String> {
    let mut flags = Vec::new();
    let mut add = |flag: &str, value: &str| flags.push(format!("--{flag} {}", shell_word(value)));
    if let Some(envelope) = found.envelope.filter(|_| given.envelope.is_none()) {
        add("envelope", &flag_value(&envelope));
    }
    if let Some(preset) = found.preset.filter(|_| given.preset.is_none()) {
        add("preset", &flag_value(&preset));
    }
    if let Some(keys) = found.events_field.as_ref().filter(|_| given.events_field.is_none()) {
        for key in keys.names() {
            add("events-field", key);
        }
    }
    for part in PARTS {
        if let Some(names) = part.given(found).filter(|names| Some(names) != part.given(given).as_ref()) {
            for name in names.iter().filter(|name| is_present(name)) {
                add(part.flag, name);
            }
        }
    }
    if let Some(keys) = found.json_fields.as_ref().filter(|_| given.json_fields.is_none()) {
        for key in keys {
            add("json-field", key);
        }
    }
    if found.time_format != given.time_format {
        add("time-format", &found.time_format.to_string());
    }
    flags
}

/// Names come from events, and the flags are there to be pasted into a shell.
fn shell_word(text: &str) -> String {
    if !text.is_empty() && text.chars().all(|letter| letter.is_alphanumeric() || "_.-/:%".contains(letter)) {
        return text.to_owned();
    }
    format!("'{}'", text.replace(char::is_control, " ").replace('\'', r"'\''"))
}

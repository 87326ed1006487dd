//! The number by which a store knows the mapping that built its state.
//!
//! It depends only on what the user set, so that mending a preset or a default never makes a store unusable. The user's
//! keys are laid over a table that never changes: the presets and defaults of format 1. The result is therefore also the
//! number that format 1 stored for the same settings. A newer key is hashed only if it is set.

use serde_json::{Value as Json, json};
use xxhash_rust::xxh3::xxh3_64;

use super::settings::Settings;
use crate::model::OneOrMany;

/// Never edit this file: the order of its keys is part of the hash too.
const FORMAT_1: &str = include_str!("format_1_defaults.json");

impl Settings {
    pub fn fingerprint(&self) -> u64 {
        let given = self.placeholder_ids.clone();
        let placeholders = given.unwrap_or_else(|| names(&format_1_defaults()["placeholders"]));
        let mut placeholders: Vec<_> = placeholders.iter().map(|id| id.to_ascii_lowercase()).collect();
        placeholders.sort();
        let times = (&self.time_format, self.timezone.as_deref().unwrap_or("UTC"), self.max_clock_skew);
        let mut hashed = vec![self.over_format_1_preset(), json!(placeholders), json!(times)];
        hashed.extend(self.envelope.map(|envelope| json!({"envelope": envelope})));
        xxh3_64(json!(hashed).to_string().as_bytes())
    }

    /// The fields whose time format 1 compared the copies of an event by.
    pub(super) fn format_1_timestamp(&self) -> Vec<String> {
        names(&self.over_format_1_preset()["timestamp"])
    }

    fn over_format_1_preset(&self) -> Json {
        let defaults = format_1_defaults();
        let mut shape = defaults["standard"].clone();
        if let Some(preset) = self.preset.map(|preset| json!(preset)) {
            let name = preset.as_str().unwrap_or_default();
            let name = defaults["same_as"][name].as_str().unwrap_or(name);
            match defaults["presets"][name].as_object() {
                Some(changes) => {
                    for (key, value) in changes {
                        shape[key] = value.clone();
                    }
                }
                None => shape["preset"] = json!(name),
            }
        }
        let list = |names: &Option<OneOrMany>| json!(names.as_ref().map(OneOrMany::names));
        let given = [
            ("tenant", list(&self.tenant_field)),
            ("default_tenant", json!(self.default_tenant)),
            ("user", list(&self.user_field)),
            ("anonymous", list(&self.anonymous_field)),
            ("event_type", list(&self.event_field)),
            ("id", list(&self.id_field)),
            ("timestamp", list(&self.time_field)),
            ("received_at", list(&self.received_field)),
            ("sent_at", json!(self.time_field.as_ref().map(|_| json!([])))),
            ("aliases", json!(self.aliases)),
            ("events", list(&self.events_field)),
            ("json_fields", json!(self.json_fields)),
            ("key_value_fields", json!(self.key_value_fields)),
            ("properties", list(&self.properties_field)),
        ];
        for (key, value) in given.into_iter().filter(|(_, value)| !value.is_null()) {
            shape[key] = value;
        }
        shape
    }
}

fn format_1_defaults() -> Json {
    serde_json::from_str(FORMAT_1).expect("the table is JSON")
}

fn names(list: &Json) -> Vec<String> {
    serde_json::from_value(list.clone()).expect("the table has a list of names here")
}

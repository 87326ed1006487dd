//! The `[events]` section: where events keep their parts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use xxhash_rust::xxh3::xxh3_64;

use super::{Preset, TimeFormat, registry};
use crate::model::{Duration, HOUR, OneOrMany};

const PLACEHOLDERS: [&str; 14] = [
    "undefined",
    "null",
    "none",
    "anonymous",
    "guest",
    "unknown",
    "[object Object]",
    "00000000-0000-0000-0000-000000000000",
    "nil",
    "nan",
    "na",
    "n/a",
    "(not set)",
    "$posthog_cookieless",
];

/// Where events keep their parts. Each `*_field` is a dotted path, or a list of them of which the first present
/// stands; `"{a}:{b}"` joins two fields. A key that is left out comes from the preset.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The vendor whose shape the events have.
    pub preset: Option<Preset>,
    /// The tenant. Without a preset, `tenant_id`.
    pub tenant_field: Option<OneOrMany>,
    /// The tenant of events that name none; `default` if left out.
    pub default_tenant: Option<String>,
    /// The user. Without a preset, `user_id`.
    pub user_field: Option<OneOrMany>,
    /// The device or visitor, before login. Without a preset, `anonymous_id`.
    pub anonymous_field: Option<OneOrMany>,
    /// The event's type. Without a preset, `event_type`.
    pub event_field: Option<OneOrMany>,
    /// The id that the copies of an event share. Without a preset, `event_id`.
    pub id_field: Option<OneOrMany>,
    /// When the event happened. Without a preset, `timestamp`.
    pub time_field: Option<OneOrMany>,
    /// When your servers got it. Without a preset, `received_at`.
    pub received_field: Option<OneOrMany>,
    /// A top-level key that holds the event, or a list of events. The record's other keys go to each of them.
    pub events_field: Option<OneOrMany>,
    /// Top-level keys whose strings hold JSON.
    pub json_fields: Option<Vec<String>>,
    /// Top-level keys that hold lists of `{"key": …, "value": …}`, to be read as objects.
    pub key_value_fields: Option<Vec<String>>,
    /// An object that also serves as `properties`.
    pub properties_field: Option<OneOrMany>,
    /// For each type of identify or alias event, the field that names the user's earlier id. `$identify` and
    /// `identify` never take an id that has identified before; other types do.
    pub aliases: Option<BTreeMap<String, String>>,
    /// User ids and anonymous ids that count as missing, in any letter case.
    pub placeholder_ids: Vec<String>,
    /// For times that are ambiguous: `dmy`, `mdy`, an epoch unit (`s`, `ms`, `us`, `ns`), `excel`, or a pattern
    /// such as `"%d/%m/%Y %H:%M"`.
    #[schema(value_type = String)]
    pub time_format: TimeFormat,
    /// The IANA zone of times that name none; UTC if left out.
    pub timezone: Option<String>,
    /// An event further than this ahead of its receipt takes the time of its receipt.
    pub max_clock_skew: Duration,
    /// The Confluent Schema Registry, for Avro, Protobuf and JSON Schema values.
    pub registry: registry::Settings,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            preset: None,
            tenant_field: None,
            default_tenant: None,
            user_field: None,
            anonymous_field: None,
            event_field: None,
            id_field: None,
            time_field: None,
            received_field: None,
            events_field: None,
            json_fields: None,
            key_value_fields: None,
            properties_field: None,
            aliases: None,
            placeholder_ids: PLACEHOLDERS.map(String::from).into(),
            time_format: TimeFormat::Auto,
            timezone: None,
            max_clock_skew: Duration(HOUR),
            registry: registry::Settings::default(),
        }
    }
}

impl Settings {
    /// A hash of all that changes which events come out. Writing out a default does not change it.
    pub fn fingerprint(&self) -> u64 {
        let mut placeholders: Vec<_> = self.placeholder_ids.iter().map(|id| id.to_ascii_lowercase()).collect();
        if self.placeholder_ids == PLACEHOLDERS {
            // Stores of format 1 were made when the default was these eight.
            placeholders.truncate(8);
        }
        placeholders.sort();
        let times = (&self.time_format, self.timezone.as_deref().unwrap_or("UTC"), self.max_clock_skew);
        xxh3_64(serde_json::json!([self.shape(), placeholders, times]).to_string().as_bytes())
    }
}

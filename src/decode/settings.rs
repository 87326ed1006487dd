//! The `[events]` section: where events keep their parts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::preset::Preset;
use super::registry;
use super::shape::{ConnectorEnvelope, Shape};
use super::time::TimeFormat;
use crate::model::{Duration, HOUR, Millis, OneOrMany};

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
    /// What a connector has put around each event: `connect` or `debezium`.
    pub envelope: Option<ConnectorEnvelope>,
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
    /// User ids and anonymous ids that count as missing, in any letter case. If left out, these are
    /// `undefined`, `NA`, `guest` and [the like](events.md#the-parts-of-an-event).
    pub placeholder_ids: Option<Vec<String>>,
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
    /// Of text files that are not UTF-8 and have no byte-order mark, such as `windows-1252`.
    pub encoding: Option<String>,
    /// The sheet to read in an xlsx workbook, if several could hold the events.
    pub sheet: Option<String>,
    /// Not a key: the store gives it. Events up to this clock are compared with their copies as format 1 compared them.
    #[serde(skip)]
    pub format_1_clock: Option<Millis>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            preset: None,
            envelope: None,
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
            placeholder_ids: None,
            time_format: TimeFormat::Auto,
            timezone: None,
            max_clock_skew: Duration(HOUR),
            registry: registry::Settings::default(),
            encoding: None,
            sheet: None,
            format_1_clock: None,
        }
    }
}

impl Settings {
    pub fn shape(&self) -> Shape {
        let mut shape = self.preset.map_or_else(Shape::standard, Preset::shape);
        if self.envelope == Some(ConnectorEnvelope::Debezium) {
            // A snapshot or an update sends a row again, and its key shows that.
            shape.id.push("id".to_owned());
        }
        let chosen = [
            (&mut shape.tenant, &self.tenant_field),
            (&mut shape.user, &self.user_field),
            (&mut shape.anonymous, &self.anonymous_field),
            (&mut shape.event_type, &self.event_field),
            (&mut shape.id, &self.id_field),
            (&mut shape.timestamp, &self.time_field),
            (&mut shape.received_at, &self.received_field),
            (&mut shape.events, &self.events_field),
            (&mut shape.properties, &self.properties_field),
        ];
        for (names, chosen) in chosen {
            if let Some(chosen) = chosen {
                *names = chosen.names().to_vec();
            }
        }
        // The time in a field that the user names is taken as it is.
        if self.time_field.is_some() {
            shape.device_time.clear();
            shape.sent_at.clear();
        }
        Shape {
            envelope: self.envelope,
            default_tenant: self.default_tenant.clone().unwrap_or(shape.default_tenant),
            aliases: self.aliases.clone().unwrap_or(shape.aliases),
            json_fields: self.json_fields.clone().unwrap_or(shape.json_fields),
            key_value_fields: self.key_value_fields.clone().unwrap_or(shape.key_value_fields),
            ..shape
        }
    }

    pub fn placeholders(&self) -> Vec<String> {
        self.placeholder_ids.clone().unwrap_or_else(|| PLACEHOLDERS.map(String::from).into())
    }
}

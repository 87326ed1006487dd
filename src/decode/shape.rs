//! The shapes that vendors give their events.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Settings;
use crate::model::{DEFAULT_TENANT, OneOrMany};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Preset {
    Segment,
    Rudderstack,
    Jitsu,
    Posthog,
    Amplitude,
    Mixpanel,
    Snowplow,
    Ga4,
}

/// The settings laid over their preset. In each list of names, the first that is present stands.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Shape {
    pub tenant: Vec<String>,
    pub default_tenant: String,
    pub user: Vec<String>,
    pub anonymous: Vec<String>,
    pub event_type: Vec<String>,
    pub id: Vec<String>,
    pub timestamp: Vec<String>,
    pub received_at: Vec<String>,
    /// The device's clock when it sent the event, which shows how far off that clock is.
    pub sent_at: Vec<String>,
    /// For an event with no timestamp, its age in milliseconds when it was received.
    pub age: Vec<String>,
    pub aliases: BTreeMap<String, String>,
    /// Set where the user field holds anonymous ids too: bare, or behind this prefix.
    pub anonymous_prefix: Option<String>,
    pub events: Vec<String>,
    pub json_fields: Vec<String>,
    pub key_value_fields: Vec<String>,
    pub properties: Vec<String>,
    /// Whether a record may be a line of Snowplow's enriched TSV.
    pub enriched_tsv: bool,
}

impl Settings {
    pub fn shape(&self) -> Shape {
        let mut shape = self.preset.map_or_else(Shape::standard, Preset::shape);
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
            *names = chosen.as_ref().map_or(&names[..], OneOrMany::names).to_vec();
        }
        if self.time_field.is_some() {
            shape.sent_at.clear();
        }
        Shape {
            default_tenant: self.default_tenant.clone().unwrap_or(shape.default_tenant),
            aliases: self.aliases.clone().unwrap_or(shape.aliases),
            json_fields: self.json_fields.clone().unwrap_or(shape.json_fields),
            key_value_fields: self.key_value_fields.clone().unwrap_or(shape.key_value_fields),
            ..shape
        }
    }
}

impl Shape {
    fn standard() -> Self {
        Self {
            tenant: names(["tenant_id"]),
            default_tenant: DEFAULT_TENANT.to_owned(),
            user: names(["user_id"]),
            anonymous: names(["anonymous_id"]),
            event_type: names(["event_type"]),
            id: names(["event_id"]),
            timestamp: names(["timestamp"]),
            received_at: names(["received_at"]),
            ..Self::default()
        }
    }

    /// The keys whose presence means that a record must be unpacked before it is read.
    pub fn packed(&self) -> impl Iterator<Item = &String> {
        [&self.events, &self.json_fields, &self.key_value_fields, &self.properties].into_iter().flatten()
    }

    fn parts(&self) -> impl Iterator<Item = &String> {
        let Self { tenant, user, anonymous, event_type, id, timestamp, received_at, .. } = self;
        [tenant, user, anonymous, event_type, id, timestamp, received_at].into_iter().flatten()
    }

    /// Every name that an event's parts may be read from.
    pub fn paths(&self) -> impl Iterator<Item = &String> {
        let others = [&self.sent_at, &self.age, &self.events, &self.properties].into_iter().flatten();
        self.parts().chain(others).chain(self.aliases.values())
    }

    /// Whether each part of an event is simply some field's text.
    pub fn is_plain(&self) -> bool {
        let derived = self.parts().any(|name| name.contains(['{', '[']));
        let corrected = !self.sent_at.is_empty() || !self.age.is_empty();
        !derived && !corrected && self.packed().next().is_none() && self.aliases.is_empty() && !self.enriched_tsv
    }
}

impl Preset {
    fn shape(self) -> Shape {
        let standard = Shape::standard();
        match self {
            Self::Segment | Self::Rudderstack | Self::Jitsu => Shape {
                user: names(["userId"]),
                anonymous: names(["anonymousId"]),
                event_type: names(["event", "{type}:{name}", "type"]),
                id: names(["messageId"]),
                timestamp: names(["timestamp", "originalTimestamp"]),
                received_at: names(["receivedAt"]),
                aliases: aliases([("alias", "previousId")]),
                events: names(["batch", "httpPayload"]),
                ..standard
            },
            Self::Posthog => Shape {
                tenant: names(["team_id", "project_id", "token", "api_key", "$token", "properties.token"]),
                user: names(["distinct_id", "$distinct_id", "properties.distinct_id"]),
                anonymous: Vec::new(),
                event_type: names(["event"]),
                id: names(["uuid"]),
                received_at: names(["now", "created_at"]),
                sent_at: names(["sent_at"]),
                age: names(["offset"]),
                aliases: aliases([
                    ("$identify", "properties.$anon_distinct_id"),
                    ("$create_alias", "properties.alias"),
                    ("$merge_dangerously", "properties.alias"),
                ]),
                events: names(["data", "batch"]),
                json_fields: names(["properties", "person_properties"]),
                ..standard
            },
            Self::Amplitude => Shape {
                tenant: names(["app"]),
                anonymous: names(["device_id", "amplitude_id"]),
                id: names(["$insert_id", "insert_id", "uuid"]),
                timestamp: names(["event_time", "time", "client_event_time"]),
                received_at: names(["server_received_time"]),
                events: names(["events"]),
                json_fields: names(["event_properties", "user_properties"]),
                properties: names(["event_properties"]),
                ..standard
            },
            Self::Mixpanel => Shape {
                user: ["$distinct_ids[0]", "$identified_id", "$user_id", "distinct_id"]
                    .map(|name| format!("properties.{name}"))
                    .into(),
                anonymous: names(["properties.$device_id"]),
                anonymous_prefix: Some("$device:".to_owned()),
                event_type: names(["event"]),
                id: names(["properties.$insert_id"]),
                timestamp: names(["properties.time"]),
                // Its processing time is UTC even where `time` is local, so it cannot judge a clock.
                received_at: Vec::new(),
                aliases: aliases([
                    ("$identify", "properties.$anon_id"),
                    ("$create_alias", "properties.alias"),
                    ("$merge", "properties.$distinct_ids[1]"),
                ]),
                ..standard
            },
            Self::Snowplow => Shape {
                anonymous: names(["domain_userid", "network_userid"]),
                event_type: names(["se_action", "event_name", "event"]),
                id: names(["{event_id}:{event_fingerprint}", "event_id"]),
                timestamp: names(["true_tstamp", "derived_tstamp", "collector_tstamp"]),
                received_at: names(["collector_tstamp"]),
                json_fields: names(["contexts", "unstruct_event", "derived_contexts"]),
                properties: names(["unstruct_event.data.data"]),
                enriched_tsv: true,
                ..standard
            },
            Self::Ga4 => Shape {
                anonymous: names(["user_pseudo_id"]),
                event_type: names(["event_name"]),
                id: Vec::new(),
                timestamp: names(["event_timestamp"]),
                key_value_fields: names(["event_params", "user_properties"]),
                properties: names(["event_params"]),
                ..standard
            },
        }
    }
}

fn names<const N: usize>(names: [&str; N]) -> Vec<String> {
    names.map(String::from).into()
}

fn aliases<const N: usize>(fields: [(&str, &str); N]) -> BTreeMap<String, String> {
    fields.map(|(event_type, field)| (event_type.to_owned(), field.to_owned())).into()
}

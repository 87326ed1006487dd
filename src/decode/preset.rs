//! The shapes that vendors give their events.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::shape::{CORRECTED_TIMESTAMP, CopyRule, Shape, names};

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

impl Preset {
    pub(super) fn shape(self) -> Shape {
        let standard = Shape::standard();
        match self {
            Self::Segment | Self::Rudderstack => Shape {
                user: names(["userId"]),
                anonymous: names(["anonymousId"]),
                event_type: names(["event", "{type}:{name}", "type"]),
                id: names(["messageId"]),
                timestamp: names(["timestamp", "originalTimestamp"]),
                received_at: names(["receivedAt"]),
                device_time: names(["originalTimestamp"]),
                sent_at: names(["sentAt"]),
                copies: CopyRule::SameDeviceTime(names(["originalTimestamp"])),
                aliases: aliases([("alias", "previousId")]),
                events: names(["batch", "httpPayload"]),
                ..standard
            },
            // Its `timestamp` is the device's, and its servers leave it alone.
            Self::Jitsu => Shape { copies: CopyRule::SameTimestamp, ..Self::Segment.shape() },
            Self::Posthog => Shape {
                tenant: names(["team_id", "project_id", "token", "api_key", "$token", "properties.token"]),
                user: names(["distinct_id", "$distinct_id", "properties.distinct_id"]),
                anonymous: Vec::new(),
                event_type: names(["event"]),
                id: names(["uuid"]),
                timestamp: names([CORRECTED_TIMESTAMP, "timestamp"]),
                received_at: names(["now", "created_at"]),
                device_time: names(["timestamp"]),
                // Whether a `timestamp` is the device's depends on the topic, so only the id can be relied on.
                copies: CopyRule::SameDeviceTime(Vec::new()),
                correcting_wrapper: Some("data"),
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
                anonymous_prefix: Some("$device:"),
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
                copies: CopyRule::SameDeviceTime(names(["dvce_created_tstamp"])),
                properties: names(["unstruct_event.data.data", "unstruct_event_*"]),
                is_snowplow: true,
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

fn aliases<const N: usize>(fields: [(&str, &str); N]) -> BTreeMap<String, String> {
    fields.map(|(event_type, field)| (event_type.to_owned(), field.to_owned())).into()
}

//! Where events keep their parts, spelled out in full.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::field_name::FieldName;
use crate::model::DEFAULT_TENANT;

/// The key under which an unpacked event keeps the `timestamp` of its [`Shape::correcting_wrapper`].
pub const CORRECTED_TIMESTAMP: &str = "corrected_timestamp";

/// What a connector puts around each event.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum ConnectorEnvelope {
    /// Kafka Connect's JSON with schemas: the event is `payload`.
    Connect,
    /// Debezium's change events, with schemas or without: the event is the row `after` the change.
    Debezium,
}

/// What the copies of an event have in common, beside their user, id and type.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum CopyRule {
    #[default]
    SameTimestamp,
    /// For a vendor that works the timestamp out anew at each delivery: the time in these fields, or nothing more.
    SameDeviceTime(Vec<String>),
}

/// The settings laid over their preset. In each list of names, the first that is present stands.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Shape {
    pub tenant: Vec<String>,
    pub default_tenant: String,
    pub user: Vec<String>,
    pub anonymous: Vec<String>,
    pub event_type: Vec<String>,
    pub id: Vec<String>,
    pub timestamp: Vec<String>,
    pub received_at: Vec<String>,
    /// The last names of `timestamp`, if they hold a time by the device's clock that is still to be corrected.
    pub device_time: Vec<String>,
    /// The device's clock when it sent the event, which shows how far off that clock is.
    pub sent_at: Vec<String>,
    /// For an event with no timestamp, its age in milliseconds when it was received.
    pub age: Vec<String>,
    pub copies: CopyRule,
    pub aliases: BTreeMap<String, String>,
    /// Set where the user field holds anonymous ids too, behind this prefix.
    pub anonymous_prefix: Option<&'static str>,
    pub envelope: Option<ConnectorEnvelope>,
    /// The keys under which a record may hold its event, or a list of events.
    pub events: Vec<String>,
    /// One of those, beside which a record has the event's `timestamp` as the server has corrected it.
    pub correcting_wrapper: Option<&'static str>,
    pub json_fields: Vec<String>,
    pub key_value_fields: Vec<String>,
    /// A name that ends in `*` stands for any top-level key that starts so.
    pub properties: Vec<String>,
    /// A record may be a line of Snowplow's enriched TSV.
    pub is_snowplow: bool,
}

impl Shape {
    pub(super) fn standard() -> Self {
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

    /// The keys that hold a record's event, outermost first.
    pub(super) fn envelope_keys(&self) -> &'static [&'static str] {
        match self.envelope {
            None => &[],
            Some(ConnectorEnvelope::Connect) => &["payload"],
            Some(ConnectorEnvelope::Debezium) => &["payload", "after"],
        }
    }

    /// Whether some records must be unpacked before they are read.
    pub fn is_packed(&self) -> bool {
        let lists = [&self.events, &self.json_fields, &self.key_value_fields, &self.properties];
        self.envelope.is_some() || lists.iter().any(|names| !names.is_empty())
    }

    fn parts(&self) -> impl Iterator<Item = &String> {
        let Self { tenant, user, anonymous, event_type, id, timestamp, received_at, .. } = self;
        [tenant, user, anonymous, event_type, id, timestamp, received_at].into_iter().flatten()
    }

    /// Every name that an event's parts may be read from.
    pub fn paths(&self) -> impl Iterator<Item = &String> {
        let compared = match &self.copies {
            CopyRule::SameTimestamp => &[][..],
            CopyRule::SameDeviceTime(names) => names,
        };
        let others = [&self.sent_at, &self.age, &self.events, &self.properties].into_iter().flatten();
        self.parts().chain(others).chain(compared).chain(self.aliases.values())
    }

    /// Whether each part of an event is simply some field's text.
    pub fn is_plain(&self) -> bool {
        let is_derived = self.parts().any(|name| !matches!(FieldName::parse(name), FieldName::Path(_)));
        let is_corrected = !self.sent_at.is_empty() || !self.age.is_empty() || self.copies != CopyRule::SameTimestamp;
        !is_derived && !is_corrected && !self.is_packed() && self.aliases.is_empty() && self.anonymous_prefix.is_none()
    }
}

pub(super) fn names<const N: usize>(names: [&str; N]) -> Vec<String> {
    names.map(String::from).into()
}

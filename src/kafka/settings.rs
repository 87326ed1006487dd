//! The `[kafka]` section.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::model::{Calendar, Millis, TimeRange, rfc3339};

/// The topic that events are read from, and the topics that funneld writes.
#[derive(Clone, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Bootstrap servers, as `host:port,host:port`.
    pub brokers: Option<String>,
    /// The topic of events. It must keep each user on one partition.
    pub topic: Option<String>,
    /// Processes with the same group and store share the topic's partitions.
    pub group: String,
    /// A name that this process keeps across restarts, such as its pod's. It then gets its partitions back without a
    /// rebalance, if it returns within `session.timeout.ms`.
    pub instance_id: Option<String>,
    /// Where the very first start begins: `earliest`, `latest` or a time. Later starts go on from their checkpoints.
    #[schema(value_type = String)]
    pub start: Start,
    /// A topic for rejected records.
    pub dead_letter_topic: Option<String>,
    /// A topic for the outcomes of funnels that have `outcomes: true`.
    pub outcomes_topic: Option<String>,
    /// The AWS region of an MSK cluster that is signed in to with IAM. Credentials are found as for an `s3://` store.
    pub msk_iam_region: Option<String>,
    /// librdkafka properties, such as `"security.protocol" = "sasl_ssl"`. `-X key=value` sets one too, and so does an
    /// environment variable such as `FUNNELD_KAFKA_X_SASL_PASSWORD`.
    pub options: BTreeMap<String, String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            brokers: None,
            topic: None,
            group: "funneld".to_owned(),
            instance_id: None,
            start: Start::Earliest,
            dead_letter_topic: None,
            outcomes_topic: None,
            msk_iam_region: None,
            options: BTreeMap::new(),
        }
    }
}

impl Settings {
    pub fn topic(&self) -> &str {
        self.topic.as_deref().unwrap_or_default()
    }
}

/// Leaves the options out, since they hold passwords.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").field("brokers", &self.brokers).field("topic", &self.topic).finish_non_exhaustive()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Start {
    Earliest,
    Latest,
    At(Millis),
}

impl FromStr for Start {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text, TimeRange::Between { start: Some(text.to_owned()), end: None }.bounds(&Calendar::UTC, 0)) {
            ("earliest", _) => Ok(Self::Earliest),
            ("latest", _) => Ok(Self::Latest),
            (_, Ok((Some(time), _))) => Ok(Self::At(time)),
            _ => Err(format!("{text:?} is not `earliest`, `latest`, a date or an RFC 3339 time")),
        }
    }
}

impl TryFrom<String> for Start {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Start> for String {
    fn from(start: Start) -> Self {
        match start {
            Start::Earliest => "earliest".to_owned(),
            Start::Latest => "latest".to_owned(),
            Start::At(time) => rfc3339(time),
        }
    }
}

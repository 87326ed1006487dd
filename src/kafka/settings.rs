//! The `[kafka]` section.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::model::{Calendar, Millis, OneOrMany, TimeRange, rfc3339};

/// The topics that events are read from, and the topics that funneld writes.
#[derive(Clone, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Bootstrap servers, as `host:port,host:port`.
    pub brokers: Option<String>,
    /// The topic of events, or a list of them. They may be keyed in any way; keyed by user is fastest. Topics can be
    /// added and removed later, all but the first.
    pub topic: Option<OneOrMany>,
    /// The topic through which partitions pass events and links to each other; `<group>-exchange` if left out. It is
    /// created when it is first needed.
    pub exchange_topic: Option<String>,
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
            exchange_topic: None,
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
    pub fn topics(&self) -> &[String] {
        self.topic.as_ref().map_or(&[], OneOrMany::names)
    }

    /// The first topic. The consumer group places its partitions, and the other inputs go with them.
    pub fn topic(&self) -> &str {
        self.topics().first().map_or("", String::as_str)
    }

    pub fn exchange_topic(&self) -> String {
        let is_legal = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
        let by_default = || format!("{}-exchange", self.group.replace(|letter| !is_legal(letter), "-"));
        self.exchange_topic.clone().unwrap_or_else(by_default)
    }

    /// Refuses topics that would have funneld read what it writes.
    pub fn check_topics(&self) -> anyhow::Result<()> {
        anyhow::ensure!(!self.topics().is_empty(), "no Kafka topic was given: use --topic");
        let exchange = self.exchange_topic();
        let written = self.dead_letter_topic.iter().chain(&self.outcomes_topic);
        if let Some(topic) = written.clone().chain([&exchange]).find(|topic| self.topics().contains(topic)) {
            anyhow::bail!("dead letters, outcomes and the exchange must not go to the topic of events, {topic}");
        }
        anyhow::ensure!(
            written.into_iter().all(|topic| *topic != exchange),
            "the exchange needs topic {exchange} to itself"
        );
        if let Some(topic) = itertools::Itertools::duplicates(self.topics().iter()).next() {
            anyhow::bail!("topic {topic} is given twice");
        }
        Ok(())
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

//! How long a topic keeps its records, and whether it keeps them all.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};

use super::Settings;
use super::client::{Errors, TIMEOUT, create};
use crate::model::Millis;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TopicConfig {
    topic: String,
    is_compacted: bool,
    /// None if records are kept for ever.
    pub retention: Option<Millis>,
}

impl TopicConfig {
    /// Blocks for a few seconds at most. A failure is no reason to stop: reading a topic needs no right to its
    /// configuration, and some services never tell it.
    pub fn fetch(settings: &Settings, topic: &str) -> Result<Self> {
        let admin: Arc<AdminClient<Errors>> = create(settings, &[], &[], Errors::default())?;
        let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
        let unknown = || format!("cannot tell whether topic {topic} is compacted");
        let answers = futures::executor::block_on(admin.describe_configs(&[ResourceSpecifier::Topic(topic)], &options));
        let config = answers.with_context(unknown)?.pop().with_context(unknown)?.with_context(unknown)?;
        let value = |name| config.get(name).and_then(|entry| entry.value.as_deref());
        // A refusal comes as a list with no entries.
        let policy = value("cleanup.policy").context("that takes the DescribeConfigs right").with_context(unknown)?;
        let retention = value("retention.ms").and_then(|text| text.parse().ok());
        Ok(Self {
            topic: topic.to_owned(),
            is_compacted: policy.contains("compact"),
            retention: retention.filter(|&millis| millis >= 0 && policy.contains("delete")),
        })
    }

    pub fn refuse_compacted(&self) -> Result<()> {
        ensure!(
            !self.is_compacted,
            "topic {} is compacted, so Kafka keeps only the last record of each key, and events would go uncounted. \
             Set its cleanup.policy to delete",
            self.topic
        );
        Ok(())
    }
}

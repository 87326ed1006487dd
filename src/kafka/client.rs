//! What all of the process's Kafka clients have in common.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::{ClientConfig, ClientContext, error::KafkaError};

use super::Settings;

pub(super) const TIMEOUT: Duration = Duration::from_secs(3);

/// Properties that exactness rests on. Offsets are kept with the state, so librdkafka must never pick or store one.
const FORCED: [(&str, &str); 7] = [
    ("auto.offset.reset", "error"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("check.crcs", "true"),
    ("isolation.level", "read_committed"),
    ("enable.partition.eof", "true"),
    ("partition.assignment.strategy", "cooperative-sticky"),
];

/// A client with `defaults` under the user's options, and `fixed` over them.
pub(super) fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(
    settings: &Settings,
    defaults: &[(&str, &str)],
    fixed: &[(&str, &str)],
    context: C,
) -> Result<T> {
    for key in settings.options.keys() {
        if let Some((_, value)) = FORCED.iter().find(|(forced, value)| forced == key && settings.options[key] != *value)
        {
            bail!("the Kafka option {key} is always {value}, since exact counts depend on it");
        }
        if key == "group.id" || key == "group.instance.id" {
            bail!("give --group and --instance-id in place of the Kafka option {key}");
        }
    }
    let brokers = settings.brokers.as_deref().context("no Kafka brokers were given: use --brokers")?;
    let common = [("bootstrap.servers", brokers), ("client.id", "funneld"), ("socket.keepalive.enable", "true")];
    let options = settings.options.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    let mut config = ClientConfig::new();
    // librdkafka would write to stderr by itself; its errors reach the log through the context.
    let level = if settings.options.contains_key("debug") { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Critical };
    config.set_log_level(level).set("log_level", (level as u8).to_string());
    let all =
        common.into_iter().chain(defaults.iter().copied()).chain(options).chain(FORCED).chain(fixed.iter().copied());
    all.for_each(|(key, value)| _ = config.set(key, value));
    config.create_with_context(context).map_err(|error| match error {
        // Not the value, which may be a password.
        KafkaError::ClientConfig(_, problem, key, _) => anyhow::anyhow!("the Kafka option {key} is refused: {problem}"),
        other => anyhow::Error::new(other).context("cannot create a Kafka client"),
    })
}

/// Logs a client's errors, a few a minute at most, and remembers the last, which says why a call timed out.
#[derive(Debug, Default)]
pub(super) struct Errors {
    last: Mutex<Option<(Instant, String)>>,
}

impl Errors {
    pub fn last(&self) -> Option<String> {
        self.last.lock().as_ref().map(|(_, reason)| reason.clone())
    }

    pub fn report(&self, reason: &str) {
        let mut last = self.last.lock();
        if last.as_ref().is_none_or(|(at, _)| at.elapsed() > Duration::from_secs(15)) {
            tracing::warn!("Kafka: {reason}");
            *last = Some((Instant::now(), reason.to_owned()));
        }
    }
}

impl ClientContext for Errors {
    fn error(&self, _: KafkaError, reason: &str) {
        self.report(reason);
    }
}

impl ConsumerContext for Errors {}

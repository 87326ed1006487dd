//! What all of the process's Kafka clients have in common.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use parking_lot::Mutex;
use rdkafka::admin::AdminClient;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::producer::{Producer, ProducerContext, ThreadedProducer};
use rdkafka::types::RDKafka;
use rdkafka::{ClientConfig, ClientContext, error::KafkaError};

use super::Settings;
use super::msk::{self, NativeHandle};

pub(super) const TIMEOUT: Duration = Duration::from_secs(3);

/// Properties that exactness rests on. Offsets are kept with the state, so librdkafka must never pick or store one.
const FORCED: [(&str, &str); 8] = [
    ("auto.offset.reset", "error"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("check.crcs", "true"),
    ("isolation.level", "read_committed"),
    ("enable.partition.eof", "true"),
    // The member answers each assignment with an empty one, which the newer protocol would not accept.
    ("group.protocol", "classic"),
    ("partition.assignment.strategy", "cooperative-sticky"),
];

/// A client with `defaults` under the user's options, and `fixed` over them.
pub(super) fn create<C: ClientContext, T: FromClientConfigAndContext<C> + NativeHandle>(
    settings: &Settings,
    defaults: &[(&str, &str)],
    fixed: &[(&str, &str)],
    context: C,
) -> Result<Arc<T>> {
    let mut config = ClientConfig::new();
    // librdkafka would write to stderr by itself; its errors reach the log through the context.
    let level = if settings.options.contains_key("debug") { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Critical };
    config.set_log_level(level).set("log_level", (level as u8).to_string());
    for (key, value) in properties(settings, defaults, fixed)? {
        config.set(key, value);
    }
    let client = Arc::new(config.create_with_context(context).map_err(|error| match error {
        // Not the value, which may be a password.
        KafkaError::ClientConfig(_, problem, key, _) => anyhow::anyhow!("the Kafka option {key} is refused: {problem}"),
        other => anyhow::Error::new(other).context("cannot create a Kafka client"),
    })?);
    if let Some(region) = &settings.msk_iam_region {
        msk::keep_signed_in(&client, region)?;
    }
    Ok(client)
}

fn properties<'a>(
    settings: &'a Settings,
    defaults: &[(&'a str, &'a str)],
    fixed: &[(&'a str, &'a str)],
) -> Result<BTreeMap<&'a str, &'a str>> {
    refuse_reserved(&settings.options)?;
    let brokers = settings.brokers.as_deref().context("no Kafka brokers were given: use --brokers")?;
    let mut all =
        BTreeMap::from([("bootstrap.servers", brokers), ("client.id", "funneld"), ("socket.keepalive.enable", "true")]);
    all.extend(defaults.iter().copied());
    if settings.msk_iam_region.is_some() {
        all.extend([("security.protocol", "sasl_ssl"), ("sasl.mechanism", "OAUTHBEARER")]);
    }
    // librdkafka refuses a fetch size below the largest message, so our default gives way.
    if let (Some(fetch), Some(message)) = (all.get_mut("fetch.max.bytes"), settings.options.get("message.max.bytes"))
        && message.parse::<u64>().ok() > fetch.parse().ok()
    {
        *fetch = message;
    }
    all.extend(settings.options.iter().map(|(key, value)| (key.as_str(), value.as_str())));
    all.extend(FORCED);
    all.extend(fixed.iter().copied());
    Ok(all)
}

fn refuse_reserved(options: &BTreeMap<String, String>) -> Result<()> {
    for (key, forced) in FORCED {
        if options.get(key).is_some_and(|given| given != forced) {
            bail!("the Kafka option {key} is always {forced}, since exact counts depend on it");
        }
    }
    for key in ["group.id", "group.instance.id"] {
        if options.contains_key(key) {
            bail!("give --group and --instance-id in place of the Kafka option {key}");
        }
    }
    Ok(())
}

impl<C: ConsumerContext + 'static> NativeHandle for BaseConsumer<C> {
    fn native_handle(&self) -> *mut RDKafka {
        self.client().native_ptr()
    }
}

impl<C: ProducerContext + 'static> NativeHandle for ThreadedProducer<C> {
    fn native_handle(&self) -> *mut RDKafka {
        self.client().native_ptr()
    }
}

impl<C: ClientContext + 'static> NativeHandle for AdminClient<C> {
    fn native_handle(&self) -> *mut RDKafka {
        self.inner().native_ptr()
    }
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

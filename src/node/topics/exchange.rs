//! The exchange topic. It is created when the first message is sent, so a topic that is keyed by user and has no links
//! needs no further rights.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use backon::{ExponentialBuilder, Retryable};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::routing::{ExchangeLocation, Routing};
use crate::kafka::{self, Delivery, Producer, Start, TopicConfig, TopicDescription, Topics, Transport, UnknownTopic};
use crate::model::{DAY, Millis};
use crate::node::blocking::blocking;

/// As Kafka's own default, so that the exchange outlasts any outage that the topics of events do.
const SHORTEST_RETENTION: Millis = 7 * DAY;

enum Sender {
    /// The messages so far, and why the topic cannot be had, once that is known.
    Waiting(Vec<Delivery>, Option<String>),
    Open(Arc<Producer>),
}

pub struct ExchangeTopic {
    pub routing: Routing,
    wanted: WantedTopic,
    sender: Mutex<Sender>,
    is_needed: Notify,
}

impl ExchangeTopic {
    pub fn new(settings: &kafka::Settings, routing: Routing, partitions: u32, keep_checkpoints: Millis) -> Self {
        let wanted = WantedTopic { settings: settings.clone(), partitions, keep_checkpoints };
        Self { routing, wanted, sender: Mutex::new(Sender::Waiting(Vec::new(), None)), is_needed: Notify::new() }
    }

    /// Whether messages go to Kafka. Until then they pile up, so a partition that has sent any must stop reading.
    pub fn is_open(&self) -> bool {
        matches!(*self.sender.lock(), Sender::Open(_))
    }

    /// Why it is not open, if trying to open it has failed.
    pub fn obstacle(&self) -> Option<String> {
        if let Sender::Waiting(_, obstacle) = &*self.sender.lock() { obstacle.clone() } else { None }
    }

    /// Opens the topic once there is one or a message needs it, however long that takes, and then watches its producer.
    pub async fn run(&self) -> Result<Infallible> {
        while self.routing.exchange().is_none() {
            let is_needed = tokio::time::timeout(Duration::from_secs(1), self.is_needed.notified()).await.is_ok();
            if is_needed {
                let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100));
                let note = |error: &anyhow::Error, pause: Duration| {
                    // A topic that was just created takes a moment to get its leaders.
                    if let Sender::Waiting(_, obstacle) = &mut *self.sender.lock()
                        && pause > Duration::from_millis(500)
                    {
                        *obstacle = Some(format!("{error:#}"));
                    }
                };
                let backoff = backoff.with_max_delay(Duration::from_secs(5)).without_max_times();
                (|| self.establish()).retry(backoff).notify(note).await?;
            } else if let Err(error) = self.routing.refresh().await {
                tracing::debug!("{error:#}");
            }
        }
        let location = self.routing.exchange().context("it was there a moment ago")?;
        let producer = Arc::new(Producer::for_exchange(&self.wanted.settings, &location.topic)?);
        let before = std::mem::replace(&mut *self.sender.lock(), Sender::Open(producer.clone()));
        if let Sender::Waiting(deliveries, _) = before {
            let producer = producer.clone();
            tokio::task::spawn_blocking(move || {
                for delivery in deliveries {
                    producer.send(delivery);
                }
            });
        }
        loop {
            producer.check()?;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn establish(&self) -> Result<()> {
        if self.routing.refresh().await?.document.exchange.is_none() {
            let wanted = self.wanted.clone();
            let proposed = blocking(move || wanted.establish().with_context(|| wanted.needs())).await?;
            let location = self.routing.set_exchange(proposed).await?;
            tracing::info!("partitions pass events and links to each other through topic {}", location.topic);
        }
        Ok(())
    }
}

impl Transport for ExchangeTopic {
    fn send(&self, delivery: Delivery) {
        let producer = match &mut *self.sender.lock() {
            Sender::Open(producer) => producer.clone(),
            Sender::Waiting(deliveries, _) => {
                deliveries.push(delivery);
                return self.is_needed.notify_one();
            }
        };
        producer.send(delivery);
    }
}

/// What the topic must be like.
#[derive(Clone)]
struct WantedTopic {
    settings: kafka::Settings,
    partitions: u32,
    keep_checkpoints: Millis,
}

impl WantedTopic {
    fn establish(&self) -> Result<ExchangeLocation> {
        let topics = Topics::new(&self.settings)?;
        let topic = self.settings.exchange_topic();
        let found = match self.find(&topics)? {
            Some(found) => found,
            None => {
                self.create(&topics, false)?;
                topics.describe(&topic)?
            }
        };
        let partitions: Vec<_> = (0..self.partitions).map(|partition| (topic.as_str(), partition)).collect();
        let starts = topics.offsets(&partitions, Start::Latest)?.into_iter().collect::<Result<_>>()?;
        Ok(ExchangeLocation { topic, topic_id: found.id, starts })
    }

    /// Fails for a topic that will not do.
    fn find(&self, topics: &Topics) -> Result<Option<TopicDescription>> {
        let topic = self.settings.exchange_topic();
        let found = match topics.describe(&topic) {
            Err(error) if error.is::<UnknownTopic>() => return Ok(None),
            found => found?,
        };
        ensure!(found.partitions >= self.partitions, "it has only {} partitions", found.partitions);
        if let Ok(config) = TopicConfig::fetch(&self.settings, &topic) {
            config.refuse_compacted()?;
            let outlasts_checkpoints = config.retention.is_none_or(|retention| retention > self.keep_checkpoints);
            ensure!(outlasts_checkpoints, "its retention is not longer than store.keep_checkpoints");
        }
        Ok(Some(found))
    }

    fn create(&self, topics: &Topics, dry_run: bool) -> Result<()> {
        let retention = self.retention().to_string();
        let config = [
            ("cleanup.policy", "delete"),
            ("retention.ms", &retention),
            ("retention.bytes", "-1"),
            // Kafka deletes whole segments, so a quiet topic would otherwise keep ids for twice the retention.
            ("segment.ms", "86400000"),
            ("max.message.bytes", Producer::MAX_EXCHANGE_BYTES),
        ];
        topics.create(&self.settings.exchange_topic(), self.partitions, &config, dry_run)
    }

    /// A partition that goes back to an old checkpoint reads the messages since then again.
    fn retention(&self) -> Millis {
        SHORTEST_RETENTION.max(2 * self.keep_checkpoints)
    }

    fn needs(&self) -> String {
        format!(
            "the exchange needs topic {}, with {} partitions, cleanup.policy=delete and retention.ms={}, and the rights \
             Describe, Read and Write on it. Create it, or grant Create too",
            self.settings.exchange_topic(),
            self.partitions,
            self.retention()
        )
    }
}

/// Says whether the exchange topic exists or could be created, and fails if neither. It changes nothing, and blocks.
pub fn check_exchange(settings: &kafka::Settings, partitions: u32, keep_checkpoints: Millis) -> Result<String> {
    let wanted = WantedTopic { settings: settings.clone(), partitions, keep_checkpoints };
    let topics = Topics::new(settings)?;
    let topic = settings.exchange_topic();
    let finding = wanted.find(&topics).and_then(|found| match found {
        Some(_) => Ok(format!("topic {topic} exists")),
        None => wanted.create(&topics, true).map(|()| format!("funneld may create topic {topic}")),
    });
    finding.with_context(|| wanted.needs())
}

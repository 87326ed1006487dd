//! Which inputs there are.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use backon::{ConstantBuilder, Retryable};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::exchange::ExchangeTopic;
use super::routing::Routing;
use crate::decode::{self, Decoder};
use crate::history::InputEnd;
use crate::kafka::{self, Start, TopicConfig, TopicDescription, Topics};
use crate::live::{Homes, InputKind, InputProgress, PartitionerFit, Progress};
use crate::model::Millis;
use crate::node::blocking::blocking;
use crate::store::{Store, Stream};

const SAMPLED_RECORDS: i64 = 500;

pub struct KafkaTopics {
    pub settings: kafka::Settings,
    pub exchange: Arc<ExchangeTopic>,
    pub(super) client: Topics,
    pub(super) stream: Stream,
    /// Of each topic of events, as last heard.
    pub(super) described: Mutex<Vec<TopicDescription>>,
    pub(super) accepts_gap: bool,
    /// Offsets for the group's member to commit, by topic and partition.
    commits: Mutex<BTreeMap<(String, u32), i64>>,
}

/// Waits until Kafka answers and has each topic of events.
pub async fn describe_topics(settings: &kafka::Settings) -> Result<Vec<TopicDescription>> {
    settings.check_topics()?;
    let client = Arc::new(Topics::new(settings)?);
    let mut described = Vec::new();
    for topic in settings.topics() {
        let describe = || {
            let client = client.clone();
            let topic = topic.clone();
            blocking(move || client.describe(&topic))
        };
        let describing = describe.retry(ConstantBuilder::new().with_delay(Duration::from_secs(1)).without_max_times());
        described.push(describing.notify(|error, _| tracing::warn!("{error:#}; trying again")).await?);
        let settings = settings.clone();
        let topic = topic.clone();
        match blocking(move || TopicConfig::fetch(&settings, &topic)).await {
            Ok(config) => config.refuse_compacted()?,
            Err(error) => tracing::warn!("{error:#}"),
        }
    }
    Ok(described)
}

impl KafkaTopics {
    pub async fn open(
        settings: &kafka::Settings,
        described: Vec<TopicDescription>,
        store: &Store,
        events: &decode::Settings,
        keep_checkpoints: Millis,
        accepts_gap: bool,
    ) -> Result<Self> {
        let routing = Routing::open(store).await?;
        let partitions = store.partitions();
        if routing.known().number == 0 && partitions > 1 {
            let settings = settings.clone();
            let events = events.clone();
            routing.narrow(&blocking(move || sample_fit(&settings, &events, partitions)).await?.best()).await?;
        }
        Ok(Self {
            settings: settings.clone(),
            exchange: Arc::new(ExchangeTopic::new(settings, routing, partitions, keep_checkpoints)),
            client: Topics::new(settings)?,
            stream: store.stream().clone(),
            described: Mutex::new(described),
            accepts_gap,
            commits: Mutex::default(),
        })
    }

    /// For threads outside the runtime.
    pub fn homes(&self) -> Homes {
        let exchange = self.exchange.clone();
        let runtime = Handle::current();
        let candidates = exchange.routing.known().document.partitioners;
        Homes::new(self.stream.partitions, &candidates, move |kept| runtime.block_on(exchange.routing.narrow(kept)))
    }

    /// Every input that one of the store's partitions has now, at the start of its log.
    pub(super) fn inputs_of(&self, partition: u32) -> Vec<InputProgress> {
        let mut inputs = Vec::new();
        for (topic, described) in self.settings.topics().iter().zip(self.described.lock().iter()) {
            let ours = (partition..described.partitions).step_by(self.stream.partitions as usize);
            inputs.extend(ours.map(|partition| InputProgress {
                topic: topic.clone(),
                topic_id: described.id.clone(),
                partition,
                ..InputProgress::default()
            }));
        }
        inputs.extend(self.exchange.routing.exchange().map(|exchange| InputProgress {
            kind: InputKind::Exchange,
            next_offset: exchange.starts[partition as usize],
            topic: exchange.topic,
            topic_id: exchange.topic_id,
            partition,
            ..InputProgress::default()
        }));
        inputs
    }

    /// The offset that the next record of each partition of events will have. It blocks.
    pub fn event_ends(&self) -> Result<Vec<InputEnd>> {
        let mut inputs = Vec::new();
        for topic in self.settings.topics() {
            inputs.extend((0..self.client.partitions(topic)?).map(|partition| (topic.as_str(), partition)));
        }
        let ends = inputs.iter().zip(self.client.offsets(&inputs, Start::Latest)?);
        ends.map(|(&(topic, partition), end)| Ok(InputEnd { topic: topic.to_owned(), partition, offset: end? }))
            .collect()
    }

    /// The same for each partition of the exchange; `None` if this process knows of no exchange. It blocks.
    pub fn exchange_ends(&self) -> Result<Option<Vec<i64>>> {
        let Some(exchange) = self.exchange.routing.exchange() else { return Ok(None) };
        let inputs: Vec<_> =
            (0..self.stream.partitions).map(|partition| (exchange.topic.as_str(), partition)).collect();
        self.client.offsets(&inputs, Start::Latest)?.into_iter().collect::<Result<_>>().map(Some)
    }

    /// Leaves a checkpoint's offsets for the group's member, so that outside tools can watch the lag.
    pub fn queue_commits(&self, progress: &Progress) {
        let read = progress.inputs.iter().filter(|input| input.kind != InputKind::Retired);
        self.commits.lock().extend(read.map(|input| ((input.topic.clone(), input.partition), input.next_offset)));
    }

    pub fn take_commits(&self) -> BTreeMap<(String, u32), i64> {
        std::mem::take(&mut self.commits.lock())
    }
}

fn sample_fit(settings: &kafka::Settings, events: &decode::Settings, partitions: u32) -> Result<PartitionerFit> {
    let mut decoder = Decoder::new(events, &[])?;
    let mut fit = PartitionerFit::default();
    kafka::sample(settings, SAMPLED_RECORDS, |partition, _, record| {
        // A record that cannot be read now tells nothing, and its partition will say why.
        let _ = decoder.decode(record, crate::now(), |event| {
            if let Ok(event) = event {
                fit.add(event.user, partition, partitions);
            }
        });
    })?;
    Ok(fit)
}

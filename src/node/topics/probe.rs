//! Asking Kafka about the inputs, since a fetch that hears nothing cannot tell a quiet log from a lost one.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::inputs::KafkaTopics;
use super::locate::{RECOUNT, recreated};
use crate::kafka::{Start, UnknownTopic};
use crate::node::blocking::blocking;
use crate::node::metrics;
use crate::node::process::Process;
use crate::node::task::{NewInputs, Task};
use crate::store::{Refusal, Stream};

const PROBE_EVERY: Duration = Duration::from_millis(500);
/// Ids and starts are asked for in one round of so many.
const THOROUGH_EVERY: u64 = 10;
/// A broker that has just started may not know a topic yet.
const MISSING_FOR: Duration = Duration::from_secs(15);

impl KafkaTopics {
    /// Runs until the process must stop.
    pub async fn watch(self: &Arc<Self>, process: &Process) -> Result<Infallible> {
        tokio::select! {
            failed = self.exchange.run() => failed,
            failed = self.keep_probing(process) => failed,
        }
    }

    async fn keep_probing(self: &Arc<Self>, process: &Process) -> Result<Infallible> {
        let mut exchange_missing_since = None;
        let mut round = 0;
        loop {
            tokio::time::sleep(PROBE_EVERY).await;
            let kafka = self.clone();
            let tasks = process.tasks();
            let probed = blocking(move || {
                let tasks: Vec<&Task> = tasks.iter().map(|task| &**task).collect();
                let mut outcomes = vec![kafka.offer_new_inputs(&tasks), kafka.probe_ends(&tasks)];
                if round % THOROUGH_EVERY == 0 {
                    outcomes.extend([kafka.check_event_topics(), kafka.probe_starts(&tasks)]);
                    outcomes.push(kafka.check_exchange_topic(&mut exchange_missing_since));
                }
                Ok((outcomes, exchange_missing_since))
            });
            let outcomes;
            (outcomes, exchange_missing_since) = probed.await?;
            for error in outcomes.into_iter().filter_map(Result::err) {
                if Refusal::is_cause_of(&error) {
                    return Err(error);
                }
                tracing::debug!("{error:#}");
            }
            round += 1;
        }
    }

    /// Gives the tasks the partitions that were added to the topics, and the exchange once there is one.
    fn offer_new_inputs(&self, tasks: &[&Task]) -> Result<()> {
        let routing = self.exchange.routing.known();
        let may_get_exchange = routing.document.exchange.is_none() && self.stream.partitions > 1;
        let known_at = if may_get_exchange { routing.checked_at } else { Instant::now() };
        for (at, topic) in self.settings.topics().iter().enumerate() {
            let partitions = self.client.partitions(topic)?;
            let known = &mut self.described.lock()[at].partitions;
            *known = partitions.max(*known);
        }
        for task in tasks {
            let report = task.report();
            let mut new = NewInputs::default();
            for input in self.inputs_of(task.partition) {
                let mut read = report.inputs.iter().chain(&report.exchange);
                if !read.any(|read| read.topic == input.topic && read.partition == input.partition) {
                    self.begin(input, Start::Earliest, &mut new)?;
                }
            }
            if !new.inputs.is_empty() {
                task.offer_inputs(new);
            }
            task.confirm_inputs(known_at);
        }
        Ok(())
    }

    /// Tells the tasks where their inputs end.
    pub fn probe_ends(&self, tasks: &[&Task]) -> Result<()> {
        let asked_at = Instant::now();
        let reports: Vec<_> = tasks.iter().map(|task| task.report()).collect();
        let of_tasks = tasks.iter().zip(&reports).flat_map(|(task, report)| {
            report
                .inputs
                .iter()
                .chain(&report.exchange)
                .map(move |input| (task, (input.topic.as_str(), input.partition)))
        });
        let (readers, inputs): (Vec<&&Task>, Vec<_>) = of_tasks.unzip();
        let ends = self.client.offsets(&inputs, Start::Latest)?;
        for (task, (topic, partition), end) in itertools::izip!(readers, inputs, ends) {
            // A partition that has no leader says nothing of the others.
            if let Ok(end) = end {
                task.saw_end(topic, partition, end, Some(asked_at));
            }
        }
        Ok(())
    }

    /// Shows how near each task's last checkpoint is to the start of its logs.
    fn probe_starts(&self, tasks: &[&Task]) -> Result<()> {
        let checkpoints: Vec<_> = tasks.iter().map(|task| task.report().checkpoint.offsets).collect();
        let inputs: Vec<_> =
            checkpoints.iter().flatten().map(|(topic, partition, _)| (topic.as_str(), *partition)).collect();
        let mut starts = self.client.offsets(&inputs, Start::Earliest)?.into_iter();
        for (task, offsets) in tasks.iter().zip(&checkpoints) {
            let margins =
                offsets.iter().zip(&mut starts).filter_map(|((.., offset), start)| Some(offset - start.ok()?));
            if let Some(margin) = margins.min().filter(|_| !task.closed.is_cancelled()) {
                metrics::LOG_MARGIN.with_label_values(&[&task.partition.to_string()]).set(margin);
            }
        }
        Ok(())
    }

    fn check_event_topics(&self) -> Result<()> {
        for (at, topic) in self.settings.topics().iter().enumerate() {
            let is = self.client.describe(topic)?;
            let now = Stream { topic_id: is.id.clone(), partitions: is.partitions, ..self.stream.clone() };
            if let Some(conflict) = self.stream.conflict(&now).filter(|_| at == 0) {
                bail!(Refusal(format!("cannot go on with this store: {conflict}, or count anew with --start-over")));
            }
            let was = self.described.lock()[at].id.clone();
            if was != is.id {
                bail!(recreated(topic, &was, &is.id));
            }
        }
        Ok(())
    }

    fn check_exchange_topic(&self, missing_since: &mut Option<Instant>) -> Result<()> {
        let Some(exchange) = self.exchange.routing.exchange() else { return Ok(()) };
        let topic = &exchange.topic;
        match self.client.describe(topic) {
            Ok(found) if found.id != exchange.topic_id => bail!(recreated(topic, &exchange.topic_id, &found.id)),
            Ok(_) => *missing_since = None,
            Err(error) if !error.is::<UnknownTopic>() => return Err(error),
            Err(_) if missing_since.get_or_insert_with(Instant::now).elapsed() < MISSING_FOR => {}
            Err(_) => {
                bail!(Refusal(format!("the exchange topic {topic} is gone, and its messages with it. {RECOUNT}")))
            }
        }
        Ok(())
    }
}

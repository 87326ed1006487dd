//! Where in its log an input goes on.

use anyhow::{Result, bail};

use super::inputs::KafkaTopics;
use crate::kafka::{self, Start};
use crate::live::{InputKind, InputProgress, Progress};
use crate::model::Millis;
use crate::node::task::NewInputs;
use crate::store::Refusal;

/// Ends the refusal for messages that are gone.
pub(super) const RECOUNT: &str = "Count anew from what the topics of events still hold with `funneld restore --empty`";

impl KafkaTopics {
    /// The inputs of a partition that is being opened. It refuses an offset that a log lacks, and blocks.
    pub fn first_inputs(&self, partition: u32, progress: &Progress, is_first_start: bool) -> Result<NewInputs> {
        let start = if is_first_start { self.settings.start } else { Start::Earliest };
        let mut new = NewInputs::default();
        for input in self.inputs_of(partition) {
            match progress.find_input(&input.topic, input.partition).map(|at| &progress.inputs[at]) {
                None => self.begin(input, start, &mut new)?,
                Some(known)
                    if known.topic_id.is_empty() || input.topic_id.is_empty() || known.topic_id == input.topic_id =>
                {
                    self.resume(
                        InputProgress { kind: input.kind, topic_id: input.topic_id, ..known.clone() },
                        &mut new,
                    )?;
                }
                Some(known) => bail!(recreated(&known.topic, &known.topic_id, &input.topic_id)),
            }
        }
        Ok(new)
    }

    /// Adds an input that was never read.
    pub(super) fn begin(&self, mut input: InputProgress, start: Start, new: &mut NewInputs) -> Result<()> {
        if input.kind == InputKind::Exchange {
            return self.resume(input, new);
        }
        input.next_offset = self.client.offset(&input.topic, input.partition, start)?;
        let skipped_until = match start {
            Start::Earliest => self.deleted_until(&input)?,
            Start::Latest => Some(crate::now()),
            Start::At(time) => Some(time - 1).max(self.deleted_until(&input)?),
        };
        new.gap_until = new.gap_until.max(skipped_until);
        new.inputs.push(input);
        Ok(())
    }

    fn resume(&self, mut input: InputProgress, new: &mut NewInputs) -> Result<()> {
        let start = self.client.offset(&input.topic, input.partition, Start::Earliest)?;
        let end = self.client.offset(&input.topic, input.partition, Start::Latest)?;
        let next = input.next_offset;
        if next > end {
            bail!(Refusal(input.cut_back(&format!("ends at {end}"))));
        }
        if next < start {
            let name = input.name();
            let loss = format!(
                "{name} needs offset {next}, but Kafka now starts at {start}: {} records are gone",
                start - next
            );
            if input.kind == InputKind::Exchange {
                bail!(Refusal(format!("{loss}. {RECOUNT}")));
            }
            if !self.accepts_gap {
                bail!(Refusal(format!(
                    "{loss}. Go on without them with --accept-gap, or count anew from what the log still holds with \
                     `funneld restore --empty`"
                )));
            }
            tracing::warn!("{name}: going on without offsets {next} to {}", start - 1);
            input.next_offset = start;
            new.gap_until = new.gap_until.max(self.deleted_until(&input)?);
        }
        input.last_record.take_if(|last| last.offset < start);
        new.inputs.push(input);
        Ok(())
    }

    /// Whatever Kafka has deleted was written before its oldest record.
    fn deleted_until(&self, input: &InputProgress) -> Result<Option<Millis>> {
        match self.client.offset(&input.topic, input.partition, Start::Earliest)? {
            0 => Ok(None),
            start => {
                Ok(kafka::record_time(&self.settings, &input.topic, input.partition, start)?.or(Some(crate::now())))
            }
        }
    }
}

pub(super) fn recreated(topic: &str, old_id: &str, id: &str) -> Refusal {
    Refusal(format!(
        "topic {topic} was re-created (its id was {old_id} and is {id}), so the stored offsets mean nothing. {RECOUNT}"
    ))
}

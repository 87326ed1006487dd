//! What a store is for. Keyed state is right only for the stream that it was built from.

use std::fmt;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Documents, Generation, Objects, Refusal, layout};

/// The log that state is built from, and how it is read.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stream {
    /// The consumer group; empty for files.
    pub group: String,
    /// The first topic; empty for files. Each partition's state names the others that it reads.
    pub topic: String,
    /// The id that Kafka gave the topic when it was created; empty where the broker tells none.
    pub topic_id: String,
    /// The first topic's at the first start. The store keeps this many, whatever is added to the topics.
    pub partitions: u32,
    /// The fingerprint of the field mapping.
    pub mapping: u64,
}

impl Stream {
    /// Why state built from this stream cannot go on with `now`, if it cannot.
    pub fn conflict(&self, now: &Self) -> Option<String> {
        let Self { topic, partitions, .. } = self;
        let both_have_ids = !self.topic_id.is_empty() && !now.topic_id.is_empty();
        Some(if (&self.group, topic) != (&now.group, &now.topic) {
            format!(
                "it belongs to {self}, not to {now}. Name its topic first, or give each group and topic a --store of its own"
            )
        } else if both_have_ids && self.topic_id != now.topic_id {
            let ids = format!("its id was {} and is {}", self.topic_id, now.topic_id);
            format!("topic {topic} was re-created ({ids}), so the stored offsets mean nothing. Check --brokers")
        } else if *partitions > now.partitions {
            format!(
                "topic {topic} had {partitions} partitions and has {}, so it is another topic. Check --brokers",
                now.partitions
            )
        } else if self.mapping != now.mapping {
            "its state was built with another field mapping. Put the [events] settings back".to_owned()
        } else {
            return None;
        })
    }
}

impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.topic.as_str() {
            "" => f.write_str("events from files"),
            topic => write!(f, "group {} on topic {topic}", self.group),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Identity {
    pub generation: Generation,
    /// The generations before this one, oldest first.
    pub replaces: Vec<Generation>,
    pub stream: Stream,
    pub peer_secret: String,
}

impl Identity {
    pub async fn current(objects: &Objects) -> Result<Option<Self>> {
        Ok(identities(objects).latest().await?.map(|(_, identity)| identity))
    }

    pub async fn of(objects: &Objects, generation: Generation) -> Result<Option<Self>> {
        let all = identities(objects).after::<Self>(0).await?;
        Ok(all.into_iter().map(|(_, identity)| identity).find(|identity| identity.generation == generation))
    }

    /// `start_over` acts only on a conflict, so that all pods may be given it, and a restart loses nothing.
    pub async fn establish(objects: &Objects, stream: &Stream, start_over: bool) -> Result<Self> {
        loop {
            let current = Self::current(objects).await?;
            match (current.as_ref().and_then(|identity| identity.stream.conflict(stream)), current) {
                (None, Some(identity)) => return Ok(identity),
                (Some(conflict), _) if !start_over => bail!(Refusal(format!(
                    "cannot use the store {objects}: {conflict}, or count anew from what the log holds with --start-over"
                ))),
                (_, previous) => {
                    if let Some(identity) = Self::create(objects, stream, previous.as_ref()).await? {
                        return Ok(identity);
                    }
                }
            }
        }
    }

    /// None if another process was first.
    pub async fn create(objects: &Objects, stream: &Stream, previous: Option<&Self>) -> Result<Option<Self>> {
        let identity = Self {
            generation: Generation(fastrand::u64(..)),
            replaces: previous.iter().flat_map(|old| old.replaces.iter().chain([&old.generation])).copied().collect(),
            stream: stream.clone(),
            peer_secret: format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple()),
        };
        Ok(identities(objects).create(identity.number(), &identity).await?.then_some(identity))
    }

    /// Refuses to go on in a generation that has ended, or in a store that was emptied under the process.
    pub async fn check_current(&self, objects: &Objects) -> Result<()> {
        if Self::current(objects).await?.is_none_or(|current| current.generation != self.generation) {
            let generation = self.generation;
            bail!(Refusal(format!(
                "generation {generation} of the store {objects} has ended: the store was started over or lost. \
                 Restart this process"
            )));
        }
        Ok(())
    }

    fn number(&self) -> u64 {
        self.replaces.len() as u64 + 1
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").field("generation", &self.generation).finish_non_exhaustive()
    }
}

fn identities(objects: &Objects) -> Documents {
    Documents::new(objects.clone(), layout::identity())
}

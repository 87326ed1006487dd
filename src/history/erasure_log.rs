//! The list of erasures in the store, and this process's copy of it.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::erasures::{Erasure, ErasureBound, Erasures, InputEnd};
use crate::model::{Millis, UserKey};
use crate::store::{Documents, Store};

/// Only format 2 has `generation`.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredErasure {
    V2(StoredErasureV2),
    V1(StoredErasureV1),
}

#[derive(Serialize, Deserialize)]
struct StoredErasureV2 {
    settles: Option<u64>,
    tenant: String,
    users: Vec<UserKey>,
    named: Vec<UserKey>,
    undecided: Option<UserKey>,
    requested_at: Millis,
    generation: String,
    /// The log that `ends` are offsets of.
    log: String,
    ends: Vec<InputEnd>,
}

#[derive(Serialize, Deserialize)]
struct StoredErasureV1 {
    settles: Option<u64>,
    tenant: String,
    /// Each stands for the user id and the anonymous id of its text. In a request, the named one comes first.
    users: Vec<UserKey>,
    /// In a follow-up that was written after the upgrade: keys that each stand for one kind of id.
    #[serde(default)]
    exact_users: Vec<UserKey>,
    requested_at: Millis,
    /// `<topic>/<its id>`, or the generation for files.
    log: String,
    /// By partition.
    ends: Vec<i64>,
}

#[derive(Debug)]
pub struct ErasureLog {
    documents: Documents,
    generation: String,
    /// Names what the partitions read.
    log: String,
    known: watch::Sender<Arc<Erasures>>,
}

impl ErasureLog {
    pub async fn open(store: &Store) -> Result<Self> {
        let generation = store.generation().to_string();
        // Files are read from their start by each generation, and may be others by then.
        let log = match store.stream() {
            stream if stream.topic.is_empty() => generation.clone(),
            stream => format!("{}/{}", stream.topic, stream.topic_id),
        };
        let opened = Self { documents: store.documents("erasures"), generation, log, known: watch::Sender::default() };
        opened.refresh().await?;
        Ok(opened)
    }

    pub fn watch(&self) -> watch::Receiver<Arc<Erasures>> {
        self.known.subscribe()
    }

    /// The list as the store has it now.
    pub async fn refresh(&self) -> Result<Arc<Erasures>> {
        let known = self.known.borrow().number();
        let new = self.documents.after::<StoredErasure>(known).await?;
        self.known.send_if_modified(|erasures| {
            let known = erasures.number();
            for (number, stored) in new.into_iter().filter(|(number, _)| *number > known) {
                Arc::make_mut(erasures).add(self.read(number, stored));
            }
            erasures.number() > known
        });
        Ok(Arc::clone(&self.known.borrow()))
    }

    /// Adds a request, and gives its number.
    pub async fn request(&self, request: Erasure) -> Result<u64> {
        let Erasure { tenant, users, named, undecided, requested_at, ends, .. } = request;
        let generation = self.generation.clone();
        let log = self.log.clone();
        let stored =
            StoredErasureV2 { settles: None, tenant, users, named, undecided, requested_at, generation, log, ends };
        self.documents.append(&stored).await
    }

    /// Adds the follow-up of a request, unless another process has.
    pub async fn settle(&self, request: u64, more_users: Vec<UserKey>) -> Result<()> {
        // A follow-up has its request's format and log, so that it bounds events in the same way.
        let stored = self.documents.get(request).await?.context("the erasure is not in the store")?;
        let settles = Some(request);
        let follow_up = match stored {
            StoredErasure::V1(stored) => {
                StoredErasure::V1(StoredErasureV1 { settles, users: Vec::new(), exact_users: more_users, ..stored })
            }
            StoredErasure::V2(stored) => {
                StoredErasure::V2(StoredErasureV2 { settles, users: more_users, named: Vec::new(), ..stored })
            }
        };
        loop {
            let known = self.refresh().await?;
            if known.follow_up_of(request).is_some() {
                return Ok(());
            }
            self.documents.create(known.number() + 1, &follow_up).await?;
        }
    }

    fn read(&self, number: u64, stored: StoredErasure) -> Erasure {
        let (erasure, is_of_this_log) = match stored {
            StoredErasure::V2(stored) => {
                let StoredErasureV2 { settles, tenant, users, named, undecided, requested_at, ends, .. } = stored;
                let bound = ErasureBound::Stamp;
                let erasure = Erasure { number, settles, tenant, users, named, undecided, requested_at, ends, bound };
                (erasure, stored.generation == self.generation || stored.log == self.log)
            }
            StoredErasure::V1(StoredErasureV1 { settles, tenant, users, exact_users, requested_at, log, ends }) => {
                let topic = log.split_once('/').map_or("", |(topic, _)| topic);
                let end = |(partition, offset)| InputEnd { topic: topic.to_owned(), partition, offset };
                let users: Vec<_> =
                    users.into_iter().flat_map(|key| [key, key.namesake()]).chain(exact_users).collect();
                let erasure = Erasure {
                    number,
                    settles,
                    tenant,
                    named: users.iter().take(1).copied().collect(),
                    users,
                    undecided: None,
                    requested_at,
                    ends: (0..).zip(ends).map(end).collect(),
                    bound: ErasureBound::Offset,
                };
                (erasure, log == self.log)
            }
        };
        if is_of_this_log { erasure } else { Erasure { ends: Vec::new(), bound: ErasureBound::Time, ..erasure } }
    }
}

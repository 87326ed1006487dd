//! What all processes must agree on to route a message: the homes of subjects, and the exchange topic.

use std::time::Instant;

use anyhow::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::live::Partitioner;
use crate::store::{Documents, Store};

/// This is a stored type. Each generation of a store has its own.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RoutingDocument {
    /// The candidates for [`crate::live::Homes`]. They only ever become fewer.
    pub partitioners: Vec<Partitioner>,
    /// None until it is first needed, and then never changed.
    pub exchange: Option<ExchangeLocation>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ExchangeLocation {
    pub topic: String,
    pub topic_id: String,
    /// By partition, the first offset that can hold a message of this generation.
    pub starts: Vec<i64>,
}

#[derive(Clone)]
pub struct KnownRouting {
    /// Of the stored document; 0 if there is none.
    pub number: u64,
    pub document: RoutingDocument,
    /// The store had nothing newer at this moment.
    pub checked_at: Instant,
}

pub struct Routing {
    documents: Documents,
    known: Mutex<KnownRouting>,
}

impl Routing {
    pub async fn open(store: &Store) -> Result<Self> {
        let document = RoutingDocument { partitioners: Partitioner::ALL.to_vec(), exchange: None };
        let routing = Self {
            documents: store.documents(&format!("routing-{}", store.generation())),
            known: Mutex::new(KnownRouting { number: 0, document, checked_at: Instant::now() }),
        };
        routing.refresh().await?;
        Ok(routing)
    }

    pub fn known(&self) -> KnownRouting {
        self.known.lock().clone()
    }

    pub fn exchange(&self) -> Option<ExchangeLocation> {
        self.known.lock().document.exchange.clone()
    }

    pub async fn refresh(&self) -> Result<KnownRouting> {
        let asked_at = Instant::now();
        let newer = self.documents.latest_after(self.known().number).await?;
        let mut known = self.known.lock();
        known.checked_at = known.checked_at.max(asked_at);
        if let Some((number, document)) = newer.filter(|(number, _)| *number > known.number) {
            known.number = number;
            known.document = document;
        }
        Ok(known.clone())
    }

    /// Keeps only those candidates that are among `kept`, unless that leaves none. Returns what is left.
    pub async fn narrow(&self, kept: &[Partitioner]) -> Result<Vec<Partitioner>> {
        let narrowed = self.update(|document| {
            if document.partitioners.iter().any(|candidate| kept.contains(candidate)) {
                document.partitioners.retain(|candidate| kept.contains(candidate));
            }
        });
        Ok(narrowed.await?.partitioners)
    }

    /// Returns the exchange that holds: this one, unless another process was first.
    pub async fn set_exchange(&self, proposed: ExchangeLocation) -> Result<ExchangeLocation> {
        let document = self.update(|document| _ = document.exchange.get_or_insert(proposed.clone())).await?;
        Ok(document.exchange.unwrap_or(proposed))
    }

    async fn update(&self, change: impl Fn(&mut RoutingDocument)) -> Result<RoutingDocument> {
        loop {
            let known = self.refresh().await?;
            let mut changed = known.document.clone();
            change(&mut changed);
            if changed == known.document {
                return Ok(changed);
            }
            self.documents.create(known.number + 1, &changed).await?;
        }
    }
}

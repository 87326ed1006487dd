//! What events go through, and what says how to count them.

use std::sync::Arc;

use tokio::sync::{Semaphore, watch};

use super::task::Outbox;
use super::topics::KafkaTopics;
use crate::catalog::{Catalog, FieldCatalog};
use crate::decode;
use crate::history::History;
use crate::live::PartitionConfig;
use crate::matching::Plan;
use crate::publish::Publisher;
use crate::store::Store;

pub struct Pipeline {
    /// Where events come from Kafka.
    pub kafka: Option<Arc<KafkaTopics>>,
    pub events: decode::Settings,
    pub catalog: Catalog,
    /// The live funnels of the newest definitions that have been compiled.
    pub plan: watch::Sender<Arc<Plan>>,
    pub partitions: PartitionConfig,
    pub field_catalog: FieldCatalog,
    pub history: History,
    pub store: Store,
    pub publisher: Publisher,
    pub outbox: Arc<Outbox>,
    /// One for each partition that may read its stored events at once.
    pub backfill_turns: Semaphore,
}

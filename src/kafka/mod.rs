//! Kafka. The only folder that names rdkafka.
//!
//! A process has one [`Member`] of the consumer group, which fetches nothing, and one [`Fetcher`] for each worker
//! thread, which belongs to no group.

mod client;
mod delivery;
mod fetcher;
mod member;
mod msk;
mod producer;
mod sample;
mod settings;
mod topic_config;
mod topics;
mod unassigned;

pub use delivery::{Delivery, DeliveryTracker, OutgoingRecord, Transport};
pub use fetcher::{Fetched, Fetcher};
pub use member::{Assignment, Member};
pub use producer::Producer;
pub use sample::{record_time, sample};
pub use settings::{Settings, Start};
pub use topic_config::TopicConfig;
pub use topics::{TopicDescription, Topics, UnknownTopic};

//! Kafka. The only folder that names rdkafka.
//!
//! A process has one [`Member`] of the consumer group, which fetches nothing, and one [`Fetcher`] for each worker
//! thread, which belongs to no group.

mod client;
mod fetcher;
mod member;
mod msk;
mod producer;
mod sample;
mod settings;
mod topic;
mod topic_config;
mod unassigned;

pub use fetcher::{Delivery, Fetcher, Place};
pub use member::{Assignment, Member};
pub use producer::{Letter, Producer, Receipts};
pub use sample::{record_time, sample};
pub use settings::{Settings, Start};
pub use topic::{Description, Topic};
pub use topic_config::TopicConfig;

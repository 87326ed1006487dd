//! Exact funnel analytics from Kafka, in one binary. `docs/architecture.md` is the tour.

pub mod api;
pub mod batch;
pub mod catalog;
mod chores;
pub mod cli;
pub mod clickhouse;
pub mod decode;
pub mod demo;
pub mod erasure;
pub mod files;
pub mod history;
pub mod kafka;
pub mod live;
pub mod matching;
pub mod model;
pub mod node;
pub mod publish;
pub mod rollup;
pub mod store;

/// The wall clock. The pure modules never read it; they are handed its value.
pub fn now() -> model::Millis {
    jiff::Timestamp::now().as_millisecond()
}

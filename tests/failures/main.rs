//! Real processes on real Kafka, Redis and S3, and what can go wrong with each. The counts must come out exact.

#[path = "../support/mod.rs"]
mod support;

mod backfill;
mod crashes;
mod erasures;
mod exchange;
mod group;
mod kafka;
mod pods;
mod proxy;
mod redis;
mod rig;
mod s3;
mod sign_ins;
mod store;
mod traffic;
mod transactions;
mod unstored;

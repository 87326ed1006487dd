//! The batch path: the engine, the Parquet scan, stored events and jobs.

#[path = "../support/mod.rs"]
mod support;

mod analysis;
mod engine;
mod erasure;
mod events;
mod flat;
mod format_1;
mod identity;
mod inspect;
mod jobs;
mod process;
mod questions;
mod rig;
mod stored;
mod units;

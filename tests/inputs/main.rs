//! Reading events: the decoder, vendors' shapes, the schema registry, files, ClickHouse, and the commands on top.

#[path = "../support/mod.rs"]
mod support;

mod analyze;
mod check;
mod clickhouse;
mod events;
mod follow;
mod formats;
mod fuzz;
mod limits;
mod packed;
mod recognition;
mod registry;
mod rig;
mod samples;
mod saved;
mod stored;
mod times;
mod vendors;

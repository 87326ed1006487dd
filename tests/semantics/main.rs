//! What funnels mean, on the live path and the batch path alike.

#[path = "../support/naive.rs"]
mod naive;

mod definitions;
mod engines;
mod golden;
mod outcomes;
mod property;
mod state;
mod stored_bytes;

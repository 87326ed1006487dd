//! What funnels mean, on the live path and the batch path alike.

mod definitions;
mod engines;
mod golden;
mod naive;
mod outcomes;
mod property;
mod state;
mod stored_bytes;

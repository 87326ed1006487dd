//! The HTTP API and the dashboard, and apart from them the metrics and probes.
//!
//! A request comes in through `connections`, passes `middleware`, and is answered by one of `routes`.

mod access;
mod connections;
mod dashboard;
mod download;
mod error;
mod extract;
mod listeners;
mod metrics;
mod middleware;
mod openapi;
mod probes;
mod routes;
mod settings;
mod slots;
mod state;

pub use listeners::Listeners;
pub use settings::{Settings, Token, TokenRole};
use state::Api;

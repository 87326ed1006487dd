//! ClickHouse, as a source of events for the batch path and a sink for its results.

mod client;
mod results;
mod settings;
mod source;
mod table;

pub use client::Client;
pub use results::write_nightly;
pub use settings::Settings;
pub use source::Events;

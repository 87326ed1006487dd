//! The HTTP API and the dashboard.

mod settings;

pub use settings::{Role, Settings, Token};

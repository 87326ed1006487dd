//! Logs go to stderr.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

#[derive(Debug, Clone, Copy, Default, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// `level` holds unless `RUST_LOG` says otherwise.
pub fn start(format: LogFormat, level: &str) {
    // rdkafka logs each error that the clients' contexts report already.
    let filter =
        EnvFilter::try_from_default_env().unwrap_or_else(|_| format!("warn,funneld={level},rdkafka=off").into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_target(false);
    match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}

//! Commands and configuration.

mod analyze;
mod check;
mod checkpoints;
mod choice;
pub mod config;
mod demo;
mod help;
mod import;
mod inspect;
pub mod logging;
mod mapping;
mod output;
mod progress;
#[cfg(test)]
mod reference;
mod restore;
mod run;
mod status;
mod text_table;
mod toml_file;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

/// Exact funnel analytics from Kafka or files.
#[derive(Debug, Parser)]
#[command(version)]
enum Command {
    /// Show the dashboard on made-up shop traffic. Needs no Kafka or Redis.
    Demo(demo::Args),
    /// Count funnels live, from a Kafka topic or from files.
    Run(run::Args),
    /// Show where every partition of a running funneld stands.
    Status(status::Args),
    /// Answer one question about files of events.
    Analyze(analyze::Args),
    /// Check the configuration, the definitions, each connection and a sample of events.
    Check(check::Args),
    /// Add past exports to the stored events.
    Import(import::Args),
    /// Show one user's events and attempts, and why each ended.
    Inspect(inspect::Args),
    /// List the checkpoints in the store.
    Checkpoints(checkpoints::Args),
    /// Roll the store back to the checkpoints of an earlier time.
    Restore(restore::Args),
}

pub fn main() -> ExitCode {
    let matches = help::arrange(Command::command()).get_matches();
    let outcome = match Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()) {
        Command::Demo(args) => demo::run(args),
        Command::Run(args) => run::run(args),
        Command::Status(args) => status::run(args),
        Command::Analyze(args) => analyze::run(args),
        Command::Check(args) => check::run(args),
        Command::Import(args) => import::run(args),
        Command::Inspect(args) => inspect::run(args),
        Command::Checkpoints(args) => checkpoints::run(args),
        Command::Restore(args) => restore::run(args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

//! funneld's benchmark, run by `scripts/bench`. It needs Linux, and talks to nothing beyond loopback.

mod checkpoints;
mod clickhouse;
mod exactness;
mod feed;
mod files;
mod freshness;
mod interfaces;
mod report;
mod scaling;
mod sign_ins;
mod soak;
mod state;
mod stored;
mod stream;
#[path = "../tests/support/mod.rs"]
mod support;
mod tenants;
mod traffic;
mod usage;

use std::process::ExitCode;

use clap::{Parser, ValueEnum};

use crate::report::Report;

/// The default memory budget, and how far the whole process may exceed a budget.
const BUDGET_MIB: f64 = 1024.0;
const MEMORY_ALLOWANCE: f64 = 1.5;

/// Measures funneld, and fails if an answer is wrong or a target is missed.
#[derive(Parser)]
#[command(bin_name = "scripts/bench")]
struct Options {
    /// What to measure [default: all but the soak]
    benchmarks: Vec<Benchmark>,
    /// Chooses the traffic and the funnels
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Multiplies the amount of input, and the length of timed runs; the targets are for 1
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
}

impl Options {
    fn scaled(&self, amount: u64) -> u64 {
        ((amount as f64 * self.scale) as u64).max(1)
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Benchmark {
    /// Kafka to Redis beside Flink: 30M events, 40 funnels
    Standard,
    /// The same with default settings, counting the CPU time of all that a catch-up puts off
    Settled,
    /// The same with visitors who sign in, on a topic with no key; Flink gets them keyed and identified
    Web,
    /// The same with 10M events and 1,000 funnels
    Wide,
    /// 110M events of over 10M users, and a 30-day query on them
    Large,
    /// `analyze` beside ClickHouse on NDJSON, CSV and Parquet
    Files,
    /// Ad-hoc funnels over 1M and 110M stored events, beside ClickHouse
    Stored,
    /// Each format, preset and kind of funnel, from Kafka
    Records,
    /// Each format, preset and kind of question, through `analyze`
    Exports,
    /// Each endpoint, and each view of the page
    Endpoints,
    /// From produce to Redis and to the API, at 100,000 events/s
    Freshness,
    /// From a sign-in to Redis, at 100,000 events/s of the web traffic
    SignIns,
    /// What ten times as much of several awkward inputs costs
    Scaling,
    /// 1,000 tenants on 64 partitions, busy and idle
    Tenants,
    /// State on disk, over three retentions
    State,
    /// How long a checkpoint stalls, and how much it writes
    Checkpoints,
    /// The live path against `analyze`, with most users evicted
    Exactness,
    /// Memory, disk and open files over 30 minutes and ten retentions
    Soak,
}

fn main() -> ExitCode {
    let mut options = Options::parse();
    if options.benchmarks.is_empty() {
        options.benchmarks.extend(Benchmark::value_variants().iter().filter(|&&it| it != Benchmark::Soak));
    }
    let mut report = Report::default();
    for benchmark in &options.benchmarks {
        let run = match benchmark {
            Benchmark::Standard => stream::standard,
            Benchmark::Settled => stream::settled,
            Benchmark::Web => stream::web,
            Benchmark::Wide => stream::wide,
            Benchmark::Large => stream::large,
            Benchmark::Files => files::run,
            Benchmark::Stored => stored::run,
            Benchmark::Records => interfaces::records,
            Benchmark::Exports => interfaces::exports,
            Benchmark::Endpoints => interfaces::endpoints,
            Benchmark::Freshness => freshness::run,
            Benchmark::SignIns => sign_ins::run,
            Benchmark::Scaling => scaling::run,
            Benchmark::Tenants => tenants::run,
            Benchmark::State => state::run,
            Benchmark::Checkpoints => checkpoints::run,
            Benchmark::Exactness => exactness::run,
            Benchmark::Soak => soak::run,
        };
        report.heading(&benchmark.to_possible_value().unwrap().get_help().unwrap().to_string());
        run(&options, &mut report);
    }
    println!("\n{} targets missed", report.misses);
    if report.misses == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

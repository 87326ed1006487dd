//! An ad-hoc funnel over stored events, asked through the API, beside ClickHouse on the same Parquet files.
//! Each question has a window of its own, so none is answered from the cache.

use std::io::{BufWriter, Write};
use std::process::Stdio;

use serde_json::json;

use crate::clickhouse::{funnel, window_funnel};
use crate::feed::{EventFile, users};
use crate::report::{Report, percentile, timed};
use crate::support::{Funneld, binary};
use crate::traffic::Traffic;
use crate::{Options, usage};

const ROUNDS: u64 = 5;

pub fn run(options: &Options, report: &mut Report) {
    let (ours, ..) = race(Traffic::large(options.seed, options.scaled(1_000_000)));
    report.at_most("1M events", ours * 1000.0, "ms", 100.0);

    let (ours, theirs, memory) = race(Traffic::large(options.seed, options.scaled(110_000_000)));
    report.at_most("110M events", ours, "s", 5.0);
    report.at_most("  peak memory", memory, "MiB", 2048.0);
    report.figure("  ClickHouse", theirs, "s");
    report.at_least("  funneld over ClickHouse", theirs / ours, "x", 2.0);
}

/// The median seconds of funneld and of ClickHouse, and funneld's peak memory.
fn race(traffic: Traffic) -> (f64, f64, f64) {
    let nothing = EventFile::new();
    let store = nothing.scratch.path("store");
    import(traffic, &store);
    let launch = Funneld::run().args(["--events", &nothing.path, "--store", &format!("file://{store}")]);
    let funneld = launch.config("batch.patience = '20s'").start();
    funneld.wait_until_read(0);

    let (ours, theirs): (Vec<_>, Vec<_>) = (86_400..86_400 + ROUNDS)
        .map(|window| {
            let query = json!({"tenant_id": "t0", "funnel": funnel(window), "count_by": "users"});
            let (ours, answer) = timed(|| funneld.query(&query));
            let files: Vec<String> =
                serde_json::from_value(funneld.get("/v1/tenants/t0/files").json["files"].take()).unwrap();
            let table = format!("file('{store}/{{{}}}', Parquet)", files.join(","));
            let (theirs, their_users) = window_funnel(&table, "time", window);
            // ClickHouse takes the events of one instant in an arbitrary order.
            let agree = users(&answer).iter().zip(&their_users).all(|(a, b)| a.abs_diff(*b) <= b / 10_000);
            assert!(agree, "funneld counts {:?}, and ClickHouse {their_users:?}", users(&answer));
            (ours, theirs)
        })
        .unzip();
    (percentile(&ours, 50), percentile(&theirs, 50), usage::peak_memory_mib(&funneld.process))
}

fn import(traffic: Traffic, store: &str) {
    let mut command = binary();
    command.args(["import", "-", "--store", &format!("file://{store}")]);
    let mut import = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut input = BufWriter::with_capacity(1 << 16, import.stdin.take().unwrap());
    for event in traffic.stream() {
        event.write_json(&mut input);
        writeln!(input).unwrap();
    }
    drop(input);
    let ended = import.wait_with_output().unwrap();
    assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
}

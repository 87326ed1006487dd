//! One four-step funnel over a file, beside ClickHouse's `windowFunnel`. Each figure is the median of three runs.

use serde_json::json;

use crate::Options;
use crate::clickhouse::{FLAT, PARSED_TIME, convert, funnel, window_funnel};
use crate::feed::{EventFile, analyze, users};
use crate::report::{Report, median, timed};
use crate::traffic::Traffic;

const WINDOW_SECONDS: u64 = 86_400;

pub fn run(options: &Options, report: &mut Report) {
    let mut file = EventFile::new();
    file.append(Traffic::standard(options.seed, options.scaled(10_000_000)).stream());
    let [csv, parquet] = ["events.csv", "events.parquet"].map(|name| file.scratch.path(name));
    convert(&file.path, &csv, "CSVWithNames", FLAT);
    convert(&file.path, &parquet, "Parquet", FLAT);

    let query = json!({"tenant_id": "t0", "funnel_id": "f", "count_by": "users"});
    let columns = "'tenant_id String, user_id String, event_type String, timestamp String'";
    for (name, path, format, time, target) in [
        ("NDJSON", &file.path, format!("JSONEachRow, {columns}"), PARSED_TIME, 2.0),
        ("CSV", &csv, format!("CSVWithNames, {columns}"), PARSED_TIME, 2.0),
        ("Parquet", &parquet, "Parquet".into(), "timestamp", 1.0),
    ] {
        let table = format!("file('{path}', {format})");
        let (their_seconds, theirs) = median(|| window_funnel(&table, time, WINDOW_SECONDS));
        let (our_seconds, answer) = median(|| timed(|| analyze(&[path], &funnel(WINDOW_SECONDS), &query)));
        assert_eq!(users(&answer), theirs, "funneld and ClickHouse count different users in {name}");

        report.figure(&format!("{name}: ClickHouse"), file.events as f64 / their_seconds, "events/s");
        report.figure(&format!("{name}: funneld"), file.events as f64 / our_seconds, "events/s");
        report.at_least(&format!("{name}: funneld over ClickHouse"), their_seconds / our_seconds, "x", target);
    }
}

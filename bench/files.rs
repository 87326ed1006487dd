//! One four-step funnel over a file, beside ClickHouse's `windowFunnel`. Each figure is the median of three runs.

use std::process::Command;

use serde_json::json;

use crate::Options;
use crate::feed::{EventFile, analyze};
use crate::report::{Report, percentile, timed};
use crate::support::{output, repository};
use crate::traffic::Traffic;

const STEPS: [&str; 4] = ["action_0", "action_1", "action_2", "action_3"];
const PARSED_TIME: &str = "parseDateTime64BestEffort(timestamp, 3, 'UTC')";

pub fn run(options: &Options, report: &mut Report) {
    let mut file = EventFile::new();
    file.append(Traffic::standard(options.seed, options.scaled(10_000_000)).stream());
    let [csv, parquet] = ["events.csv", "events.parquet"].map(|name| file.scratch.path(name));
    convert(&file.path, &csv, "CSVWithNames", "timestamp");
    convert(&file.path, &parquet, "Parquet", PARSED_TIME);

    let steps = STEPS.map(|step| json!({"event_type": step}));
    let funnel = json!({"tenant_id": "t0", "funnel_id": "f", "conversion_window": "24h", "steps": steps});
    let query = json!({"tenant_id": "t0", "funnel_id": "f", "count_by": "users"});
    let columns = "'tenant_id String, user_id String, event_type String, timestamp String'";
    for (name, path, format, time) in [
        ("NDJSON", &file.path, format!("JSONEachRow, {columns}"), PARSED_TIME),
        ("CSV", &csv, format!("CSVWithNames, {columns}"), PARSED_TIME),
        ("Parquet", &parquet, "Parquet".into(), "timestamp"),
    ] {
        let (their_seconds, theirs) = median(|| clickhouse(&window_funnel(path, &format, time)));
        let (our_seconds, answer) = median(|| timed(|| analyze(path, &funnel, &query)));
        let ours = Vec::from_iter(answer["steps"].as_array().unwrap().iter().map(|step| step["users"].to_string()));
        assert_eq!(ours.join(","), theirs.trim(), "funneld and ClickHouse count different users in {name}");

        report.figure(&format!("{name}: ClickHouse"), file.events as f64 / their_seconds, "events/s");
        report.figure(&format!("{name}: funneld"), file.events as f64 / our_seconds, "events/s");
        report.at_least(&format!("{name}: funneld over ClickHouse"), their_seconds / our_seconds, "x", 1.0);
    }
}

fn convert(ndjson: &str, path: &str, format: &str, time: &str) {
    clickhouse(&format!(
        "INSERT INTO FUNCTION file('{path}', {format})
         SELECT event_id, tenant_id, user_id, event_type, time AS timestamp, country, device,
                properties.source AS source, properties.plan AS plan, properties.price AS price
         FROM (SELECT * EXCEPT timestamp, {time} AS time FROM file('{ndjson}', JSONEachRow,
               'event_id String, tenant_id String, user_id String, event_type String, timestamp String, country String,
                device String, properties Tuple(source String, plan String, price Float64)'))"
    ));
}

fn window_funnel(path: &str, format: &str, time: &str) -> String {
    let conditions = STEPS.map(|step| format!("event_type = '{step}'")).join(", ");
    let types = STEPS.join("', '");
    format!(
        "SELECT countIf(level >= 1), countIf(level >= 2), countIf(level >= 3), countIf(level >= 4)
         FROM (SELECT windowFunnel(86400000)(toUInt64(toUnixTimestamp64Milli({time})), {conditions}) AS level
               FROM file('{path}', {format}) WHERE tenant_id = 't0' AND event_type IN ('{types}') GROUP BY user_id)"
    )
}

/// The seconds that a statement takes, and its result.
fn clickhouse(sql: &str) -> (f64, String) {
    let printed = output(Command::new("python3").arg(repository("bench/time_clickhouse.py")).arg(sql));
    let (seconds, result) = printed.split_once('\n').unwrap();
    (seconds.parse().unwrap(), result.into())
}

fn median<T>(run: impl Fn() -> (f64, T)) -> (f64, T) {
    let [(first, _), (second, _), (third, result)] = [run(), run(), run()];
    (percentile(&[first, second, third], 50), result)
}

//! The peer on files: embedded ClickHouse, and the funnel that both sides count.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{output, repository};

const STEPS: [&str; 4] = ["action_0", "action_1", "action_2", "action_3"];
pub const PARSED_TIME: &str = "parseDateTime64BestEffort(timestamp, 3, 'UTC')";

/// Four steps of the first tenant.
pub fn funnel(window_seconds: u64) -> Value {
    let steps = STEPS.map(|step| json!({"event_type": step}));
    json!({"tenant_id": "t0", "funnel_id": "f", "conversion_window": format!("{window_seconds}s"), "steps": steps})
}

/// The seconds that `windowFunnel` takes over a table for that funnel, and the users at each step.
pub fn window_funnel(table: &str, time: &str, window_seconds: u64) -> (f64, Vec<u64>) {
    let conditions = STEPS.map(|step| format!("event_type = '{step}'")).join(", ");
    let (types, window) = (STEPS.join("', '"), window_seconds * 1000);
    let (seconds, counts) = run(&format!(
        "SELECT countIf(level >= 1), countIf(level >= 2), countIf(level >= 3), countIf(level >= 4)
         FROM (SELECT windowFunnel({window})(toUInt64(toUnixTimestamp64Milli({time})), {conditions}) AS level
               FROM {table} WHERE tenant_id = 't0' AND event_type IN ('{types}') GROUP BY user_id)"
    ));
    (seconds, counts.trim().split(',').map(|count| count.parse().unwrap()).collect())
}

/// Saves NDJSON events in another format. `properties` are the columns to make of those.
pub fn convert(ndjson: &str, path: &str, format: &str, properties: &str) {
    let time = if format == "Parquet" { PARSED_TIME } else { "timestamp" };
    run(&format!(
        "INSERT INTO FUNCTION file('{path}', {format})
         SELECT event_id, tenant_id, user_id, event_type, time AS timestamp, country, device, {properties}
         FROM (SELECT * EXCEPT timestamp, {time} AS time FROM file('{ndjson}', JSONEachRow,
               'event_id String, tenant_id String, user_id String, event_type String, timestamp String, country String,
                device String, properties Tuple(source String, plan String, price Float64)'))"
    ));
}

/// For [`convert`]: a column for each property.
pub const FLAT: &str = "properties.source AS source, properties.plan AS plan, properties.price AS price";

/// The seconds that a statement takes, and its result.
fn run(sql: &str) -> (f64, String) {
    let printed = output(Command::new("python3").arg(repository("bench/time_clickhouse.py")).arg(sql));
    let (seconds, result) = printed.split_once('\n').unwrap();
    (seconds.parse().unwrap(), result.into())
}

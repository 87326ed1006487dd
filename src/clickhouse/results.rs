//! Writes each saved funnel's daily counts to a table.

use std::{fmt::Write, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use backon::{ConstantBuilder, Retryable};
use jiff::{Timestamp, civil::Date, tz::Offset};
use serde_json::json;

use super::client::{Client, Parameters, table_name};
use super::settings::Settings;
use crate::batch::Service;
use crate::model::{CohortBy, CountBy, Funnel, Millis, Query, SegmentBy, TimeRange};
use crate::rollup::Response;

/// A row is one step of one segment on one day. Its key leaves the version out, so an edit replaces it.
const SCHEMA: &str = "(
    tenant_id LowCardinality(String), funnel_id String, funnel_version String,
    time_range_start DateTime('UTC'), time_range_end DateTime('UTC'), segment_key String, cohort_date Date32,
    step_index UInt8, user_count UInt64, entry_count UInt64, computed_at DateTime64(3, 'UTC')
) ENGINE = ReplacingMergeTree(computed_at) ORDER BY (tenant_id, funnel_id, cohort_date, segment_key, step_index)";
/// Each group costs one insert and one delete, of which ClickHouse wants few.
const FUNNELS_AT_ONCE: usize = 50;
/// A group's rows are sent early once they are this large.
const INSERT_BYTES: usize = 32 << 20;
const RETRIES: usize = 3;
const RETRY_AFTER: Duration = Duration::from_secs(600);

/// Runs for good, unless the settings name no table for results. Of a group's processes, one does each night's work.
pub async fn write_nightly(settings: Settings, service: Service, funnels: impl Fn() -> Vec<Arc<Funnel>>) {
    let schedule = service.nightly_schedule();
    while settings.results_table.is_some() {
        if !schedule.claim(schedule.next_night().await, "clickhouse").await {
            continue;
        }
        let write = || write_off_runtime(settings.clone(), service.clone(), funnels());
        let log_failure = |error: &anyhow::Error| tracing::error!("cannot write the results to ClickHouse: {error:#}");
        let retries = ConstantBuilder::new().with_delay(RETRY_AFTER).with_max_times(RETRIES);
        match write.retry(retries).notify(|error, _| log_failure(error)).await {
            Ok(rows) => tracing::info!(rows, "wrote the results to ClickHouse"),
            Err(error) => log_failure(&error),
        }
    }
}

async fn write_off_runtime(settings: Settings, service: Service, funnels: Vec<Arc<Funnel>>) -> Result<usize> {
    let runtime = tokio::runtime::Handle::current();
    let compute = move |funnel: &Arc<Funnel>, query| Ok(runtime.block_on(service.compute(funnel.clone(), query))?);
    tokio::task::spawn_blocking(move || write_results(&settings, &funnels, crate::now(), compute)).await?
}

/// Rewrites the days in the settings' range, and returns the number of rows. A funnel that cannot be computed keeps
/// its rows and holds up no other.
fn write_results(
    settings: &Settings,
    funnels: &[Arc<Funnel>],
    now: Millis,
    compute: impl Fn(&Arc<Funnel>, Query) -> Result<Response>,
) -> Result<usize> {
    let client = Client::new(settings)?;
    let none = Parameters::default();
    let table = table_name(settings.results_table.as_deref().context("clickhouse.results_table is not set")?);
    // `IF NOT EXISTS` alone would need the right to create the table even when it is there.
    if client.rows::<[u8; 1]>(&format!("EXISTS TABLE {table}"), &none)? != [[1]] {
        client.execute(format!("CREATE TABLE IF NOT EXISTS {table} {SCHEMA}"), &none)?;
    }
    let first_day = Offset::UTC.to_datetime(Timestamp::from_millisecond(now - settings.results_range.0)?).date();
    let mut count = 0;
    let mut insert = |rows: &mut String| {
        count += rows.lines().count();
        client.execute(format!("INSERT INTO {table} FORMAT JSONEachRow\n{}", std::mem::take(rows)), &none)
    };
    let mut failure = None;
    for group in funnels.chunks(FUNNELS_AT_ONCE) {
        let mut rows = String::new();
        let mut keys = Vec::new();
        for funnel in group {
            match rows_of(funnel, first_day, now, &compute) {
                Ok(own) => {
                    rows += &own;
                    keys.push(funnel.key.to_string());
                }
                Err(error) => failure = Some(error.context(anyhow!("funnel {}", funnel.key))),
            }
            if rows.len() >= INSERT_BYTES {
                insert(&mut rows)?;
            }
        }
        if keys.is_empty() {
            continue;
        }
        insert(&mut rows)?;
        // What was not replaced: a step or segment that an edit removed, or a day that a merge emptied.
        let mut parameters = Parameters::default();
        let stale = format!(
            "concat(tenant_id, '/', funnel_id) IN {} AND cohort_date >= '{first_day}' \
             AND toUnixTimestamp64Milli(computed_at) < {now}",
            parameters.list(&keys)
        );
        client.execute(format!("DELETE FROM {table} WHERE {stale}"), &parameters)?;
    }
    failure.map_or(Ok(count), Err)
}

fn rows_of(
    funnel: &Arc<Funnel>,
    first_day: Date,
    now: Millis,
    compute: &impl Fn(&Arc<Funnel>, Query) -> Result<Response>,
) -> Result<String> {
    let mut rows = String::new();
    let computed_at = Offset::UTC.to_datetime(Timestamp::from_millisecond(now)?);
    let start_of = |day: Date| funnel.calendar.zone().to_timestamp(day.into()).map(|start| start.as_second());
    for fields in [None].into_iter().chain(funnel.segments.iter().map(Some)) {
        let query = Query {
            tenant_id: Some(funnel.key.tenant.clone()),
            funnel_id: Some(funnel.key.funnel.clone()),
            time_range: Some(TimeRange::Between { start: Some(first_day.to_string()), end: None }),
            segment_by: fields.cloned().map(SegmentBy::fields),
            cohort_by: Some(CohortBy::EntryDate),
            count_by: CountBy::Users,
            ..Query::default()
        };
        let response = compute(funnel, query)?;
        let total = fields.is_none().then_some((String::new(), &response.cohorts));
        let segments = response.segments.iter().map(|segment| (json!(segment.labels).to_string(), &segment.cohorts));
        for (segment_key, cohorts) in total.into_iter().chain(segments) {
            for (cohort, step) in cohorts.iter().flat_map(|cohort| cohort.steps.iter().map(move |step| (cohort, step)))
            {
                let day: Date = cohort.date.parse()?;
                let row = json!({
                    "tenant_id": funnel.key.tenant, "funnel_id": funnel.key.funnel,
                    "funnel_version": response.funnel_version,
                    "time_range_start": start_of(day)?, "time_range_end": start_of(day.tomorrow()?)?,
                    "segment_key": segment_key, "cohort_date": cohort.date, "step_index": step.step_index,
                    "user_count": step.count, "entry_count": step.entries, "computed_at": computed_at,
                });
                writeln!(rows, "{row}")?;
            }
        }
    }
    Ok(rows)
}

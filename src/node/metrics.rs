//! The live path's metrics. The only labels are partitions and fixed words.

use std::sync::LazyLock;

use prometheus::{
    Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, register_histogram,
    register_histogram_vec, register_int_counter, register_int_counter_vec, register_int_gauge, register_int_gauge_vec,
};

use super::task::Standing;
use crate::model::Rejection;

const ONCE: &str = "each metric is registered once";

fn counter(name: &str, help: &str) -> IntCounter {
    register_int_counter!(name, help).expect(ONCE)
}

fn gauge(name: &str, help: &str) -> IntGaugeVec {
    register_int_gauge_vec!(name, help, &["partition"]).expect(ONCE)
}

pub static RECORDS: LazyLock<IntCounter> =
    LazyLock::new(|| counter("funneld_records_total", "Records read, rejected and replayed ones too."));
pub static LATE_EVENTS: LazyLock<IntCounter> =
    LazyLock::new(|| counter("funneld_late_events_total", "Events that arrived below their partition's watermark."));
pub static OUTCOMES: LazyLock<IntCounter> = LazyLock::new(|| counter("funneld_outcomes_total", "Outcome events sent."));
pub static DISK_FAILURES: LazyLock<IntCounter> = LazyLock::new(|| {
    counter("funneld_disk_failures_total", "Times that state could not be written to the local disk.")
});
pub static RESTARTS: LazyLock<IntCounter> = LazyLock::new(|| {
    counter("funneld_partition_restarts_total", "Times that a partition failed or was fenced, and was taken anew.")
});
pub static REJECTED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    register_int_counter_vec!("funneld_rejected_total", "Records that were not counted.", &["reason"]).expect(ONCE)
});
pub static CHECKPOINT_STALL: LazyLock<Histogram> = LazyLock::new(|| {
    let help = "How long a checkpoint kept its partition from reading.";
    register_histogram!("funneld_checkpoint_stall_seconds", help, vec![0.001, 0.01, 0.05, 0.1, 0.25, 1.0]).expect(ONCE)
});
pub static QUERIES: LazyLock<HistogramVec> = LazyLock::new(|| {
    register_histogram_vec!("funneld_query_seconds", "Time to reply to a query, by path.", &["path"]).expect(ONCE)
});
pub static PARTITIONS: LazyLock<IntGauge> = LazyLock::new(|| {
    register_int_gauge!("funneld_partitions", "Partitions of the topic, whoever owns them.").expect(ONCE)
});
pub static LOG_MARGIN: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let help = "Records between the log's start and the last checkpoint. Below 0, a restart could not recover.";
    gauge("funneld_checkpoint_log_margin_records", help)
});

type Reading = fn(&Standing) -> Option<i64>;

static BY_PARTITION: LazyLock<Vec<(IntGaugeVec, Reading)>> = LazyLock::new(|| {
    let gauges: [(&str, &str, Reading); 9] = [
        ("funneld_lag_records", "Offsets not yet read.", |s| Some(s.lag())),
        ("funneld_behind", "1 while over a minute behind the log, or replaying.", |s| Some(s.is_behind.into())),
        ("funneld_paused", "1 while the disk or the schema registry holds reading up.", |s| {
            Some(s.paused.is_some().into())
        }),
        ("funneld_splits_users", "1 if a user was seen both here and elsewhere.", |s| Some(s.splits_users.into())),
        ("funneld_clock_timestamp_seconds", "The newest event time.", |s| Some(s.clock? / 1000)),
        ("funneld_watermark_timestamp_seconds", "State up to this event time has expired.", |s| {
            Some(s.watermark? / 1000)
        }),
        ("funneld_state_bytes", "State on the local disk.", |s| Some(s.state_bytes as i64)),
        ("funneld_cached_bytes", "Users' logs and unwritten changes in memory.", |s| Some(s.cached_bytes as i64)),
        ("funneld_checkpoint_age_seconds", "Time since the last checkpoint.", |s| {
            Some((crate::now() - s.checkpoint.at) / 1000)
        }),
    ];
    gauges.into_iter().map(|(name, help, reading)| (gauge(name, help), reading)).collect()
});

/// Makes every series exist from the start, so that rates and alerts see its first rise.
pub fn register() {
    [&RECORDS, &LATE_EVENTS, &OUTCOMES, &DISK_FAILURES, &RESTARTS]
        .into_iter()
        .for_each(|counter| _ = LazyLock::force(counter));
    Rejection::ALL.iter().for_each(|reason| _ = REJECTED.with_label_values(&[reason.name()]));
    ["realtime", "batch"].iter().for_each(|path| _ = QUERIES.with_label_values(&[path]));
    LazyLock::force(&CHECKPOINT_STALL);
}

pub fn show(standing: &Standing) {
    let partition = standing.partition.to_string();
    for (gauge, reading) in BY_PARTITION.iter() {
        reading(standing).inspect(|&value| gauge.with_label_values(&[&partition]).set(value));
    }
}

/// Drops the series of a partition that has left this process.
pub fn forget(partition: u32) {
    for gauge in BY_PARTITION.iter().map(|(gauge, _)| gauge).chain([&*LOG_MARGIN]) {
        let _ = gauge.remove_label_values(&[&partition.to_string()]);
    }
}

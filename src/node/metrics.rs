//! The live path's metrics. The only labels are partitions and fixed words.

use std::sync::LazyLock;

use prometheus::{
    Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, register_histogram,
    register_histogram_vec, register_int_counter, register_int_counter_vec, register_int_gauge, register_int_gauge_vec,
};

use crate::model::Rejection;

const ONCE: &str = "each metric is registered once";

fn counter(name: &str, help: &str) -> IntCounter {
    register_int_counter!(name, help).expect(ONCE)
}

pub fn gauge(name: &str, help: &str) -> IntGaugeVec {
    register_int_gauge_vec!(name, help, &["partition"]).expect(ONCE)
}

pub static RECORDS: LazyLock<IntCounter> =
    LazyLock::new(|| counter("funneld_records_total", "Records read, rejected and replayed ones too."));
pub static LATE_EVENTS: LazyLock<IntCounter> =
    LazyLock::new(|| counter("funneld_late_events_total", "Events that arrived below their partition's watermark."));
pub static OUTCOMES: LazyLock<IntCounter> = LazyLock::new(|| counter("funneld_outcomes_total", "Outcome events sent."));
pub static EXCHANGE_RECORDS: LazyLock<IntCounter> =
    LazyLock::new(|| counter("funneld_exchange_sent_records_total", "Records sent to the exchange; each is a batch."));
pub static EXCHANGE_BYTES: LazyLock<IntCounter> =
    LazyLock::new(|| counter("funneld_exchange_sent_bytes_total", "Bytes sent to the exchange, before compression."));
pub static DISK_FAILURES: LazyLock<IntCounter> = LazyLock::new(|| {
    counter("funneld_disk_failures_total", "Times that state could not be written to the local disk.")
});
pub static RESTARTS: LazyLock<IntCounter> = LazyLock::new(|| {
    counter("funneld_partition_restarts_total", "Times that a partition failed or was fenced, and was taken anew.")
});
pub static BACKFILL_FAILURES: LazyLock<IntCounter> = LazyLock::new(|| {
    counter("funneld_backfill_failures_total", "Passes over the stored events that failed, and will be made again.")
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
    register_int_gauge!("funneld_partitions", "Partitions of the store, whoever owns them.").expect(ONCE)
});
pub static LOG_MARGIN: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let help = "Records between the log's start and the last checkpoint. Below 0, a restart could not recover.";
    gauge("funneld_checkpoint_log_margin_records", help)
});

/// Makes every series exist from the start, so that rates and alerts see its first rise.
pub fn register() {
    for counter in [
        &RECORDS,
        &LATE_EVENTS,
        &OUTCOMES,
        &EXCHANGE_RECORDS,
        &EXCHANGE_BYTES,
        &DISK_FAILURES,
        &RESTARTS,
        &BACKFILL_FAILURES,
    ] {
        LazyLock::force(counter);
    }
    for reason in Rejection::ALL {
        REJECTED.with_label_values(&[reason.name()]);
    }
    for path in ["realtime", "batch"] {
        QUERIES.with_label_values(&[path]);
    }
    LazyLock::force(&CHECKPOINT_STALL);
}

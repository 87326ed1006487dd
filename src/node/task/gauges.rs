//! The metrics that have a series for each partition.

use std::sync::LazyLock;

use prometheus::IntGaugeVec;

use super::handle::Task;
use super::report::PartitionReport;
use crate::node::metrics::{LOG_MARGIN, gauge};

type Reading = fn(&PartitionReport) -> Option<i64>;

static GAUGES: LazyLock<Vec<(IntGaugeVec, Reading)>> = LazyLock::new(|| {
    let gauges: [(&str, &str, Reading); 11] = [
        ("funneld_lag_records", "Offsets of events not yet read.", |it| Some(it.lag())),
        ("funneld_exchange_lag_records", "Records of the exchange not yet read.", |it| Some(it.exchange_lag())),
        ("funneld_exchange_unsent_records", "Records for the exchange that Kafka has not acknowledged.", |it| {
            Some(it.unsent as i64)
        }),
        ("funneld_behind", "1 while over a minute behind an input, or replaying.", |it| Some(it.is_behind.into())),
        ("funneld_paused", "1 while the disk, the schema registry or the exchange holds reading up.", |it| {
            Some(it.paused.is_some().into())
        }),
        ("funneld_backfill_funnels", "Funnels that lack their past.", |it| Some(it.awaiting_backfill as i64)),
        ("funneld_clock_timestamp_seconds", "The newest event time.", |it| Some(it.clock? / 1000)),
        ("funneld_watermark_timestamp_seconds", "State up to this event time has expired.", |it| {
            Some(it.watermark? / 1000)
        }),
        ("funneld_state_bytes", "State on the local disk.", |it| Some(it.state_bytes as i64)),
        ("funneld_cached_bytes", "Users' logs and unwritten changes in memory.", |it| Some(it.cached_bytes as i64)),
        ("funneld_checkpoint_age_seconds", "Time since the last checkpoint.", |it| {
            Some((crate::now() - it.checkpoint.at) / 1000)
        }),
    ];
    gauges.into_iter().map(|(name, help, reading)| (gauge(name, help), reading)).collect()
});

impl Task {
    pub(in crate::node) fn update_gauges(&self) {
        let report = self.report();
        for (gauge, reading) in GAUGES.iter() {
            if let Some(value) = reading(&report) {
                gauge.with_label_values(&[&self.partition.to_string()]).set(value);
            }
        }
    }

    /// For a partition that has left this process.
    pub(in crate::node) fn remove_gauges(&self) {
        for gauge in GAUGES.iter().map(|(gauge, _)| gauge).chain([&*LOG_MARGIN]) {
            let _ = gauge.remove_label_values(&[&self.partition.to_string()]);
        }
    }
}

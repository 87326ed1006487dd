//! The batch path's metrics.

use std::sync::LazyLock;

use prometheus::{
    Histogram, IntCounter, IntCounterVec, IntGauge, exponential_buckets, register_histogram, register_int_counter,
    register_int_counter_vec, register_int_gauge,
};

pub static JOBS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Batch jobs that ended: completed, reused, refused, cancelled or failed.";
    register_int_counter_vec!("funneld_batch_jobs_total", help, &["outcome"]).expect("registered once")
});
pub static UNDER_WAY: LazyLock<IntGauge> = LazyLock::new(|| {
    register_int_gauge!("funneld_batch_jobs_under_way", "Batch jobs queued or running.").expect("registered once")
});
pub static SECONDS: LazyLock<Histogram> = LazyLock::new(|| {
    let buckets = exponential_buckets(0.01, 3.0, 11).expect("the buckets rise");
    register_histogram!("funneld_batch_job_seconds", "How long batch jobs ran.", buckets).expect("registered once")
});
pub static CACHE_HITS: LazyLock<IntCounter> = LazyLock::new(|| {
    let help = "Batch queries answered at once with an earlier result.";
    register_int_counter!("funneld_batch_cache_hits_total", help).expect("registered once")
});

/// Shows every series at 0, so that its first rise is seen as one.
pub fn register() {
    for outcome in ["completed", "reused", "refused", "cancelled", "failed"] {
        JOBS.with_label_values(&[outcome]);
    }
    LazyLock::force(&UNDER_WAY);
    LazyLock::force(&SECONDS);
    LazyLock::force(&CACHE_HITS);
}

//! The publisher's metrics.

use std::sync::LazyLock;

use prometheus::{Histogram, IntCounter, IntGauge, register_histogram, register_int_counter, register_int_gauge};

const ONCE: &str = "registered once";

pub static UP: LazyLock<IntGauge> = LazyLock::new(|| {
    register_int_gauge!("funneld_redis_up", "1 if the last round of publishing succeeded.").expect(ONCE)
});
pub static FAILURES: LazyLock<IntCounter> = LazyLock::new(|| {
    register_int_counter!("funneld_redis_failures_total", "Rounds of publishing that failed.").expect(ONCE)
});
pub static REPAIRS: LazyLock<IntCounter> = LazyLock::new(|| {
    register_int_counter!("funneld_redis_repairs_total", "Times that Redis was found to have lost counts.").expect(ONCE)
});
pub static ROUND_SECONDS: LazyLock<Histogram> = LazyLock::new(|| {
    register_histogram!("funneld_redis_round_seconds", "How long a round of publishing took.").expect(ONCE)
});

/// Shows every counter at 0, so that its first rise is seen as one.
pub fn register() {
    LazyLock::force(&FAILURES);
    LazyLock::force(&REPAIRS);
}

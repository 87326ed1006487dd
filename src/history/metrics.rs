//! The metrics of stored events.

use std::sync::LazyLock;

use prometheus::{IntCounter, register_int_counter};

fn counter(name: &str, help: &str) -> IntCounter {
    register_int_counter!(name, help).expect("registered once")
}

pub static STORED: LazyLock<IntCounter> =
    LazyLock::new(|| counter("funneld_history_events_total", "Events written for the batch path."));
pub static COMPACTED: LazyLock<IntCounter> =
    LazyLock::new(|| counter("funneld_history_compacted_events_total", "Events that compaction has rewritten."));
pub static FAILURES: LazyLock<IntCounter> =
    LazyLock::new(|| counter("funneld_history_compaction_failures_total", "Compactions that failed."));

/// Shows every series at 0, so that its first rise is seen as one.
pub fn register() {
    for counter in [&STORED, &COMPACTED, &FAILURES] {
        LazyLock::force(counter);
    }
}

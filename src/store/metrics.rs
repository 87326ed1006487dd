//! The store's metrics.

use std::sync::LazyLock;

use prometheus::{IntCounter, IntCounterVec, register_int_counter, register_int_counter_vec};

fn counter(name: &str, help: &str) -> IntCounter {
    register_int_counter!(name, help).expect("registered once")
}

pub static UPLOADED_BYTES: LazyLock<IntCounter> =
    LazyLock::new(|| counter("funneld_store_uploaded_bytes_total", "Bytes of state and events put into the store."));
pub static RESTORED_BYTES: LazyLock<IntCounter> =
    LazyLock::new(|| counter("funneld_store_restored_bytes_total", "Bytes of state that the local disk lacked."));
pub static DAMAGED: LazyLock<IntCounter> =
    LazyLock::new(|| counter("funneld_store_damaged_checkpoints_total", "Checkpoints passed over as damaged."));
pub static FENCED: LazyLock<IntCounter> =
    LazyLock::new(|| counter("funneld_store_fenced_total", "Commits refused because the partition has a newer owner."));
pub static FAILURES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Operations on the store that failed: take, commit or clean_up.";
    register_int_counter_vec!("funneld_store_failures_total", help, &["operation"]).expect("registered once")
});

/// Shows every series at 0, so that its first rise is seen as one.
pub fn register() {
    for counter in [&UPLOADED_BYTES, &RESTORED_BYTES, &DAMAGED, &FENCED] {
        LazyLock::force(counter);
    }
    for operation in ["take", "commit", "clean_up"] {
        FAILURES.with_label_values(&[operation]);
    }
}

pub fn failed(operation: &str) {
    FAILURES.with_label_values(&[operation]).inc();
}

//! The catalog's metrics.

use std::sync::LazyLock;

use prometheus::{IntGauge, register_int_gauge};

fn gauge(name: &str, help: &str) -> IntGauge {
    register_int_gauge!(name, help).expect("one name")
}

pub(super) static FUNNELS: LazyLock<IntGauge> =
    LazyLock::new(|| gauge("funneld_funnels", "Funnels defined, over all tenants."));

pub(super) static FUNNELS_SET_ASIDE: LazyLock<IntGauge> =
    LazyLock::new(|| gauge("funneld_funnels_set_aside", "Stored funnels that cannot be loaded, and are not counted."));

pub(super) static FUNNEL_BYTES: LazyLock<IntGauge> = LazyLock::new(|| {
    gauge("funneld_funnel_definitions_bytes", "The estimated memory of all funnels' definitions, which has a limit.")
});

pub(super) static FILES_REFUSED: LazyLock<IntGauge> = LazyLock::new(|| {
    let help = "1 while the --funnels files cannot be loaded, and the earlier definitions stay in force.";
    gauge("funneld_funnel_files_refused", help)
});

pub(super) static SUGGESTIONS_FULL: LazyLock<IntGauge> = LazyLock::new(|| {
    gauge("funneld_suggestions_full", "1 while further tenants get no suggestions. Their counts are not affected.")
});

//! The catalog's metrics.

use std::sync::LazyLock;

use prometheus::{IntGauge, register_int_gauge};

pub(super) static FUNNELS: LazyLock<IntGauge> =
    LazyLock::new(|| register_int_gauge!("funneld_funnels", "Funnels defined, over all tenants.").expect("one name"));

pub(super) static FILES_REFUSED: LazyLock<IntGauge> = LazyLock::new(|| {
    let help = "1 while the --funnels files cannot be loaded, and the earlier definitions stay in force.";
    register_int_gauge!("funneld_funnel_files_refused", help).expect("one name")
});

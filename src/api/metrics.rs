//! The API's metrics.

use std::{sync::LazyLock, time::Duration};

use axum::http::StatusCode;
use prometheus::{
    HistogramVec, IntCounter, IntCounterVec, register_histogram_vec, register_int_counter, register_int_counter_vec,
};

static REQUESTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    register_int_counter_vec!("funneld_http_requests_total", "API requests answered.", &["route", "status"])
        .expect("one name")
});

static SECONDS: LazyLock<HistogramVec> = LazyLock::new(|| {
    register_histogram_vec!("funneld_http_request_seconds", "Time to answer an API request.", &["route"])
        .expect("one name")
});

pub static CONNECTIONS_SHED: LazyLock<IntCounter> = LazyLock::new(|| {
    let help = "Connections closed to stay within the limit: the longest idle one, or else the new one.";
    register_int_counter!("funneld_http_connections_shed_total", help).expect("one name")
});

/// Makes the counters show from the start, as 0.
pub fn register() {
    LazyLock::force(&CONNECTIONS_SHED);
}

/// `route` is the pattern, so no tenant's name gets into a label.
pub fn record(route: &str, status: StatusCode, took: Duration) {
    REQUESTS.with_label_values(&[route, status.as_str()]).inc();
    SECONDS.with_label_values(&[route]).observe(took.as_secs_f64());
}

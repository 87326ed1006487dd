//! The API's metrics.

use std::{sync::LazyLock, time::Duration};

use axum::http::StatusCode;
use prometheus::{HistogramVec, IntCounterVec, register_histogram_vec, register_int_counter_vec};

static REQUESTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    register_int_counter_vec!("funneld_http_requests_total", "API requests answered.", &["route", "status"])
        .expect("one name")
});

static SECONDS: LazyLock<HistogramVec> = LazyLock::new(|| {
    register_histogram_vec!("funneld_http_request_seconds", "Time to answer an API request.", &["route"])
        .expect("one name")
});

/// `route` is the pattern, so no tenant's name gets into a label.
pub fn record(route: &str, status: StatusCode, took: Duration) {
    REQUESTS.with_label_values(&[route, status.as_str()]).inc();
    SECONDS.with_label_values(&[route]).observe(took.as_secs_f64());
}

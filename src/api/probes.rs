//! The metrics listener. It takes no token, so it shows nothing of any tenant.

use std::sync::{Arc, OnceLock};

use axum::{
    Router,
    http::{StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use prometheus::TextEncoder;

use crate::node::Node;

pub fn router(node: Arc<OnceLock<Node>>) -> Router {
    let ready = async move || match node.get().is_some_and(Node::is_ready) {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    };
    Router::new().route("/metrics", get(metrics)).route("/healthz", get(async || "ok\n")).route("/readyz", get(ready))
}

async fn metrics() -> impl IntoResponse {
    let text = TextEncoder::new().encode_to_string(&prometheus::gather());
    text.map(|text| ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
        .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

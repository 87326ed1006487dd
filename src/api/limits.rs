//! What every request passes through.

use std::time::{Duration, Instant};

use anyhow::ensure;
use axum::{
    extract::{MatchedPath, Request, State},
    http::{HeaderName, HeaderValue, header},
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::{
    Api, Settings,
    access::Caller,
    error::{ApiError, Code},
    metrics,
};

/// How long requests in flight have at a stop.
pub const GRACE: Duration = Duration::from_secs(3);

/// The page loads nothing from elsewhere, runs no inline script or style, and cannot turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

const HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

pub fn check(settings: &Settings) -> anyhow::Result<()> {
    ensure!(settings.max_requests > 0, "api.max_requests must be 1 or more");
    ensure!(settings.max_body.as_u64() >= 64 << 10, "api.max_body must be 64 KiB or more");
    Ok(())
}

/// Around all routes: the origin check, the time limit, the protective headers and the metrics.
pub async fn guard(State(api): State<Api>, request: Request, next: Next) -> Response {
    let (started, route) = (Instant::now(), request.extensions().get::<MatchedPath>().cloned());
    let limit = api.settings.timeout;
    let too_slow = |_| Code::Timeout.with(format!("The request took over {limit} (api.timeout)."));
    // A peer may know this pod by any name, and proves itself with a secret.
    let is_peer = request.uri().path() == crate::node::PEER_PATH;
    let mut response = match if is_peer { Ok(()) } else { api.access.check_origin(request.headers()) } {
        Ok(()) => tokio::time::timeout(limit.to_std(), next.run(request)).await.map_err(too_slow).into_response(),
        Err(refusal) => refusal.into_response(),
    };
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    metrics::record(route.as_ref().map_or("unknown", MatchedPath::as_str), response.status(), started.elapsed());
    response
}

/// Around the API's routes. The token comes first, so that strangers can take up no slot. Peers need none:
/// two full pods would otherwise refuse each other the rollups that both are waiting for.
pub async fn admit(State(api): State<Api>, _: Caller, request: Request, next: Next) -> Result<Response, ApiError> {
    let limit = api.settings.max_requests;
    let busy = |_| Code::Busy.with(format!("{limit} requests are being served already (api.max_requests). Try again."));
    let _slot = api.slots.try_acquire().map_err(busy)?;
    Ok(next.run(request).await)
}

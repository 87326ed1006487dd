//! What every request passes through.

use std::{sync::Arc, time::Instant};

use axum::{
    Extension,
    extract::{MatchedPath, Request, State},
    http::{HeaderName, HeaderValue, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use tokio::{runtime::Handle, task::JoinSet};

use super::access::Caller;
use super::connections::HttpConnection;
use super::error::{ApiError, Code};
use super::metrics;
use super::state::Api;

#[cfg(panic = "abort")]
compile_error!("a panic in one request must fail only that request, so panics have to unwind");

/// The page loads nothing from elsewhere, runs no inline script or style, and cannot turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

const HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

pub async fn add_protective_headers(mut response: Response) -> Response {
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// Around all routes: the origin check, the time limit and the metrics.
pub async fn guard(State(api): State<Api>, request: Request, next: Next) -> Response {
    let started = Instant::now();
    let route = request.extensions().get::<MatchedPath>().cloned();
    let limit = api.settings.timeout;
    let too_slow = |_| Code::Timeout.with(format!("The request took over {limit} (api.timeout)."));
    // A peer may know this pod by any name, and proves itself with a secret.
    let is_peer = request.uri().path() == crate::node::PEER_PATH;
    let origin = if is_peer { Ok(()) } else { api.access.check_origin(request.headers()) };
    let response = match origin {
        Ok(()) => tokio::time::timeout(limit.to_std(), next.run(request)).await.map_err(too_slow).into_response(),
        Err(refusal) => refusal.into_response(),
    };
    metrics::record(route.as_ref().map_or("unknown", MatchedPath::as_str), response.status(), started.elapsed());
    response
}

/// Around the API's routes. The token comes first, so that strangers can take up no slot. Peers need none:
/// two full pods would otherwise refuse each other the rollups that both are waiting for.
pub async fn admit(
    State(api): State<Api>,
    Extension(connection): Extension<Arc<HttpConnection>>,
    caller: Caller,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let slot = api.slots.take(caller.token.unwrap_or(0), connection.mark_in_use())?;
    let (parts, body) = request.into_parts();
    let (body, _turn) = api.slots.read_body(&slot, body).await?;
    slot.send(run_apart(&api.handlers, next.run(Request::from_parts(parts, body.into()))).await?)
}

/// Runs a route as a task of its own, which ends if its request does. A panic in it fails only that request.
async fn run_apart(
    handlers: &Handle,
    route: impl Future<Output = Response> + Send + 'static,
) -> Result<Response, ApiError> {
    let mut task = JoinSet::new();
    task.spawn_on(route, handlers);
    task.join_next().await.expect("one task was spawned").map_err(|error| {
        tracing::error!("a request failed: {error}");
        Code::Internal.with("The request met a bug in funneld, whose log has the details. Others are not affected.")
    })
}

/// A parameter that was ignored could mislead: `DELETE …?dry_run=true` must not delete.
pub async fn check_query_parameters(
    State(api): State<Api>,
    route: MatchedPath,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    api.query_parameters.check(request.method(), route.as_str(), request.uri().query().unwrap_or_default())?;
    Ok(next.run(request).await)
}

#[cfg(test)]
mod tests {
    use axum::http::StatusCode;

    use super::*;

    #[tokio::test]
    async fn a_panic_fails_only_its_request() {
        let handlers = Handle::current();
        let failed = run_apart(&handlers, async { panic!("a bug") }).await.into_response();
        let next = run_apart(&handlers, async { "fine".into_response() }).await.into_response();
        assert_eq!([failed.status(), next.status()], [StatusCode::INTERNAL_SERVER_ERROR, StatusCode::OK]);
    }
}

//! The two listeners, and what each serves.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::Context;
use axum::{
    Router,
    extract::Request,
    middleware::from_fn_with_state,
    response::{IntoResponse, Response},
};
use futures::FutureExt;
use rustix::process::{Resource, getrlimit};
use tokio::{net::TcpListener, runtime::Handle, sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;

use super::access::Access;
use super::connections::{self, ConnectionLimits};
use super::error::Code;
use super::openapi::{self, QueryParameters};
use super::settings::Settings;
use super::slots::RequestSlots;
use super::state::ApiState;
use super::{dashboard, metrics, middleware, probes, routes};
use crate::node::Node;

const MAX_PROBE_CONNECTIONS: u32 = 64;

/// Both listeners, bound before the node starts so that a bad address or token is refused at once.
pub struct Listeners {
    settings: Settings,
    access: Access,
    probed: Arc<OnceLock<Node>>,
    /// `None` until the node has started.
    routes: watch::Sender<Option<Router>>,
    stop_api: CancellationToken,
    /// Each serves until it is dropped.
    api: JoinSet<()>,
    _probes: JoinSet<()>,
}

impl Listeners {
    /// From here on the process is healthy, though not ready, and the dashboard can be opened.
    pub async fn bind(settings: &Settings) -> anyhow::Result<Self> {
        metrics::register();
        let access = Access::new(&settings.tokens, settings.listen)?;
        let api_listener = listen(settings.listen, "--listen").await?;
        let probe_listener = listen(settings.metrics_listen, "--metrics-listen").await?;
        let limits = connection_limits(settings);
        if limits.max_open < settings.max_connections {
            tracing::info!("the API takes {} connections, a quarter of the limit on open files", limits.max_open);
        }

        let probed = Arc::default();
        let probe_routes = probes::router(Arc::clone(&probed));
        let answer_probe = move |request| connections::route(probe_routes.clone(), request);
        let probe_limits = ConnectionLimits { max_open: MAX_PROBE_CONNECTIONS, ..limits };
        let mut probes = JoinSet::new();
        probes.spawn(connections::serve(probe_listener, answer_probe, probe_limits, CancellationToken::new()));

        let (routes, current_routes) = watch::channel(None);
        let patience = settings.timeout.to_std();
        let answer = move |request| {
            answer_once_started(current_routes.clone(), patience, request).then(middleware::add_protective_headers)
        };
        let stop_api = CancellationToken::new();
        let mut api = JoinSet::new();
        api.spawn(connections::serve(api_listener, answer, limits, stop_api.clone()));
        Ok(Self { settings: settings.clone(), access, probed, routes, stop_api, api, _probes: probes })
    }

    /// Serves until `shutdown`. The routes run on `handlers`, which must be a runtime of their own.
    pub async fn serve(self, node: Node, handlers: Handle, shutdown: CancellationToken) {
        self.probed.get_or_init(|| node.clone());
        self.routes.send_replace(Some(router(node, self.settings, self.access, handlers)));
        shutdown.cancelled().await;
        self.stop_api.cancel();
        self.api.join_all().await;
    }
}

/// While the node starts, which lasts as long as Kafka is down, calls wait. The dashboard's files need no node.
async fn answer_once_started(
    mut routes: watch::Receiver<Option<Router>>,
    patience: Duration,
    request: Request,
) -> Response {
    if routes.borrow().is_none() && !request.uri().path().starts_with("/v1/") {
        return connections::route(dashboard::router(), request).await;
    }
    let _ = tokio::time::timeout(patience, routes.wait_for(Option::is_some)).await;
    let Some(router) = routes.borrow().clone() else {
        return Code::Unavailable.with("funneld is starting. Its log says what it is waiting for.").into_response();
    };
    connections::route(router, request).await
}

async fn listen(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}; choose another with {flag}"))
}

/// Three quarters of the files that the process may open are left for its state and its checkpoints.
fn connection_limits(settings: &Settings) -> ConnectionLimits {
    let files = getrlimit(Resource::Nofile).current.and_then(|files| u32::try_from(files).ok()).unwrap_or(u32::MAX);
    ConnectionLimits {
        max_open: settings.max_connections.min(files / 4),
        idle_timeout: settings.idle_timeout.to_std(),
        write_timeout: settings.timeout.to_std(),
    }
}

fn router(node: Node, settings: Settings, access: Access, handlers: Handle) -> Router {
    let (documented, document) = routes::documented().split_for_parts();
    let query_parameters = QueryParameters::of(&document);
    let api =
        Arc::new(ApiState { slots: RequestSlots::new(&settings), node, settings, access, query_parameters, handlers });
    let check_parameters = from_fn_with_state(api.clone(), middleware::check_query_parameters);
    let tokenless = routes::between_peers().merge(openapi::router(document)).route_layer(check_parameters.clone());
    documented
        .route_layer(check_parameters)
        .route_layer(from_fn_with_state(api.clone(), middleware::admit))
        .merge(tokenless)
        .merge(dashboard::router())
        .fallback(async || Code::NotFound.with("There is no such route. /v1/openapi.json lists them."))
        .method_not_allowed_fallback(async || Code::MethodNotAllowed.with("This route does not take that method."))
        .layer(from_fn_with_state(api.clone(), middleware::guard))
        .with_state(api)
}

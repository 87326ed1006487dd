//! The two listeners, and what each serves.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
};

use anyhow::Context;
use axum::{Router, middleware::from_fn_with_state};
use rustix::process::{Resource, getrlimit};
use tokio::{net::TcpListener, runtime::Handle, task::JoinSet};
use tokio_util::sync::CancellationToken;

use super::access::Access;
use super::connections::{self, ConnectionLimits};
use super::error::Code;
use super::openapi::{self, QueryParameters};
use super::settings::Settings;
use super::slots::Slots;
use super::state::ApiState;
use super::{dashboard, metrics, middleware, probes, routes};
use crate::node::Node;

const MAX_PROBE_CONNECTIONS: u32 = 64;

/// Both listeners, bound before the node starts so that a bad address or token is refused at once.
pub struct Listeners {
    api: TcpListener,
    settings: Settings,
    access: Access,
    probed: Arc<OnceLock<Node>>,
    /// Serves the probes until it is dropped.
    _probes: JoinSet<()>,
}

impl Listeners {
    /// From here on the process is healthy, though not ready.
    pub async fn bind(settings: &Settings) -> anyhow::Result<Self> {
        metrics::register();
        let access = Access::new(&settings.tokens, settings.listen)?;
        let api = listen(settings.listen, "--listen").await?;
        let metrics = listen(settings.metrics_listen, "--metrics-listen").await?;
        let probed = Arc::default();
        let limits = ConnectionLimits { max_open: MAX_PROBE_CONNECTIONS, ..connection_limits(settings) };
        let mut probes = JoinSet::new();
        probes.spawn(connections::serve(
            metrics,
            probes::router(Arc::clone(&probed)),
            limits,
            CancellationToken::new(),
        ));
        Ok(Self { api, settings: settings.clone(), access, probed, _probes: probes })
    }

    /// Serves until `shutdown`. The routes run on `handlers`, which must be a runtime of their own.
    pub async fn serve(self, node: Node, handlers: Handle, shutdown: CancellationToken) {
        let Self { api, settings, access, probed, _probes } = self;
        probed.get_or_init(|| node.clone());
        let limits = connection_limits(&settings);
        if limits.max_open < settings.max_connections {
            tracing::info!("the API takes {} connections, a quarter of the limit on open files", limits.max_open);
        }
        connections::serve(api, router(node, settings, access, handlers), limits, shutdown).await;
    }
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
    let api = Arc::new(ApiState { slots: Slots::new(&settings), node, settings, access, query_parameters, handlers });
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

//! The HTTP API and the dashboard, and apart from them the metrics and probes.

mod access;
mod dashboard;
mod error;
mod extract;
mod limits;
mod metrics;
mod openapi;
mod probes;
mod routes;
mod settings;

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
};

use access::Access;
use anyhow::Context;
use axum::{Router, extract::DefaultBodyLimit, middleware::from_fn_with_state};
use error::Code;
pub use settings::{Role, Settings, Token};
use tokio::{net::TcpListener, sync::Semaphore, task::JoinSet};
use tokio_util::sync::CancellationToken;

use crate::node::Node;

/// What every request can reach.
type Api = Arc<Shared>;

struct Shared {
    node: Node,
    settings: Settings,
    access: Access,
    slots: Semaphore,
}

/// Both listeners, bound before the node starts so that a bad address or token is refused at once.
pub struct Listeners {
    api: TcpListener,
    settings: Settings,
    access: Access,
    probed: Arc<OnceLock<Node>>,
    probes: JoinSet<std::io::Result<()>>,
}

impl Listeners {
    /// From here on the process is healthy, though not ready.
    pub async fn bind(settings: &Settings) -> anyhow::Result<Self> {
        limits::check(settings)?;
        let access = Access::new(&settings.tokens, settings.listen)?;
        let api = listen(settings.listen, "--listen").await?;
        let metrics = listen(settings.metrics_listen, "--metrics-listen").await?;
        let (probed, mut probes) = (Arc::default(), JoinSet::new());
        probes.spawn(axum::serve(metrics, probes::router(Arc::clone(&probed))).into_future());
        Ok(Self { api, settings: settings.clone(), access, probed, probes })
    }

    /// Serves until `shutdown`, and then gives the requests in flight a moment to end.
    pub async fn serve(self, node: Node, shutdown: CancellationToken) -> anyhow::Result<()> {
        let Self { api, settings, access, probed, probes: _probes } = self;
        probed.get_or_init(|| node.clone());
        let slots = Semaphore::new(settings.max_requests as usize);
        let router = router(Arc::new(Shared { node, settings, access, slots }));
        let served = axum::serve(api, router).with_graceful_shutdown(shutdown.clone().cancelled_owned());
        let grace = async {
            shutdown.cancelled().await;
            tokio::time::sleep(limits::GRACE).await;
        };
        tokio::select! {
            outcome = served => outcome.context("the API's listener failed"),
            () = grace => Ok(()),
        }
    }
}

async fn listen(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}; choose another with {flag}"))
}

fn router(api: Api) -> Router {
    let (documented, document) = routes::documented().split_for_parts();
    documented
        .route_layer(from_fn_with_state(api.clone(), limits::admit))
        .merge(routes::between_peers())
        .merge(openapi::router(document))
        .merge(dashboard::router())
        .fallback(async || Code::NotFound.with("There is no such route. /v1/openapi.json lists them."))
        .method_not_allowed_fallback(async || Code::MethodNotAllowed.with("This route does not take that method."))
        .layer(DefaultBodyLimit::max(api.settings.max_body.as_u64() as usize))
        .layer(from_fn_with_state(api.clone(), limits::guard))
        .with_state(api)
}

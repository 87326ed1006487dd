//! The routes, by what they are about. Each checks its caller against the tenant that it touches.

mod funnels;
mod history;
mod operations;
mod queries;
mod tenants;

use axum::{Router, routing::post};
use utoipa::OpenApi;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{Api, openapi::Document};

pub fn documented() -> OpenApiRouter<Api> {
    OpenApiRouter::with_openapi(Document::openapi())
        .routes(routes!(queries::query))
        .routes(routes!(queries::users))
        .routes(routes!(queries::users_csv))
        .routes(routes!(queries::journeys))
        .routes(routes!(queries::job, queries::cancel_job))
        .routes(routes!(funnels::list, funnels::create))
        .routes(routes!(funnels::read, funnels::replace, funnels::delete))
        .routes(routes!(tenants::session))
        .routes(routes!(tenants::suggestions))
        .routes(routes!(history::erasures, history::erase))
        .routes(routes!(history::erasure))
        .routes(routes!(history::files))
        .routes(routes!(operations::status))
        .routes(routes!(operations::rejections))
}

pub fn between_peers() -> Router<Api> {
    Router::new().route(crate::node::PEER_PATH, post(operations::peer))
}

//! The state of the pipeline, and what pods ask of each other.

use std::sync::Arc;

use axum::{
    Extension, Json,
    body::to_bytes,
    extract::{Request, State},
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    api::{
        Api,
        access::{Caller, bearer},
        connections::HttpConnection,
        error::{ApiError, Code},
    },
    node::{self, Rejected, Status},
};

#[derive(Serialize, ToSchema)]
pub struct Rejections {
    /// Newest first.
    rejections: Vec<Rejected>,
}

/// Say where every partition stands.
#[utoipa::path(get, path = "/v1/status", responses((status = OK, description = "Over all pods.", body = Status)))]
pub async fn status(State(api): State<Api>, caller: Caller) -> Result<Json<Status>, ApiError> {
    caller.must_be_admin()?;
    let mut status = api.node.status().await;
    if let funnels @ 1.. = api.node.catalog().current().set_aside().len() {
        let remedy = "Each tenant's list of funnels has them under `set_aside`, with the cause";
        status
            .warnings
            .push(format!("Stored funnels that cannot be loaded, and are not counted: {funnels}. {remedy}."));
    }
    Ok(Json(status))
}

/// List the records that were rejected most recently.
#[utoipa::path(get, path = "/v1/rejections",
    responses((status = OK, description = "Over all pods.", body = Rejections)))]
pub async fn rejections(State(api): State<Api>, caller: Caller) -> Result<Json<Rejections>, ApiError> {
    caller.must_be_admin()?;
    Ok(Json(Rejections { rejections: api.node.rejections().await }))
}

/// The secret comes first, so that a stranger's body is never read.
pub async fn peer(
    State(api): State<Api>,
    Extension(connection): Extension<Arc<HttpConnection>>,
    request: Request,
) -> Result<Vec<u8>, ApiError> {
    let secret = bearer(request.headers()).unwrap_or_default().to_owned();
    if !api.node.is_peer(&secret) {
        return Err(node::Error::NotAPeer.into());
    }
    let _in_use = connection.mark_in_use();
    let body = to_bytes(request.into_body(), api.settings.max_body.as_u64() as usize).await;
    Ok(api.node.answer_peer(&secret, &body.map_err(|error| Code::Invalid.with(error))?).await?)
}

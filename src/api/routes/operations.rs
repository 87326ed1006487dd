//! The state of the pipeline, and what pods ask of each other.

use axum::{
    Json,
    extract::{Request, State},
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    api::{
        Api,
        access::{Caller, bearer},
        error::ApiError,
        extract::read_body,
    },
    node::{Rejected, Status},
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
    Ok(Json(api.node.status().await))
}

/// List the records that were rejected most recently.
#[utoipa::path(get, path = "/v1/rejections",
    responses((status = OK, description = "Over all pods.", body = Rejections)))]
pub async fn rejections(State(api): State<Api>, caller: Caller) -> Result<Json<Rejections>, ApiError> {
    caller.must_be_admin()?;
    Ok(Json(Rejections { rejections: api.node.rejections().await }))
}

pub async fn peer(State(api): State<Api>, request: Request) -> Result<Vec<u8>, ApiError> {
    let secret = bearer(request.headers()).unwrap_or_default().to_owned();
    Ok(api.node.answer_peer(&secret, &read_body(request, &api).await?).await?)
}

//! The stored events: where they are, and erasing a user.

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    api::{
        Api, Role,
        access::Caller,
        error::{ApiError, Code},
        extract::{Body, Path},
    },
    batch::ErasureStatus,
    model::UserId,
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ErasureRequest {
    #[schema(value_type = String)]
    user_id: UserId,
}

#[derive(Serialize, ToSchema)]
pub struct StoredFiles {
    files: Vec<String>,
}

/// Erase a user, and the ids linked to them, from live state, stored events and caches.
#[utoipa::path(post, path = "/v1/tenants/{tenant}/erasures", request_body = ErasureRequest,
    params(("tenant" = String, Path, example = "default")),
    responses((status = ACCEPTED, description = "The erasure has begun.", body = ErasureStatus)))]
pub async fn erase(
    State(api): State<Api>,
    caller: Caller,
    Path(tenant): Path<String>,
    Body(request): Body<ErasureRequest>,
) -> Result<impl IntoResponse, ApiError> {
    caller.may(Role::Write, &tenant)?;
    let status = api.node.erase(&tenant, &request.user_id.to_string()).await?;
    let location = format!("/v1/tenants/{tenant}/erasures/{}", status.erasure_id);
    Ok((StatusCode::ACCEPTED, [(header::LOCATION, location)], Json(status)))
}

/// See how far an erasure has got.
#[utoipa::path(get, path = "/v1/tenants/{tenant}/erasures/{erasure_id}",
    params(("tenant" = String, Path, example = "default"), ("erasure_id" = u64, Path)),
    responses((status = OK, description = "It is done once `complete` is true.", body = ErasureStatus)))]
pub async fn erasure(
    State(api): State<Api>,
    caller: Caller,
    Path((tenant, id)): Path<(String, u64)>,
) -> Result<Json<ErasureStatus>, ApiError> {
    caller.may(Role::Read, &tenant)?;
    let status = api.node.batch().erasure(id).await?.filter(|status| status.tenant_id == tenant);
    status.map(Json).ok_or_else(|| Code::NotFound.with("The tenant has no such erasure."))
}

/// List the Parquet files that hold each of a tenant's events once. Recent ones hold other tenants' too.
#[utoipa::path(get, path = "/v1/tenants/{tenant}/files", params(("tenant" = String, Path, example = "default")),
    responses((status = OK, description = "The files, for DuckDB or Spark.", body = StoredFiles)))]
pub async fn files(
    State(api): State<Api>,
    caller: Caller,
    Path(tenant): Path<String>,
) -> Result<Json<StoredFiles>, ApiError> {
    caller.must_be_admin()?;
    caller.may(Role::Read, &tenant)?;
    Ok(Json(StoredFiles { files: api.node.batch().files(&tenant).await? }))
}

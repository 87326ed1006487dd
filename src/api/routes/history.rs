//! The stored events: where they are, and erasing people.

use axum::{
    Json,
    extract::{Query, State, rejection::QueryRejection},
    http::{StatusCode, header},
    response::IntoResponse,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    api::{
        Api, TokenRole,
        access::Caller,
        error::{ApiError, Code},
        extract::{Body, UrlPath},
    },
    erasure::{ErasureStatus, ErasureTarget},
    model::{Invalid, UserId},
};

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 1000;

/// Up to 10,000 ids in all.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ErasureRequest {
    /// A user id or, if no stored event has that user, an anonymous id.
    #[schema(value_type = Option<String>)]
    user_id: Option<UserId>,
    #[schema(value_type = Vec<String>)]
    user_ids: Vec<UserId>,
    #[schema(value_type = Vec<String>)]
    anonymous_ids: Vec<UserId>,
}

#[derive(Deserialize)]
pub struct ErasurePage {
    before: Option<u64>,
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub struct ErasureList {
    /// Newest first.
    erasures: Vec<ErasureStatus>,
    /// The `before` that gives the next page, if there is one.
    next: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub struct StoredFiles {
    files: Vec<String>,
}

/// Erase users, and the ids linked to them, from live state, stored events and caches.
#[utoipa::path(post, path = "/v1/tenants/{tenant}/erasures", request_body = ErasureRequest,
    params(("tenant" = String, Path, example = "default")),
    responses((status = ACCEPTED, description = "The erasure has begun.", body = ErasureStatus)))]
pub async fn erase(
    State(api): State<Api>,
    caller: Caller,
    UrlPath(tenant): UrlPath<String>,
    Body(request): Body<ErasureRequest>,
) -> Result<impl IntoResponse, ApiError> {
    caller.may(TokenRole::Write, &tenant)?;
    let texts = |ids: Vec<UserId>| ids.iter().map(UserId::to_string).collect();
    let target = ErasureTarget {
        id: request.user_id.map(|id| id.to_string()),
        user_ids: texts(request.user_ids),
        anonymous_ids: texts(request.anonymous_ids),
        linked: Vec::new(),
    };
    let status = api.node.erase(&tenant, &target).await?;
    tracing::info!(by = %caller, ids = status.ids_erased, "began erasure {} in tenant {tenant}", status.erasure_id);
    let location = format!("/v1/tenants/{tenant}/erasures/{}", status.erasure_id);
    Ok((StatusCode::ACCEPTED, [(header::LOCATION, location)], Json(status)))
}

/// List a tenant's erasures.
#[utoipa::path(get, path = "/v1/tenants/{tenant}/erasures",
    params(("tenant" = String, Path, example = "default"),
        ("before" = Option<u64>, Query, description = "The `next` of the page before."),
        ("limit" = Option<usize>, Query, description = "From 1 to 1,000; 100 if left out.")),
    responses((status = OK, description = "A page of erasures, and how far each has got.", body = ErasureList)))]
pub async fn erasures(
    State(api): State<Api>,
    caller: Caller,
    UrlPath(tenant): UrlPath<String>,
    page: Result<Query<ErasurePage>, QueryRejection>,
) -> Result<Json<ErasureList>, ApiError> {
    caller.may(TokenRole::Read, &tenant)?;
    let Query(page) = page.map_err(|refusal| Code::Invalid.with(refusal))?;
    let limit = page.limit.unwrap_or(DEFAULT_PAGE);
    if !(1..=MAX_PAGE).contains(&limit) {
        return Err(Invalid::new("limit", format!("must be from 1 to {MAX_PAGE}")).into());
    }
    let mut erasures = api.node.eraser().list(&tenant, page.before.unwrap_or(u64::MAX), limit + 1).await?;
    let has_more = erasures.len() > limit;
    erasures.truncate(limit);
    let next = erasures.last().filter(|_| has_more).map(|last| last.erasure_id);
    Ok(Json(ErasureList { erasures, next }))
}

/// See how far an erasure has got.
#[utoipa::path(get, path = "/v1/tenants/{tenant}/erasures/{erasure_id}",
    params(("tenant" = String, Path, example = "default"), ("erasure_id" = u64, Path)),
    responses((status = OK, description = "It is done once `complete` is true.", body = ErasureStatus)))]
pub async fn erasure(
    State(api): State<Api>,
    caller: Caller,
    UrlPath((tenant, id)): UrlPath<(String, u64)>,
) -> Result<Json<ErasureStatus>, ApiError> {
    caller.may(TokenRole::Read, &tenant)?;
    let status = api.node.eraser().status(id).await?.filter(|status| status.tenant_id == tenant);
    status.map(Json).ok_or_else(|| Code::NotFound.with("The tenant has no such erasure."))
}

/// List the Parquet files that hold each of a tenant's events once. Recent ones hold other tenants' too.
#[utoipa::path(get, path = "/v1/tenants/{tenant}/files", params(("tenant" = String, Path, example = "default")),
    responses((status = OK, description = "The files, for DuckDB or Spark.", body = StoredFiles)))]
pub async fn files(
    State(api): State<Api>,
    caller: Caller,
    UrlPath(tenant): UrlPath<String>,
) -> Result<Json<StoredFiles>, ApiError> {
    caller.must_be_admin()?;
    caller.may(TokenRole::Read, &tenant)?;
    let files = api.node.history().snapshot(&tenant).await?.files;
    Ok(Json(StoredFiles { files: files.into_iter().map(|file| file.name).collect() }))
}

//! Listing, creating, replacing and deleting funnels.

use std::sync::Arc;

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;
use xxhash_rust::xxh3::Xxh3;

use crate::{
    api::{
        Api, TokenRole,
        access::{Caller, header_text},
        error::{ApiError, Code},
        extract::{Body, UrlPath},
    },
    catalog::{EditError, Expect, Origin, Saved, SavedText, SetAside},
    model::{Definition, Funnel, FunnelKey, Invalid},
};

#[derive(Serialize, ToSchema)]
pub struct SavedFunnel {
    #[schema(value_type = Definition)]
    definition: Arc<RawValue>,
    /// A hash of all that changes the funnel's numbers; `null` if the funnel is set aside.
    version: Option<String>,
    /// What `If-Match` must hold to replace or delete it.
    etag: String,
    origin: Origin,
    /// Why the funnel is set aside, if it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct FunnelList {
    /// By id.
    funnels: Vec<SavedFunnel>,
    /// Stored funnels that cannot be loaded, and are not counted. Replace or delete them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    set_aside: Vec<SavedFunnel>,
}

impl FunnelList {
    fn etag(&self) -> String {
        let mut hash = Xxh3::new();
        for funnel in self.funnels.iter().chain(&self.set_aside) {
            hash.update(funnel.etag.as_bytes());
            hash.update(&[funnel.origin as u8, funnel.problem.is_some().into()]);
        }
        format!("\"{:016x}\"", hash.digest())
    }
}

impl SavedFunnel {
    fn of(text: &SavedText) -> Self {
        let definition = Arc::clone(&text.json);
        Self { definition, version: None, etag: text.etag(), origin: text.origin, problem: None }
    }
}

impl From<&Saved> for SavedFunnel {
    fn from(saved: &Saved) -> Self {
        Self { version: Some(saved.funnel.version.to_string()), ..Self::of(&saved.text) }
    }
}

impl From<&SetAside> for SavedFunnel {
    fn from(faulty: &SetAside) -> Self {
        Self { problem: Some(faulty.problem.to_string()), ..Self::of(&faulty.text) }
    }
}

impl IntoResponse for SavedFunnel {
    fn into_response(self) -> Response {
        ([(header::ETAG, self.etag.clone())], Json(self)).into_response()
    }
}

/// List a tenant's funnels.
#[utoipa::path(get, path = "/v1/tenants/{tenant}/funnels", operation_id = "list_funnels",
    params(("tenant" = String, Path, example = "default")),
    responses((status = OK, description = "All of them, with an ETag of the list.", body = FunnelList),
        (status = NOT_MODIFIED, description = "`If-None-Match` holds that ETag.")))]
pub async fn list(
    State(api): State<Api>,
    caller: Caller,
    UrlPath(tenant): UrlPath<String>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    caller.may(TokenRole::Read, &tenant)?;
    let all = api.node.catalog().current();
    let set_aside = all.set_aside().values().filter(|faulty| faulty.key.tenant == tenant).map(Into::into).collect();
    let list = FunnelList { funnels: all.of(&tenant).map(Into::into).collect(), set_aside };
    let etag = list.etag();
    if header_text(&headers, header::IF_NONE_MATCH).is_some_and(|known| known.contains(&etag)) {
        return Ok((StatusCode::NOT_MODIFIED, [(header::ETAG, etag)]).into_response());
    }
    Ok(([(header::ETAG, etag)], Json(list)).into_response())
}

/// Create a funnel.
#[utoipa::path(post, path = "/v1/tenants/{tenant}/funnels", operation_id = "create_funnel", request_body = Definition,
    params(("tenant" = String, Path, example = "default")),
    responses((status = CREATED, description = "It is live on every pod within seconds.", body = SavedFunnel)))]
pub async fn create(
    State(api): State<Api>,
    caller: Caller,
    UrlPath(tenant): UrlPath<String>,
    Body(definition): Body<Definition>,
) -> Result<impl IntoResponse, ApiError> {
    caller.may(TokenRole::Write, &tenant)?;
    let key = FunnelKey { tenant, funnel: definition.funnel_id.clone() };
    let saved = api.node.catalog().save(checked_as(definition, &key)?, Expect::Absent).await?;
    tracing::info!(by = %caller, version = %saved.funnel.version, "created funnel {key}");
    let location = format!("/v1/tenants/{}/funnels/{}", key.tenant, key.funnel);
    Ok((StatusCode::CREATED, [(header::LOCATION, location)], SavedFunnel::from(&saved)))
}

/// Read a funnel.
#[utoipa::path(get, path = "/v1/tenants/{tenant}/funnels/{funnel}", operation_id = "read_funnel",
    params(("tenant" = String, Path, example = "default"), ("funnel" = String, Path)),
    responses((status = OK, description = "The funnel, with its ETag.", body = SavedFunnel)))]
pub async fn read(
    State(api): State<Api>,
    caller: Caller,
    UrlPath(key): UrlPath<FunnelKey>,
) -> Result<SavedFunnel, ApiError> {
    caller.may(TokenRole::Read, &key.tenant)?;
    let catalog = api.node.catalog();
    if catalog.current().text(&key).is_none() {
        // It may have been created through another pod a moment ago.
        catalog.refresh().await?;
    }
    let all = catalog.current();
    let found = all.saved(&key).map(Into::into).or_else(|| all.set_aside().get(&key).map(Into::into));
    Ok(found.ok_or(EditError::NotFound(key))?)
}

/// Replace a funnel.
#[utoipa::path(put, path = "/v1/tenants/{tenant}/funnels/{funnel}", operation_id = "replace_funnel",
    request_body = Definition,
    params(("tenant" = String, Path, example = "default"), ("funnel" = String, Path),
        ("If-Match" = String, Header, description = "The ETag last read, or `*`.", example = "*")),
    responses((status = OK, description = "The funnel, with its new ETag.", body = SavedFunnel)))]
pub async fn replace(
    State(api): State<Api>,
    caller: Caller,
    UrlPath(key): UrlPath<FunnelKey>,
    headers: HeaderMap,
    Body(definition): Body<Definition>,
) -> Result<SavedFunnel, ApiError> {
    caller.may(TokenRole::Write, &key.tenant)?;
    let expect = Expect::Matching(if_match(&headers)?);
    let saved = api.node.catalog().save(checked_as(definition, &key)?, expect).await?;
    tracing::info!(by = %caller, version = %saved.funnel.version, "replaced funnel {key}");
    Ok((&saved).into())
}

/// Delete a funnel and its live counts.
#[utoipa::path(delete, path = "/v1/tenants/{tenant}/funnels/{funnel}", operation_id = "delete_funnel",
    params(("tenant" = String, Path, example = "default"), ("funnel" = String, Path),
        ("If-Match" = String, Header, description = "The ETag last read, or `*`.", example = "*")),
    responses((status = NO_CONTENT, description = "It is gone.")))]
pub async fn delete(
    State(api): State<Api>,
    caller: Caller,
    UrlPath(key): UrlPath<FunnelKey>,
    headers: HeaderMap,
) -> Result<StatusCode, ApiError> {
    caller.may(TokenRole::Write, &key.tenant)?;
    api.node.catalog().delete(&key, if_match(&headers)?).await?;
    tracing::info!(by = %caller, "deleted funnel {key}");
    Ok(StatusCode::NO_CONTENT)
}

fn if_match(headers: &HeaderMap) -> Result<&str, ApiError> {
    let advice = "Send the funnel's ETag in `If-Match`, so that nobody's edit is lost; or `*` to overrule.";
    header_text(headers, header::IF_MATCH).ok_or_else(|| Code::EtagRequired.with(advice))
}

/// Checks a definition as the funnel that the path names. The body may leave out its ids, but not contradict them.
fn checked_as(mut definition: Definition, key: &FunnelKey) -> Result<Funnel, Invalid> {
    if definition.funnel_id.is_empty() {
        definition.funnel_id.clone_from(&key.funnel);
    }
    definition.tenant_id.get_or_insert_with(|| key.tenant.clone());
    let funnel = Funnel::new(definition)?;
    for (field, written, named) in
        [("tenant_id", &funnel.key.tenant, &key.tenant), ("funnel_id", &funnel.key.funnel, &key.funnel)]
    {
        if written != named {
            return Err(Invalid::new(field, format!("must be {named:?}, as in the path")));
        }
        if matches!(written.as_str(), "." | "..") {
            return Err(Invalid::new(field, "cannot be `.` or `..`, which no URL can hold"));
        }
    }
    Ok(funnel)
}

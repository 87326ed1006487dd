//! Which tenants a caller has, and what their events hold.

use std::collections::BTreeSet;

use axum::{Json, extract::State};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    api::{Api, TokenRole, access::Caller, error::ApiError, extract::UrlPath},
    catalog::Suggestions,
};

#[derive(Serialize, ToSchema)]
pub struct Session {
    role: TokenRole,
    /// The tenants that the caller may see: first those with funnels, then those with only events.
    tenants: Vec<String>,
    /// `false` where no tokens are configured.
    authenticated: bool,
}

/// Say what the caller's token allows.
#[utoipa::path(get, path = "/v1/session", responses((status = OK, description = "The caller.", body = Session)))]
pub async fn session(State(api): State<Api>, caller: Caller) -> Json<Session> {
    let every_tenant = || {
        let defined: BTreeSet<_> = api.node.catalog().current().keys().map(|key| key.tenant.clone()).collect();
        let undefined = api.node.field_catalog().tenants().into_iter().filter(|tenant| !defined.contains(tenant));
        defined.iter().cloned().chain(undefined).collect()
    };
    let tenants = caller.tenant.map_or_else(every_tenant, |own| vec![own]);
    Json(Session { role: caller.role, tenants, authenticated: api.access.has_tokens() })
}

/// List the event types, fields and common values seen in a tenant's events.
#[utoipa::path(get, path = "/v1/tenants/{tenant}/suggestions", params(("tenant" = String, Path, example = "default")),
    responses((status = OK, description = "What was seen.", body = Suggestions)))]
pub async fn suggestions(
    State(api): State<Api>,
    caller: Caller,
    UrlPath(tenant): UrlPath<String>,
) -> Result<Json<Suggestions>, ApiError> {
    caller.may(TokenRole::Read, &tenant)?;
    Ok(Json(api.node.field_catalog().suggestions(&tenant).await?))
}

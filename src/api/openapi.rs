//! The OpenAPI document: what the routes say of themselves, plus what holds for them all.

use axum::{Json, Router, routing::get};
use utoipa::openapi::{
    self, Content, Ref, ResponseBuilder,
    security::{Http, HttpAuthScheme, SecurityScheme},
};

use super::{Api, error::Failure};

#[derive(utoipa::OpenApi)]
#[openapi(info(title = "funneld"), components(schemas(Failure)), security(("token" = [])))]
pub struct Document;

pub fn router(mut document: openapi::OpenApi) -> Router<Api> {
    document.info.license = None;
    let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", scheme);
    let failure = Content::new(Some(Ref::from_schema_name("Failure")));
    let refusal = ResponseBuilder::new().description("A refusal.").content("application/json", failure).build();
    for item in document.paths.paths.values_mut() {
        for operation in [&mut item.get, &mut item.post, &mut item.put, &mut item.delete].into_iter().flatten() {
            operation.responses.responses.insert("default".to_owned(), refusal.clone().into());
        }
    }
    Router::new().route("/v1/openapi.json", get(Json(document)))
}

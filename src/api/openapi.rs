//! The OpenAPI document: what the routes say of themselves, plus what holds for them all.

use std::collections::HashMap;

use axum::{Json, Router, http::Method, routing::get};
use utoipa::openapi::{
    self, Content, Ref, RefOr, ResponseBuilder,
    path::{Parameter, ParameterIn},
    security::{Http, HttpAuthScheme, SecurityScheme},
};

use super::error::Failure;
use crate::model::Invalid;

#[derive(utoipa::OpenApi)]
#[openapi(info(title = "funneld"), components(schemas(Failure)), security(("token" = [])))]
pub struct Document;

pub fn router<S: Clone + Send + Sync + 'static>(mut document: openapi::OpenApi) -> Router<S> {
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

/// The query parameters that each route declares, by its method and pattern.
pub struct QueryParameters(HashMap<(Method, String), Vec<String>>);

impl QueryParameters {
    pub fn of(document: &openapi::OpenApi) -> Self {
        let mut by_route = HashMap::new();
        for (route, item) in &document.paths.paths {
            let operations = [
                (Method::GET, &item.get),
                (Method::HEAD, &item.get),
                (Method::POST, &item.post),
                (Method::PUT, &item.put),
                (Method::DELETE, &item.delete),
            ];
            for (method, operation) in operations {
                let parameters = operation.iter().flat_map(|operation| operation.parameters.iter().flatten());
                let names = parameters.filter_map(|parameter| match parameter {
                    RefOr::T(Parameter { name, parameter_in: ParameterIn::Query, .. }) => Some(name.clone()),
                    _ => None,
                });
                by_route.insert((method, route.clone()), names.collect());
            }
        }
        Self(by_route)
    }

    pub fn check(&self, method: &Method, route: &str, query: &str) -> Result<(), Invalid> {
        for (name, _) in url::form_urlencoded::parse(query.as_bytes()) {
            let known = self.0.get(&(method.clone(), route.to_owned())).map_or(&[][..], Vec::as_slice);
            if !known.iter().any(|known| *known == name) {
                let taken = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
                return Err(Invalid::new(name, format!("unknown query parameter; this route takes {taken}")));
            }
        }
        Ok(())
    }
}

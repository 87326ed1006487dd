//! Request parts whose refusals have the API's error shape.

use axum::{
    body::Bytes,
    extract::{self, FromRequest, FromRequestParts, Request},
    http::{StatusCode, request::Parts},
};
use serde::de::DeserializeOwned;

use super::{
    Api,
    access::Caller,
    error::{ApiError, Code},
};
use crate::model::from_json;

pub async fn read_body(request: Request, api: &Api) -> Result<Bytes, ApiError> {
    Bytes::from_request(request, api).await.map_err(|refusal| match refusal.status() {
        StatusCode::PAYLOAD_TOO_LARGE => {
            Code::TooLarge.with(format!("The body is over the limit of {} (api.max_body).", api.settings.max_body))
        }
        _ => Code::Invalid.with(refusal),
    })
}

/// A JSON body, whatever its `Content-Type` says.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Api> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, api: &Api) -> Result<Self, ApiError> {
        let bytes = read_body(request, api).await?;
        let json = serde_json::from_reader(encoding_rs_io::DecodeReaderBytes::new(&*bytes));
        Ok(Self(from_json(&json.map_err(|error| Code::Invalid.with(format!("The body is not JSON: {error}.")))?)?))
    }
}

pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send> FromRequestParts<Api> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, ApiError> {
        let path = extract::Path::from_request_parts(parts, api).await;
        path.map(|path| Self(path.0)).map_err(|refusal| Code::Invalid.with(refusal))
    }
}

impl FromRequestParts<Api> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, ApiError> {
        api.access.caller(&parts.headers)
    }
}

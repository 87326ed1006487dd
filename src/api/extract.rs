//! Request parts whose refusals have the API's error shape.

use axum::{
    body::to_bytes,
    extract::{self, FromRequest, FromRequestParts, Request},
    http::request::Parts,
};
use serde::de::DeserializeOwned;

use super::access::Caller;
use super::error::{ApiError, Code};
use super::state::Api;
use crate::model::deserialize_json;

/// A body may hold one JSON item for this many bytes of `api.max_body`. Parsed, even `0,` takes 72 bytes.
const BYTES_PER_ITEM: u64 = 8;

/// A JSON body, whatever its `Content-Type` says.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Api> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, api: &Api) -> Result<Self, ApiError> {
        // The middleware has read the body, within its limit.
        let bytes = to_bytes(request.into_body(), usize::MAX).await.map_err(anyhow::Error::from)?;
        let max_items = api.settings.max_body.as_u64() / BYTES_PER_ITEM;
        if estimate_items(&bytes) > max_items {
            return Err(Code::TooLarge.with(format!("The body holds over {max_items} JSON items (api.max_body).")));
        }
        let json: serde_json::Value = serde_json::from_reader(encoding_rs_io::DecodeReaderBytes::new(&*bytes))
            .map_err(|error| Code::Invalid.with(format!("The body is not JSON: {error}.")))?;
        Ok(Self(deserialize_json(json)?))
    }
}

/// Never too few. A list or an object counts as four, since even the smallest makes room for so many.
fn estimate_items(json: &[u8]) -> u64 {
    memchr::memchr3_iter(b',', b'[', b'{', json).map(|at| if json[at] == b',' { 1 } else { 4 }).sum()
}

pub struct UrlPath<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for UrlPath<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let path = extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|refusal| Code::Invalid.with(refusal))
    }
}

impl FromRequestParts<Api> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, ApiError> {
        api.access.caller(&parts.headers)
    }
}

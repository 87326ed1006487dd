//! The one shape of every refusal.

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{batch, catalog::EditError, model::Invalid, node};

#[derive(Debug, Serialize, ToSchema)]
pub struct Failure {
    error: ApiError,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ApiError {
    code: Code,
    /// The cause and the remedy, in words.
    message: String,
    /// The key of the request that is at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    Invalid,
    Unauthorized,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    Exists,
    ReadOnly,
    Changed,
    TooLarge,
    Unanswerable,
    OverLimit,
    SetAside,
    EtagRequired,
    Busy,
    Internal,
    Unavailable,
    Timeout,
}

impl Code {
    pub fn with(self, message: impl ToString) -> ApiError {
        ApiError { code: self, message: shorten(message.to_string()), field: None }
    }

    fn status(self) -> StatusCode {
        match self {
            Self::Invalid => StatusCode::BAD_REQUEST,
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::Forbidden => StatusCode::FORBIDDEN,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Self::Exists | Self::ReadOnly => StatusCode::CONFLICT,
            Self::Changed => StatusCode::PRECONDITION_FAILED,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Unanswerable | Self::OverLimit | Self::SetAside => StatusCode::UNPROCESSABLE_ENTITY,
            Self::EtagRequired => StatusCode::PRECONDITION_REQUIRED,
            Self::Busy => StatusCode::TOO_MANY_REQUESTS,
            Self::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Self::Timeout => StatusCode::GATEWAY_TIMEOUT,
        }
    }
}

/// A refusal may quote the request, which may be megabytes long. Its two ends say what is wrong.
fn shorten(mut text: String) -> String {
    const KEPT_AT_EACH_END: usize = 1000;
    if text.len() > 3 * KEPT_AT_EACH_END {
        let middle = text.floor_char_boundary(KEPT_AT_EACH_END)..text.ceil_char_boundary(text.len() - KEPT_AT_EACH_END);
        text.replace_range(middle, "…");
    }
    text
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let advice = match self.code {
            Code::Unauthorized => Some([(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))]),
            Code::Busy | Code::Unavailable => Some([(header::RETRY_AFTER, HeaderValue::from_static("1"))]),
            _ => None,
        };
        (self.code.status(), advice, Json(Failure { error: self })).into_response()
    }
}

impl From<Invalid> for ApiError {
    fn from(fault: Invalid) -> Self {
        Self { field: Some(shorten(fault.field.clone())), ..Code::Invalid.with(fault) }
    }
}

/// The store's errors name its objects, which may be another tenant's. They go to the log alone.
impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        tracing::error!("a request failed: {error:#}");
        Code::Unavailable.with("The request failed on the server, whose log has the cause. Try again.")
    }
}

impl From<EditError> for ApiError {
    fn from(error: EditError) -> Self {
        let code = match error {
            EditError::Store(error) => return error.into(),
            EditError::NotFound(_) => Code::NotFound,
            EditError::Exists(_) => Code::Exists,
            EditError::Changed(_) => Code::Changed,
            EditError::ReadOnly(_) => Code::ReadOnly,
            EditError::OverLimit(_) => Code::OverLimit,
        };
        code.with(error)
    }
}

impl From<batch::Error> for ApiError {
    fn from(error: batch::Error) -> Self {
        match error {
            batch::Error::Invalid(fault) => fault.into(),
            batch::Error::Failed(error) => error.into(),
            batch::Error::Busy(_) => Code::Busy.with(error),
        }
    }
}

impl From<node::Error> for ApiError {
    fn from(error: node::Error) -> Self {
        let code = match error {
            node::Error::Invalid(fault) => return fault.into(),
            node::Error::Batch(error) => return error.into(),
            node::Error::Failed(error) => return error.into(),
            node::Error::NoSuchFunnel(key) => return EditError::NotFound(key).into(),
            node::Error::NeedsBatch(_) => Code::Unanswerable,
            node::Error::Unavailable(_) => Code::Unavailable,
            node::Error::NotAPeer => Code::Unauthorized,
        };
        code.with(error)
    }
}

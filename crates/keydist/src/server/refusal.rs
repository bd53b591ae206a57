//! Why a request was refused, as the caller sees it.

use std::fmt::Display;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::{Response, StatusCode};
use weftls_http::BodyError;

use crate::store::StoreError;
use crate::wire;

/// A status, and one printable line that names the cause.
#[derive(Debug, PartialEq)]
pub(super) struct Refusal {
    pub(super) status: StatusCode,
    pub(super) reason: String,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, reason: impl Display) -> Self {
        Self {
            status,
            reason: wire::printable(reason.to_string().as_bytes()),
        }
    }

    pub(super) fn broken_body(error: impl Display) -> Self {
        Self::new(
            StatusCode::BAD_REQUEST,
            format!("the body is cut short or badly chunked: {error}"),
        )
    }

    pub(super) fn store_down(error: &str) -> Self {
        Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("the store is out of reach: {error}"),
        )
    }

    pub(super) fn into_response(self) -> Response<Full<Bytes>> {
        let mut reply = Response::new(Full::from(self.reason + "\n"));
        *reply.status_mut() = self.status;
        let mut set = |name, value| {
            reply
                .headers_mut()
                .insert(name, HeaderValue::from_static(value))
        };
        set(CONTENT_TYPE, "text/plain");
        match self.status {
            StatusCode::METHOD_NOT_ALLOWED => set(ALLOW, "POST"),
            StatusCode::TOO_MANY_REQUESTS => set(RETRY_AFTER, "1"),
            _ => None,
        };
        reply
    }
}

impl From<BodyError> for Refusal {
    fn from(error: BodyError) -> Self {
        Self::new(error.status(), error)
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Full => Self::new(StatusCode::INSUFFICIENT_STORAGE, "the store is full"),
            #[cfg(feature = "redis")]
            StoreError::Down(error) => Self::store_down(&error),
        }
    }
}

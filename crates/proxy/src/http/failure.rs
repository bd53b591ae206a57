//! The responses that a route makes itself.

use hyper::header::{CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::{Response, StatusCode};
use tracing::warn;

use super::body::Download;
use super::caller::Caller;
use super::{Router, head};

/// Why a request has no response from a target.
pub(super) struct Failure {
    pub(super) status: StatusCode,
    cause: String,
    /// Whether it is certain that no service has acted on the request.
    pub(super) is_unprocessed: bool,
}

impl Failure {
    pub(super) fn new(status: StatusCode, cause: impl Into<String>) -> Self {
        Self {
            status,
            cause: cause.into(),
            is_unprocessed: false,
        }
    }

    pub(super) fn unprocessed(status: StatusCode, cause: impl Into<String>) -> Self {
        Self {
            is_unprocessed: true,
            ..Self::new(status, cause)
        }
    }

    pub(super) fn respond(self, router: &Router, caller: &Caller) -> Response<Download> {
        let (remote, peer) = caller.names();
        let (status, error) = (self.status.as_u16(), &self.cause);
        warn!(parent: &router.shared.span, remote, peer, status, error, "request failed");

        let line = format!("weftls: {}\n", error.replace(char::is_control, " "));
        let mut response = Response::new(Download::Line(Some(line.into())));
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        headers.insert(
            CONTENT_TYPE,
            HeaderValue::from_static("text/plain; charset=utf-8"),
        );
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        if self.is_unprocessed && caller.peer.is_some() {
            head::mark_unprocessed(headers);
        }
        response
    }
}

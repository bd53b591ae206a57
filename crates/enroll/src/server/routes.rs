//! The paths of the service, and the HTTP of its replies.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use weftls_pki::online::Bundle;

use super::enrolling::{Caller, Denial, Desk};
use super::metrics::Operation;
use super::view::{Document, View};
use crate::wire;

type Reply = Response<Full<Bytes>>;

pub(super) async fn respond(
    desk: &Arc<Desk>,
    caller: &Caller,
    request: Request<Incoming>,
) -> Reply {
    let (choose, media_type): (fn(&View) -> &Document, _) = match request.uri().path() {
        wire::ENROLL => return enrol(desk, caller, Operation::Join, request).await,
        wire::REENROLL => return enrol(desk, caller, Operation::Renew, request).await,
        wire::CACERTS => (|view| &view.cacerts, CERTS_ONLY),
        wire::HISTORY => (|view| &view.history, CERTS_ONLY),
        wire::CRLS => (|view| &view.crls, CRLS_ONLY),
        // A request needs no attributes, since the CA chooses the names.
        CSRATTRS => return reply(StatusCode::NO_CONTENT, Bytes::new(), []),
        _ => {
            return text(
                StatusCode::NOT_FOUND,
                &format!("try {}", wire::CACERTS),
                None,
            );
        }
    };
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return wrong_method("GET, HEAD");
    }
    let view = desk.views.latest().await;
    let document @ Document { tag, .. } = choose(&view);
    let mut response = match holds(request.headers(), tag) {
        true => reply(StatusCode::NOT_MODIFIED, Bytes::new(), []),
        false => message(document.body(request.headers()), media_type),
    };
    let headers = response.headers_mut();
    headers.extend(HeaderValue::from_str(tag).map(|tag| (header::ETAG, tag)));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    response
}

async fn enrol(
    desk: &Arc<Desk>,
    caller: &Caller,
    operation: Operation,
    request: Request<Incoming>,
) -> Reply {
    if request.method() != Method::POST {
        return wrong_method("POST");
    }
    let (mut head, body) = request.into_parts();
    let authorization = head.headers.remove(header::AUTHORIZATION);
    let body = weftls_http::read_body(body, MAX_BODY, BODY_TIMEOUT).await;
    let body = body.map_err(|error| Denial::new(error.status(), error));
    let Denial { status, cause } = match desk.handle(caller, operation, authorization, body).await {
        Ok(leaf) => {
            let document = Document::new(&Bundle::of_certificates([leaf]));
            return message(document.body(&head.headers), CERTS_ONLY);
        }
        Err(denial) => denial,
    };
    let hint = match status {
        StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Basic realm=\"weftls\"")),
        StatusCode::TOO_MANY_REQUESTS => Some((header::RETRY_AFTER, "1")),
        StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "5")),
        _ => None,
    };
    text(status, &cause, hint)
}

/// Whether the caller says that it has the version with this tag.
fn holds(headers: &HeaderMap, tag: &str) -> bool {
    (headers.get_all(header::IF_NONE_MATCH).iter())
        .flat_map(|tags| tags.to_str().unwrap_or_default().split(','))
        .any(|known| known.trim().trim_start_matches("W/") == tag)
}

fn message(body: Bytes, media_type: &'static str) -> Reply {
    // RFC 8951 makes this needless, but clients from before it look for it.
    let encoding = (
        HeaderName::from_static("content-transfer-encoding"),
        "base64",
    );
    reply(
        StatusCode::OK,
        body,
        [(header::CONTENT_TYPE, media_type), encoding],
    )
}

fn wrong_method(allowed: &'static str) -> Reply {
    let hint = Some((header::ALLOW, allowed));
    text(
        StatusCode::METHOD_NOT_ALLOWED,
        &format!("use {allowed}"),
        hint,
    )
}

fn text(status: StatusCode, line: &str, hint: Option<(HeaderName, &'static str)>) -> Reply {
    let media_type = (header::CONTENT_TYPE, "text/plain; charset=utf-8");
    reply(
        status,
        format!("{line}\n").into(),
        hint.into_iter().chain([media_type]),
    )
}

fn reply(
    status: StatusCode,
    body: Bytes,
    headers: impl IntoIterator<Item = (HeaderName, &'static str)>,
) -> Reply {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    for (name, value) in headers {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

const CSRATTRS: &str = "/.well-known/est/csrattrs";
const CERTS_ONLY: &str = "application/pkcs7-mime; smime-type=certs-only";
const CRLS_ONLY: &str = "application/pkcs7-mime; smime-type=crls-only";
/// A request with the largest signature that there is, SLH-DSA's, takes 67 KiB.
const MAX_BODY: usize = 128 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

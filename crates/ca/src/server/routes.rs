//! The paths of the service, and the HTTP of its replies.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use weftls_enroll::wire::{self, CRLS_ONLY};
use weftls_http::{BodyError, read_body};
use weftls_pki::online::Bundle;

use super::enrolling::{Caller, Denial, Desk};
use super::metrics::Operation;
use super::view::{Document, View};
use super::waiting::Visit;

type Reply = Response<Full<Bytes>>;

pub(super) async fn respond(desk: &Arc<Desk>, visit: &Visit, request: Request<Incoming>) -> Reply {
    visit.review(&desk.views.current());
    let caller = &visit.caller;
    let (choose, media_type): (fn(&View) -> &Document, _) = match request.uri().path() {
        wire::ENROLL => return enrol(desk, caller, Operation::Join, request).await,
        wire::REENROLL => return enrol(desk, caller, Operation::Renew, request).await,
        wire::CRLS if request.method() == Method::POST => {
            return match take_back(desk, visit, request.into_body()).await {
                Ok(()) => reply(StatusCode::NO_CONTENT, Bytes::new(), []),
                Err(denial) => deny(denial),
            };
        }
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
        return wrong_method(match request.uri().path() {
            wire::CRLS => "GET, HEAD, POST",
            _ => "GET, HEAD",
        });
    }
    let mut view = desk.views.latest().await;
    if holds(request.headers(), &choose(&view).tag) {
        view = visit.hold(request.headers(), view, &desk.views).await;
    }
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
    let body = read_body(body, MAX_BODY, BODY_TIMEOUT).await;
    match desk
        .handle(caller, operation, authorization, body.map_err(unread))
        .await
    {
        Ok(leaf) => {
            let document = Document::new(&Bundle::of_certificates([leaf]));
            message(document.body(&head.headers), CERTS_ONLY)
        }
        Err(denial) => deny(denial),
    }
}

/// Takes one of our own lists from a host, which has found revocations missing from the present one.
async fn take_back(desk: &Desk, visit: &Visit, body: Incoming) -> Result<(), Denial> {
    if !visit.is_member(&desk.views.current()) {
        let cause = "present a certificate of this CA that is not revoked";
        return Err(Denial::new(StatusCode::FORBIDDEN, cause));
    }
    let stated = body.size_hint().exact().unwrap_or(u64::MAX);
    let size = stated.min(wire::MAX_LISTS_BYTES as u64) as u32;
    // A short list needs no permit, so that no host can hold those up.
    let permits = size.saturating_sub(MAX_BODY as u32);
    let _permits = visit.room.uploads.try_acquire_many(permits).map_err(|_| {
        Denial::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "other lists are on their way",
        )
    })?;
    let patience = if permits == 0 {
        BODY_TIMEOUT
    } else {
        LONG_BODY_TIMEOUT
    };
    let body = read_body(body, size as usize, patience)
        .await
        .map_err(unread)?;
    let malformed = |cause: String| Denial::new(StatusCode::BAD_REQUEST, cause);
    let bundle = tokio::task::spawn_blocking(move || wire::decode_bundle(&body)).await;
    let bundle = bundle.map_err(|cause| Denial::new(StatusCode::SERVICE_UNAVAILABLE, cause))?;
    match bundle
        .map_err(|cause| malformed(cause.to_string()))?
        .lists()
    {
        [list] => desk.take_back(&visit.caller, list.clone()).await,
        _ => Err(malformed("send one revocation list".into())),
    }
}

fn unread(error: BodyError) -> Denial {
    Denial::new(error.status(), error)
}

fn deny(Denial { status, cause }: Denial) -> Reply {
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
/// A request with the largest signature that there is, SLH-DSA's, takes 67 KiB.
const MAX_BODY: usize = 128 << 10;
/// Enough for that at 10 kbit/s.
const BODY_TIMEOUT: Duration = Duration::from_secs(120);
const LONG_BODY_TIMEOUT: Duration = Duration::from_secs(30 * 60);

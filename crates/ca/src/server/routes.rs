//! The paths of the service, and the HTTP of its replies.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use weftls_enroll::wire::{self, CRLS_ONLY};
use weftls_http::{BodyError, read_body};
use weftls_pki::online::Bundle;

use super::enrolling::{Caller, Denial, Desk};
use super::metrics::Operation;
use super::view::{Document, View, Views};
use super::waiting::{Visit, preferred_wait};

type Reply = Response<Full<Bytes>>;

/// A request for a document is dropped before this returns. It shares hyper's read buffer, so each
/// host that waits would otherwise need a second one.
pub(super) fn respond(
    desk: &Arc<Desk>,
    visit: &Visit,
    request: Request<Incoming>,
) -> impl Future<Output = Reply> {
    visit.review(&desk.views.current());
    let query = Query::of(&request).ok_or_else(|| Box::pin(act(desk, visit, request)));
    async {
        match query {
            Ok(query) => query.answer(&desk.views, visit).await,
            Err(acting) => acting.await,
        }
    }
}

/// A request for one of the public documents.
struct Query {
    choose: fn(&View) -> &Document,
    media_type: &'static str,
    /// The tags of the versions that the caller has.
    known: Vec<String>,
    wait: Option<Duration>,
    names_agent: bool,
}

impl Query {
    fn of<B>(request: &Request<B>) -> Option<Self> {
        let (choose, media_type): (fn(&View) -> &Document, _) = match request.uri().path() {
            _ if !matches!(*request.method(), Method::GET | Method::HEAD) => return None,
            wire::CACERTS => (|view| &view.cacerts, CERTS_ONLY),
            wire::HISTORY => (|view| &view.history, CERTS_ONLY),
            wire::CRLS => (|view| &view.crls, CRLS_ONLY),
            _ => return None,
        };
        let headers = request.headers();
        let known = (headers.get_all(header::IF_NONE_MATCH).iter())
            .flat_map(|tags| tags.to_str().unwrap_or_default().split(','))
            .take(MAX_TAGS)
            .map(|tag| tag.trim().trim_start_matches("W/").to_owned());
        Some(Self {
            choose,
            media_type,
            known: known.collect(),
            wait: preferred_wait(headers),
            names_agent: headers.contains_key(header::USER_AGENT),
        })
    }

    async fn answer(self, views: &Arc<Views>, visit: &Visit) -> Reply {
        let is_known = |view: &View| self.known.contains(&(self.choose)(view).tag);
        let mut view = views.latest().await;
        if let Some(wait) = self.wait.filter(|_| is_known(&view)) {
            view = visit.hold(wait, view, views).await;
        }
        let document @ Document { tag, .. } = (self.choose)(&view);
        let mut response = match is_known(&view) {
            true => reply(StatusCode::NOT_MODIFIED, Bytes::new(), []),
            false => message(document.body(self.names_agent), self.media_type),
        };
        let headers = response.headers_mut();
        headers.extend(HeaderValue::from_str(tag).map(|tag| (header::ETAG, tag)));
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
        let is_cut_off = views.is_cut_off();
        if is_cut_off {
            headers.insert(wire::STALE, HeaderValue::from_static("?1"));
        }
        // Hosts heed that mark only on the lists.
        if self.media_type == CRLS_ONLY {
            visit.is_warned.store(is_cut_off, Ordering::Relaxed);
        }
        // The connection may not have heard yet, and would take another request.
        if *visit.room.draining.borrow() {
            headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

/// Answers whatever is no [`Query`].
async fn act(desk: &Arc<Desk>, visit: &Visit, request: Request<Incoming>) -> Reply {
    match request.uri().path() {
        wire::ENROLL => enrol(desk, &visit.caller, Operation::Join, request).await,
        wire::REENROLL => enrol(desk, &visit.caller, Operation::Renew, request).await,
        wire::CRLS if request.method() == Method::POST => {
            match take_back(desk, visit, request.into_body()).await {
                Ok(()) => reply(StatusCode::NO_CONTENT, Bytes::new(), []),
                Err(denial) => deny(denial),
            }
        }
        wire::CRLS => wrong_method("GET, HEAD, POST"),
        wire::CACERTS | wire::HISTORY => wrong_method("GET, HEAD"),
        // A request needs no attributes, since the CA chooses the names.
        CSRATTRS => reply(StatusCode::NO_CONTENT, Bytes::new(), []),
        _ => text(
            StatusCode::NOT_FOUND,
            &format!("try {}", wire::CACERTS),
            None,
        ),
    }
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
            message(
                document.body(head.headers.contains_key(header::USER_AGENT)),
                CERTS_ONLY,
            )
        }
        Err(denial) => deny(denial),
    }
}

/// Takes one of our own lists from a host, which has found revocations missing from the present one.
async fn take_back(desk: &Desk, visit: &Visit, body: Incoming) -> Result<(), Denial> {
    let leaf = visit.caller.certificate.as_ref();
    let Some(leaf) = leaf.filter(|_| visit.is_member(&desk.views.current())) else {
        let cause = "present a certificate of this CA that is not revoked";
        return Err(Denial::new(StatusCode::FORBIDDEN, cause));
    };
    let stated = body.size_hint().exact().unwrap_or(u64::MAX);
    let size = stated.min(wire::MAX_LISTS_BYTES as u64) as u32;
    // A short list needs no room, so that no host can hold those up.
    let (_upload, patience) = match size.saturating_sub(MAX_BODY as u32) {
        0 => (None, BODY_TIMEOUT),
        excess => {
            let busy = || {
                Denial::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "other lists are on their way",
                )
            };
            let upload = visit.room.upload(leaf, excess).ok_or_else(busy)?;
            (Some(upload), LONG_BODY_TIMEOUT)
        }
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
/// A client has one version, and a cache a few.
const MAX_TAGS: usize = 64;
/// A request with the largest signature that there is, SLH-DSA's, takes 67 KiB.
const MAX_BODY: usize = 128 << 10;
/// Enough for that at 10 kbit/s.
const BODY_TIMEOUT: Duration = Duration::from_secs(120);
const LONG_BODY_TIMEOUT: Duration = Duration::from_secs(30 * 60);

#[cfg(test)]
mod tests {
    use tokio::sync::watch;
    use weftls_pki::{Algorithm, Request};

    use super::super::metrics::Metrics;
    use super::super::waiting::Room;
    use super::*;
    use crate::CaDirectory;

    #[tokio::test]
    async fn only_the_lists_warn_a_host_and_a_replica_that_stops_says_so() {
        let scratch = tempfile::tempdir().unwrap();
        let root = Request::new("root").algorithm(Algorithm::Ed25519);
        let ca = CaDirectory::create(scratch.path(), &root).unwrap();
        let views = Arc::new(Views::new(ca, Vec::new(), Metrics::new()).unwrap());
        let drain = watch::Sender::new(false);
        let room = Arc::new(Room::new(1, Default::default(), drain.subscribe()));
        let (source, certificate) = (None, None);
        let visit = Visit::new(
            Caller {
                source,
                certificate,
            },
            room,
            &views.current(),
        );
        let get = async |path| {
            let query = Query::of(&hyper::Request::get(path).body(()).unwrap());
            let reply = query.unwrap().answer(&views, &visit).await;
            let has = |name| reply.headers().contains_key(name);
            let is_warned = visit.is_warned.load(Ordering::Relaxed);
            (has(wire::STALE), is_warned, has("connection"))
        };

        std::fs::write(scratch.path().join("moved"), "").unwrap();
        assert_eq!(get(wire::CACERTS).await, (true, false, false));
        assert_eq!(get(wire::CRLS).await, (true, true, false));
        drain.send_replace(true);
        assert_eq!(get(wire::CACERTS).await, (true, true, true));
    }
}

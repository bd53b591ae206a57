//! One request and its response.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use humantime::format_duration;
use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::http::request;
use hyper::http::uri::Scheme;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, Version};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};
use weftls::internal::Slot;

use super::body::{Download, Kept, RequestBody, ResponseBody, Upload};
use super::caller::{Caller, Upgrade};
use super::conversation::Turn;
use super::failure::Failure;
use super::head::{self, Head};
use super::link::Authenticated;
use super::links::Held;
use super::replica::{Replica, Route, Wish};
use super::{GRACE, MAX_HEAD_BYTES, Router};
use crate::balance::Standing;

pub(super) type Reply = Response<ResponseBody<Exchange>>;

/// What a request holds until its response has been sent.
pub(super) struct Exchange {
    turn: Turn,
    upload: Upload,
    route: Option<Route>,
    slot: Option<Slot>,
}

/// Answers a request with a target's response, or with why there is none.
pub(super) async fn answer(
    router: Arc<Router>,
    caller: Arc<Caller>,
    turn: Turn,
    request: Request<Incoming>,
) -> Reply {
    let started = Instant::now();
    let (parts, body) = request.into_parts();
    let is_http2 = parts.version == Version::HTTP_2;
    let asks_to_close = head::asks_to_close(&parts);
    let mut exchange = Exchange {
        turn,
        upload: Upload::new(body, caller.peer.is_some()),
        route: None,
        slot: None,
    };
    let outcome = exchange.forward(&router, &caller, parts).await;
    exchange.upload.commit();
    let is_bad = (outcome.as_ref()).is_err_and(|failure| failure.status.is_client_error());
    let mut response = outcome.unwrap_or_else(|failure| failure.respond(&router, &caller));
    // The rest of an unread body would be in the way of the next request.
    let is_last = asks_to_close
        || is_bad
        || !exchange.upload.is_read()
        || exchange.turn.conversation.is_closing();
    if is_last && !is_http2 && response.status() != StatusCode::SWITCHING_PROTOCOLS {
        (response.headers_mut()).insert(CONNECTION, HeaderValue::from_static("close"));
        exchange.turn.is_last = true;
    }
    (router.shared.metrics.requests()).record(response.status().as_u16(), started.elapsed());
    response.map(|body| ResponseBody::new(body, exchange))
}

impl Exchange {
    async fn forward(
        &mut self,
        router: &Router,
        caller: &Caller,
        mut parts: request::Parts,
    ) -> Result<Response<Download>, Failure> {
        if self.turn.is_ambiguous {
            let cause = "the request has both a Content-Length and a Transfer-Encoding";
            return Err(Failure::new(StatusCode::BAD_REQUEST, cause));
        }
        // Only a caller that ignores GOAWAY gets this far. In HTTP/1.1, this request is its last.
        let is_overdue = |peer: &Authenticated| Instant::now() > peer.until + 5 * GRACE;
        if parts.version == Version::HTTP_2 && caller.peer.as_ref().is_some_and(is_overdue) {
            let cause = "this connection has to authenticate again";
            return Err(Failure::new(StatusCode::SERVICE_UNAVAILABLE, cause));
        }
        if head::size(&parts) > MAX_HEAD_BYTES {
            let cause = format!("the head is larger than {} KiB", MAX_HEAD_BYTES >> 10);
            return Err(Failure::new(
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                cause,
            ));
        }
        let near = parts.extensions.remove::<OnUpgrade>();
        let mut head = Head::new(parts, !self.upload.is_empty())
            .map_err(|cause| Failure::new(StatusCode::BAD_REQUEST, cause))?;
        if caller.peer.is_some() {
            head.vouch(caller.identity.as_ref());
        }
        // Each may need a connection to its target, and the caller's own slot allows for one.
        if !self.turn.is_alone && !head.is_grpc() {
            let slot = router.shared.admission.admit(None).await.ok_or_else(|| {
                Failure::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "--max-concurrent-conns reached",
                )
            })?;
            self.slot.insert(slot).trust();
        }

        let (response, mut route) = self.try_targets(router, caller, &head).await?;
        let (mut parts, body) = response.into_parts();
        head::pass_on(&mut parts, &head)
            .map_err(|cause| Failure::new(StatusCode::BAD_GATEWAY, cause))?;
        route.link.is_settled = true;
        match near.zip(parts.extensions.remove::<OnUpgrade>()) {
            Some((near, far)) => {
                route.link.retire();
                caller.upgrade(Upgrade { near, far, route });
            }
            None => self.route = Some(route),
        }
        Ok(Response::from_parts(parts, body))
    }

    /// Moves on to another target only while none can have acted on the request.
    async fn try_targets(
        &self,
        router: &Router,
        caller: &Caller,
        head: &Head,
    ) -> Result<(Response<Download>, Route), Failure> {
        let mut attempts = 0;
        loop {
            let mut route = choose(router, caller, head).await?;
            let outcome = self.send(router, head, &mut route).await;
            attempts += 1;
            let (outcome, max_attempts) = match outcome {
                Ok(mut response) => {
                    let is_unprocessed = head::take_unprocessed(response.headers_mut())
                        && matches!(response.status().as_u16(), 502 | 504)
                        && route.link.server().is_some();
                    match is_unprocessed {
                        true => route.lease.failed("its backend is down".into()),
                        false => route.lease.answered(),
                    }
                    let is_worth_another = is_unprocessed && route.has_rivals;
                    (Ok(response), if is_worth_another { MAX_TARGETS } else { 0 })
                }
                Err(failure) => {
                    let is_worth_another = failure.is_unprocessed
                        && (route.has_rivals || route.link.refusal().is_none());
                    (Err(failure), if is_worth_another { MAX_LINKS } else { 0 })
                }
            };
            if attempts >= max_attempts || !self.upload.rewind() {
                return Ok((outcome?, route));
            }
        }
    }

    async fn send(
        &self,
        router: &Router,
        head: &Head,
        route: &mut Route,
    ) -> Result<Response<Download>, Failure> {
        let request = self
            .request(head, &route.link)
            .await
            .ok_or_else(cut_short)?;
        // gRPC has deadlines of its own, and a stream may rightly be silent for hours.
        let limit = (router.shared.limits.response_timeout).filter(|_| !head.is_grpc());
        route.link.is_settled = false;
        let error = match self.unless_stalled(limit, route.link.send(request)).await {
            Ok(Ok(response)) => return Ok(response),
            Ok(Err(error)) => error,
            Err(limit) => {
                route.link.retire();
                route.lease.disappointed();
                let limit = format_duration(limit);
                let cause = format!("no response within --response-timeout ({limit})");
                return Err(Failure::new(StatusCode::GATEWAY_TIMEOUT, cause));
            }
        };
        if self.upload.is_cut() {
            return Err(cut_short());
        }
        if let Some(refusal) = route.link.refusal() {
            route.lease.failed(refusal.clone());
            return Err(Failure::unprocessed(StatusCode::BAD_GATEWAY, refusal));
        }
        let cause = format!("no response from the target: {}", error.cause);
        if error.is_unprocessed {
            route.link.retire();
            return Err(Failure::unprocessed(StatusCode::BAD_GATEWAY, cause));
        }
        route.replica.forget_version();
        route.lease.disappointed();
        Err(Failure::new(StatusCode::BAD_GATEWAY, cause))
    }

    async fn request(&self, head: &Head, link: &Held) -> Option<Request<RequestBody>> {
        let is_backend = link.server().is_none();
        // With nothing to follow it, not even a body that is left unread can pose as a request.
        let is_last = is_backend
            && !link.is_http2()
            && (head.expects_continue || !self.upload.is_one_line().await);
        let mut body = self.upload.body()?;
        let mut request = match (link.is_http2(), is_backend) {
            (true, true) => head.as_http2(Scheme::HTTP),
            (true, false) => head.as_http2(Scheme::HTTPS),
            (false, _) => head.as_http1(body.size_hint().exact(), is_last),
        };
        if head.expects_continue {
            let go_on = Arc::new(Notify::new());
            let told = go_on.clone();
            hyper::ext::on_informational(&mut request, move |interim| {
                if interim.status() == StatusCode::CONTINUE {
                    told.notify_one();
                }
            });
            body.wait_for(async move { drop(timeout(CONTINUE_PATIENCE, go_on.notified()).await) });
        }
        Some(request.map(|()| body))
    }

    /// Gives up, with the limit, once the request's body has not moved for that long either.
    async fn unless_stalled<T>(
        &self,
        limit: Option<Duration>,
        work: impl Future<Output = T>,
    ) -> Result<T, Duration> {
        let Some(limit) = limit else {
            return Ok(work.await);
        };
        let (mut work, mut since) = (std::pin::pin!(work), Instant::now());
        loop {
            if let Ok(output) = timeout_at(since + limit, &mut work).await {
                return Ok(output);
            }
            since = (self.upload.moved_at().filter(|moved| *moved > since)).ok_or(limit)?;
        }
    }
}

impl Kept for Exchange {
    fn note_whole(&mut self) {
        if let Some(route) = &mut self.route {
            route.link.release();
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let is_read = self.upload.is_read();
        self.turn.has_unread_body = !is_read;
        if let Some(route) = &mut self.route {
            route.link.is_settled = is_read;
        }
    }
}

fn cut_short() -> Failure {
    Failure::new(
        StatusCode::BAD_REQUEST,
        "the body is cut short or badly chunked",
    )
}

async fn choose(router: &Router, caller: &Caller, head: &Head) -> Result<Route, Failure> {
    let wish = match head.is_http2 {
        true if head.is_grpc() => Wish::Http2,
        true => Wish::Http2IfSpoken,
        false => Wish::Http1,
    };
    let was_refused = &AtomicBool::new(false);
    let attempt = |replica: Arc<Replica>, standing| async move {
        match replica.clone().link(caller.owner, wish, standing).await {
            Ok(link) => Ok((link, replica, standing != Standing::Alone)),
            Err(error) => {
                was_refused.fetch_or(!error.is_timeout, Ordering::Relaxed);
                Err(error.cause)
            }
        }
    };
    match router.pool.connect(attempt).await {
        Ok(((link, replica, has_rivals), lease)) => Ok(Route {
            link,
            lease,
            replica,
            has_rivals,
        }),
        Err(error) => {
            let status = match error.has_address && !was_refused.load(Ordering::Relaxed) {
                true => StatusCode::GATEWAY_TIMEOUT,
                false => StatusCode::BAD_GATEWAY,
            };
            Err(Failure::unprocessed(
                status,
                format!("no target is reachable: {error}"),
            ))
        }
    }
}

/// How often a request is tried while servers say that their backends are down.
const MAX_TARGETS: usize = 4;
/// And while links end under it, as they do all the time toward a target that ends each early.
const MAX_LINKS: usize = 16;
/// A target that ignores `Expect` gets the body after this long, as it would from curl.
const CONTINUE_PATIENCE: Duration = Duration::from_secs(1);

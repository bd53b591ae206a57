//! The two routes.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use tokio::time::timeout;
use tracing::debug;
use weftls::internal::Distribution;
use weftls_http::{BodyError, read_body};
use weftls_looma::OwnerId;
use weftls_os::sync::lock;

use super::feed::Feed;
use super::refusal::Refusal;
use super::{Caller, PUBLISHING_RATE};
use crate::store::Entry;
use crate::wire::{self, MAX_RECORD_BYTES, OpenBody, RECORDS_PATH, SUBSCRIPTIONS_PATH};

type Reply = Response<Either<Full<Bytes>, OpenBody>>;

impl Caller {
    pub(super) async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Reply {
        self.route(request).await.unwrap_or_else(|refusal| {
            self.shared.refused.fetch_add(1, Ordering::Relaxed);
            debug!(
                status = refusal.status.as_u16(),
                error = refusal.reason,
                "request refused"
            );
            refusal.into_response().map(Either::Left)
        })
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Reply, Refusal> {
        let anonymous = || Refusal::new(StatusCode::FORBIDDEN, "a client certificate is required");
        let owner = self.owner.ok_or_else(anonymous)?;
        let (head, body) = request.into_parts();
        match (head.method, head.uri.path()) {
            (Method::POST, RECORDS_PATH) => self.publish(owner, body).await,
            (Method::POST, SUBSCRIPTIONS_PATH) => self.subscribe(owner, body).await,
            (_, RECORDS_PATH | SUBSCRIPTIONS_PATH) => {
                Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "use POST"))
            }
            _ => {
                let reason = format!("the routes are {RECORDS_PATH} and {SUBSCRIPTIONS_PATH}");
                Err(Refusal::new(StatusCode::NOT_FOUND, reason))
            }
        }
    }

    async fn publish(&self, owner: OwnerId, body: Incoming) -> Result<Reply, Refusal> {
        let bytes = read_body(body, MAX_RECORD_BYTES, BODY_TIMEOUT).await?;
        let record = wire::decode_record(&bytes)
            .map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, error))?;
        if record.endorsement().owner_id() != owner {
            let reason = "the record is of another key than the client certificate";
            return Err(Refusal::new(StatusCode::FORBIDDEN, reason));
        }
        if !self.shared.publishers.charge(owner) {
            let reason = format!("a key may publish {PUBLISHING_RATE} records a second");
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, reason));
        }
        let unsound = |error: &dyn Display| Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, error);
        self.shared
            .endpoint
            .check_record(&record)
            .map_err(|error| unsound(&error))?;
        let entry = Entry::new(&record, &bytes).map_err(|error| unsound(&error))?;
        self.shared.store.put(entry, &*self.shared.hub).await?;
        self.shared.published.fetch_add(1, Ordering::Relaxed);
        let mut reply = Response::new(Either::Left(Full::default()));
        *reply.status_mut() = StatusCode::NO_CONTENT;
        Ok(reply)
    }

    async fn subscribe(&self, owner: OwnerId, body: Incoming) -> Result<Reply, Refusal> {
        let opening = timeout(BODY_TIMEOUT, Feed::open(self.shared.clone(), owner, body));
        let feed = (opening.await).map_err(|_| BodyError::TooSlow(BODY_TIMEOUT))??;
        let (frames, body) = OpenBody::new();
        let ended = self.feed_ended.clone();
        lock(&self.feed).spawn(async move {
            feed.run(frames).await;
            ended.notify_one();
        });
        let mut reply = Response::new(Either::Right(body));
        let headers = reply.headers_mut();
        headers.insert(
            CONTENT_TYPE,
            HeaderValue::from_static("application/octet-stream"),
        );
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
        Ok(reply)
    }
}

const BODY_TIMEOUT: Duration = Duration::from_secs(10);

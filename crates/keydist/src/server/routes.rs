//! The two routes.

use std::fmt::Display;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use tokio::time::timeout;
use tracing::debug;
use weftls_looma::OwnerId;

use super::Caller;
use super::feed::Feed;
use super::refusal::Refusal;
use crate::lock;
use crate::pace::{Bucket, Rate};
use crate::store::Entry;
use crate::wire::{self, MAX_RECORD_BYTES, Malformed, OpenBody, RECORDS_PATH, SUBSCRIPTIONS_PATH};

type Reply = Response<Either<Full<Bytes>, OpenBody>>;

impl Caller {
    pub(super) async fn respond(&self, request: Request<Incoming>) -> Reply {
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
        let bytes = promptly(read_record(body)).await?;
        let record = wire::decode_record(&bytes)
            .map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, error))?;
        if record.endorsement().owner_id() != owner {
            let reason = "the record is of another key than the client certificate";
            return Err(Refusal::new(StatusCode::FORBIDDEN, reason));
        }
        self.charge(owner)?;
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

    /// Keeps one owner from taking the server's time, or its subscribers' budgets.
    fn charge(&self, owner: OwnerId) -> Result<(), Refusal> {
        let now = Instant::now();
        let mut publishers = lock(&self.shared.publishers);
        let bucket = publishers.entry(owner).or_insert(Bucket(now));
        bucket.take(PUBLISHING_RATE, now).map_err(|_| {
            let reason = format!(
                "a key may publish {} records a second",
                PUBLISHING_RATE.per_second
            );
            Refusal::new(StatusCode::TOO_MANY_REQUESTS, reason)
        })
    }

    async fn subscribe(&self, owner: OwnerId, body: Incoming) -> Result<Reply, Refusal> {
        let feed = promptly(Feed::open(self.shared.clone(), owner, body)).await?;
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

async fn read_record(mut body: Incoming) -> Result<Vec<u8>, Refusal> {
    let mut bytes = Vec::new();
    loop {
        if body.size_hint().lower().saturating_add(bytes.len() as u64) > MAX_RECORD_BYTES as u64 {
            return Err(Refusal::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                Malformed::TooLong,
            ));
        }
        let Some(frame) = body.frame().await else {
            return Ok(bytes);
        };
        let chunk = frame.map_err(Refusal::broken_body)?.into_data();
        bytes.extend_from_slice(&chunk.unwrap_or_default());
    }
}

async fn promptly<T>(reading: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
    timeout(BODY_TIMEOUT, reading).await.map_err(|_| {
        let reason = format!(
            "the body did not arrive within {} s",
            BODY_TIMEOUT.as_secs()
        );
        Refusal::new(StatusCode::REQUEST_TIMEOUT, reason)
    })?
}

/// Enough for 50,000 handshakes a second under one key.
const PUBLISHING_RATE: Rate = Rate {
    per_second: 50,
    burst: 256,
};
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

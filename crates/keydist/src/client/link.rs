//! The client's dealings with one service.
//!
//! A service ends its subscriptions when its store loses data. So each session starts by publishing
//! everything, and that is all the recovery there is.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::Incoming;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tracing::{debug, info, warn};
use weftls::internal::Distribution;
use weftls::pki::Certificate;
use weftls_http::Throttle;

use super::Shared;
use super::http::{self, Connection, Failure};
use super::publisher::Publisher;
use crate::names::Topic;
use crate::wire::{self, Frame, HEARTBEAT_INTERVAL, OpenBody, SUBSCRIPTIONS_PATH};

pub(super) struct Link {
    shared: Arc<Shared>,
    address: String,
}

impl Link {
    pub(super) fn new(shared: Arc<Shared>, address: String) -> Self {
        Self { shared, address }
    }

    pub(super) async fn run(self) {
        let (mut backoff, mut last_error) = (FIRST_BACKOFF, String::new());
        // The budget outlives each session, so that a service cannot get a new burst by hanging up.
        let budget = Throttle::new(FRAME_BURST, FRAME_INTERVAL);
        loop {
            let (started, mut was_ready) = (Instant::now(), false);
            let Err(failure) = self.session(&budget, &mut was_ready).await;
            self.shared.tally.update(|stats| {
                stats.connected -= usize::from(was_ready);
                stats.disconnections += 1;
            });
            let error = weftls_http::describe(&*failure);
            if was_ready {
                // This is routine: a service ends every connection after an hour.
                info!(keydist = self.address, error, "reconnecting to KeyDist");
                last_error.clear();
            } else if error != last_error {
                warn!(
                    keydist = self.address,
                    error, "no KeyDist: handshakes go on without it"
                );
                last_error = error;
            }
            if was_ready && started.elapsed() > LAST_BACKOFF {
                backoff = FIRST_BACKOFF;
            }
            sleep(backoff.mul_f64(0.25 + 0.75 * fastrand::f64())).await;
            backoff = LAST_BACKOFF.min(2 * backoff);
        }
    }

    async fn session(
        &self,
        budget: &Throttle<()>,
        was_ready: &mut bool,
    ) -> Result<Infallible, Failure> {
        let mut connection = Connection::open(&self.shared, &self.address).await?;
        let (names, body) = OpenBody::new();
        let mut cursor = 0;
        let opening = self.shared.interests.borrow().lines_since(&mut cursor) + "\n";
        names.send(opening.into()).await?;
        let response = connection.post(SUBSCRIPTIONS_PATH, body).await?;
        if response.status() != StatusCode::OK {
            return Err(http::reason(response).await.into());
        }

        let mut feed = Feed {
            body: response.into_body(),
            buffer: BytesMut::new(),
            budget,
        };
        let mut publisher = Publisher::new(&self.shared, &self.address);

        let (offered, first_offer) = tokio::sync::oneshot::channel();
        let following = async {
            self.receive_until_caught_up(&mut feed).await?;
            first_offer.await?;
            *was_ready = true;
            self.shared.tally.update(|stats| stats.connected += 1);
            info!(keydist = self.address, "connected to KeyDist");
            loop {
                self.receive_until_caught_up(&mut feed).await?;
            }
        };
        let publishing = async {
            publisher.publish_new().await?;
            let _ = offered.send(());
            publisher.keep_up().await
        };
        tokio::select! {
            biased;
            failed = publishing => failed,
            failed = following => failed,
            failed = self.send_new_names(names, cursor) => failed,
        }
    }

    async fn send_new_names(
        &self,
        names: mpsc::Sender<Bytes>,
        mut cursor: u64,
    ) -> Result<Infallible, Failure> {
        let mut interests = self.shared.interests.subscribe();
        loop {
            let lines = interests.borrow_and_update().lines_since(&mut cursor);
            if !lines.is_empty() {
                names.send(lines.into()).await?;
            }
            interests.changed().await?;
        }
    }

    async fn receive_until_caught_up(&self, feed: &mut Feed<'_>) -> Result<(), Failure> {
        loop {
            let Frame { kind, payload } = feed.next().await?;
            match kind {
                Frame::RECORD => self.receive(&payload),
                Frame::CAUGHT_UP => return Ok(()),
                Frame::CLOSING => return Err(wire::printable(&payload).into()),
                // A heartbeat, or something from a later version.
                _ => {}
            }
        }
    }

    fn receive(&self, record: &[u8]) {
        let outcome = self.preload(record);
        if let Err(error) = &outcome {
            let error = wire::printable(error.to_string().as_bytes());
            debug!(keydist = self.address, error, "record refused");
        }
        self.shared.tally.update(|stats| match outcome {
            Ok(true) => stats.preloaded += 1,
            Ok(false) => stats.ignored += 1,
            Err(_) => stats.refused += 1,
        });
    }

    fn preload(&self, record: &[u8]) -> Result<bool, Failure> {
        let record = wire::decode_record(record)?;
        let topics = Topic::all_of(&Certificate::from_der(&record.chain()[0])?);
        // Genuine records of strangers would push out the ones that we asked for.
        let wanted = self.shared.interests.borrow().includes_any(&topics);
        Ok(wanted && self.shared.endpoint.preload(&record)?)
    }
}

/// The frames of a subscription, no faster than the budget allows.
struct Feed<'a> {
    body: Incoming,
    buffer: BytesMut,
    budget: &'a Throttle<()>,
}

impl Feed<'_> {
    async fn next(&mut self) -> Result<Frame, Failure> {
        while let Err(wait) = self.budget.take(()) {
            sleep(wait).await;
        }
        // Yield, so that a long run of peers' records does not delay publishing our own.
        tokio::task::yield_now().await;
        let frame = timeout(3 * HEARTBEAT_INTERVAL, self.read()).await;
        frame.map_err(|_| "the subscription has fallen silent")?
    }

    async fn read(&mut self) -> Result<Frame, Failure> {
        loop {
            if let Some(frame) = Frame::take(&mut self.buffer)? {
                return Ok(frame);
            }
            let chunk = self
                .body
                .frame()
                .await
                .ok_or("the subscription has ended")??;
            self.buffer
                .extend_from_slice(&chunk.into_data().unwrap_or_default());
        }
    }
}

/// At two ML-DSA-44 verifications a record, about a tenth of a core.
const FRAME_INTERVAL: Duration = Duration::from_millis(2);
const FRAME_BURST: u32 = 1000;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LAST_BACKOFF: Duration = Duration::from_secs(15);

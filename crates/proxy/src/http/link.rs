//! One connection to a replica.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};
use weftls::ConnectionInfo;

use super::body::{Download, RequestBody, SendError};
use super::http2::{self, OpenStream};
use super::transport::{Stream, Transport};
use super::{MAX_HEAD_BYTES, MAX_HEADERS, MAX_STREAMS};
use crate::handshake::Session;
use crate::shared::Shared;

/// It closes once it is dropped and its requests have ended.
pub(super) struct Link {
    sender: Sender,
    facts: Arc<Facts>,
}

enum Sender {
    Http1(http1::SendRequest<RequestBody>),
    /// With the stream of the request that has this hold on the link.
    Http2(h2::client::SendRequest<Bytes>, Option<OpenStream>),
}

struct Facts {
    server: Option<Authenticated>,
    /// Stands for the certificate that we had when it was made.
    generation: u64,
    refusal: Arc<OnceLock<String>>,
    is_retired: AtomicBool,
    has_answered: AtomicBool,
    task: AbortHandle,
    _in_use: oneshot::Sender<()>,
}

/// The TLS peer of a connection, and how long its handshake counts.
pub(super) struct Authenticated {
    pub(super) session: Arc<Session>,
    pub(super) info: ConnectionInfo,
    pub(super) until: Instant,
}

impl Authenticated {
    pub(super) fn new(session: Session, info: ConnectionInfo) -> Self {
        Self {
            session: Arc::new(session),
            until: Instant::now() + info.fresh_for(),
            info,
        }
    }
}

impl Link {
    pub(super) async fn start(
        stream: Stream,
        server: Option<Authenticated>,
        is_http2: bool,
        generation: u64,
        shared: &Arc<Shared>,
    ) -> Result<Self, String> {
        let refusal = Arc::<OnceLock<String>>::default();
        let io = Transport::to_target(stream, shared, is_http2, &refusal);
        let (sender, running): (_, Pin<Box<dyn Future<Output = ()> + Send>>) = if is_http2 {
            let (sender, connection) = http2::handshake(io).await.map_err(|error| {
                (refusal.get().cloned()).unwrap_or_else(|| format!("HTTP/2 did not start: {error}"))
            })?;
            (
                Sender::Http2(sender, None),
                Box::pin(async { drop(connection.await) }),
            )
        } else {
            let mut builder = http1::Builder::new();
            builder
                .max_header_size(MAX_HEAD_BYTES)
                .max_headers(MAX_HEADERS);
            let started = builder.handshake(TokioIo::new(io)).await;
            let (sender, connection) = started.map_err(|error| error.to_string())?;
            (
                Sender::Http1(sender),
                Box::pin(async { drop(connection.with_upgrades().await) }),
            )
        };
        let (in_use, unused) = oneshot::channel();
        let session = server.as_ref().map(|server| server.session.clone());
        let task = tokio::spawn(run(running, session, unused, shared.clone()));
        let facts = Arc::new(Facts {
            server,
            generation,
            refusal,
            is_retired: AtomicBool::new(false),
            has_answered: AtomicBool::new(false),
            task: task.abort_handle(),
            _in_use: in_use,
        });
        Ok(Self { sender, facts })
    }

    pub(super) async fn send(
        &mut self,
        request: Request<RequestBody>,
    ) -> Result<Response<Download>, SendError> {
        let response = match &mut self.sender {
            Sender::Http1(sender) => match sender.try_send_request(request).await {
                Ok(response) => Ok(response.map(Download::Http1)),
                Err(error) => Err(SendError {
                    is_unprocessed: error.message().is_some(),
                    cause: match weftls_http::describe(error.error()) {
                        cause if error.error().is_parse() => {
                            format!("it did not answer in HTTP/1.1: {cause}")
                        }
                        cause => cause,
                    },
                }),
            },
            Sender::Http2(sender, stream) => http2::send(sender, request, stream).await,
        }?;
        self.facts.has_answered.store(true, Ordering::Relaxed);
        Ok(response)
    }

    /// Lets an HTTP/2 request finish, now that all of its response has come.
    pub(super) fn release(&mut self) {
        if let Sender::Http2(_, stream) = &mut self.sender
            && let Some(stream) = stream.take()
        {
            stream.release();
        }
    }

    /// A further hold on an HTTP/2 link.
    pub(super) fn share(&self) -> Option<Self> {
        let Sender::Http2(sender, _) = &self.sender else {
            return None;
        };
        Some(Self {
            sender: Sender::Http2(sender.clone(), None),
            facts: self.facts.clone(),
        })
    }

    /// Keeps further requests off it.
    pub(super) fn retire(&self) {
        self.facts.is_retired.store(true, Ordering::Relaxed);
    }

    /// Resets the connection.
    pub(super) fn abort(&self) {
        self.facts.task.abort();
    }

    pub(super) fn is_http2(&self) -> bool {
        matches!(self.sender, Sender::Http2(..))
    }

    pub(super) fn server(&self) -> Option<&Authenticated> {
        self.facts.server.as_ref()
    }

    /// Why the server has turned our certificate down, if it did so before it served any request.
    pub(super) fn refusal(&self) -> Option<&String> {
        (self.facts.refusal.get()).filter(|_| !self.facts.has_answered.load(Ordering::Relaxed))
    }

    /// How many other holds there are on it.
    pub(super) fn sharers(&self) -> usize {
        Arc::strong_count(&self.facts) - 1
    }

    /// Whether it can take a request at once, under the certificate that `generation` stands for.
    pub(super) fn has_room(&self, generation: u64) -> bool {
        let has_room = match &self.sender {
            Sender::Http1(sender) => sender.is_ready(),
            Sender::Http2(sender, _) => {
                self.sharers() < sender.current_max_send_streams().min(MAX_STREAMS as usize)
            }
        };
        has_room && self.facts.generation == generation
    }

    /// Whether it will never take another request.
    pub(super) fn is_spent(&self, now: Instant) -> bool {
        let is_stale =
            |server: &Authenticated| now >= server.until || server.session.standing.is_dismissed();
        self.facts.task.is_finished()
            || matches!(&self.sender, Sender::Http2(sender, _) if http2::is_closing(sender))
            || self.facts.is_retired.load(Ordering::Relaxed)
            || self.server().is_some_and(is_stale)
    }
}

/// Drives a connection until it ends, its server loses its right, or its close takes too long.
async fn run(
    connection: impl Future<Output = ()>,
    session: Option<Arc<Session>>,
    unused: oneshot::Receiver<()>,
    shared: Arc<Shared>,
) {
    let dismissed = async {
        let session = session.as_ref()?;
        Some((session, session.standing.dismissed().await))
    };
    let overdue = async {
        let _ = unused.await;
        sleep(shared.limits.close_timeout).await;
    };
    tokio::select! {
        biased;
        Some((session, error)) = dismissed => {
            shared.span.in_scope(|| shared.record_dismissal(session, &error));
        }
        () = connection => {}
        () = overdue => {}
    }
}

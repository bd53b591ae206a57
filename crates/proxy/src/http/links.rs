//! The connections to one replica that are kept for reuse.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};
use weftls::ConnectionInfo;
use weftls_os::sync::lock;

use super::body::RequestBody;
use super::transport::{Stream, Transport};
use super::{
    CONNECTION_WINDOW, MAX_FRAME_BYTES, MAX_HEAD_BYTES, MAX_HEADERS, MAX_STREAMS, STREAM_WINDOW,
};
use crate::handshake::Session;
use crate::shared::Shared;

/// Whose requests a link may carry. A backend that loses track of where one request ends, or that
/// remembers who used a connection, can then confuse only requests of one caller.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Owner {
    /// A client route's callers all go by its certificate.
    Route,
    /// The SHA-256 of a caller's certificate.
    Certificate([u8; 32]),
    /// A number for one connection of a caller that has no certificate.
    Connection(u64),
}

pub(super) struct Links {
    /// For each owner and for HTTP/2 or not, with the most recently used last.
    table: Mutex<Table>,
    max_idle: Duration,
}

#[derive(Default)]
struct Table {
    kept: HashMap<(Owner, bool), Vec<(Link, Instant)>>,
    count: usize,
    is_swept: bool,
}

impl Links {
    pub(super) fn new(max_idle: Duration) -> Arc<Self> {
        let table = Mutex::default();
        Arc::new(Self { table, max_idle })
    }

    /// A link with room for a request. `generation` stands for the certificate that we have now.
    pub(super) fn take(
        self: &Arc<Self>,
        owner: Owner,
        http2: bool,
        generation: u64,
    ) -> Option<Held> {
        let (mut table, now) = (lock(&self.table), Instant::now());
        let kept = table.kept.get_mut(&(owner, http2))?;
        let place = kept.iter().rposition(|(link, used)| {
            link.has_room()
                && link.facts.generation == generation
                && !self.is_over(link, *used, now)
        })?;
        let link = match kept[place].0.share() {
            Some(link) => {
                kept[place].1 = now;
                link
            }
            None => {
                let (link, _) = kept.remove(place);
                table.count -= 1;
                link
            }
        };
        Some(self.held(owner, link))
    }

    /// Takes on a new link, for a first request.
    pub(super) fn adopt(self: &Arc<Self>, owner: Owner, link: Link) -> Held {
        if let Some(shared) = link.share() {
            self.keep(owner, shared);
        }
        self.held(owner, link)
    }

    fn held(self: &Arc<Self>, owner: Owner, link: Link) -> Held {
        Held {
            links: self.clone(),
            owner,
            link: Some(link),
            is_settled: true,
        }
    }

    fn keep(self: &Arc<Self>, owner: Owner, link: Link) {
        let mut table = lock(&self.table);
        if table.count == MAX_KEPT {
            return;
        }
        table.count += 1;
        let kept = table.kept.entry((owner, link.is_http2())).or_default();
        kept.push((link, Instant::now()));
        if !std::mem::replace(&mut table.is_swept, true) {
            tokio::spawn(Self::sweep(Arc::downgrade(self), self.max_idle / 2));
        }
    }

    /// Closes the links that are over, until none is left.
    async fn sweep(links: Weak<Self>, period: Duration) -> Option<()> {
        loop {
            sleep(period).await;
            let (links, now) = (links.upgrade()?, Instant::now());
            let mut table = lock(&links.table);
            table.kept.retain(|_, kept| {
                let over = kept.extract_if(.., |(link, used)| links.is_over(link, *used, now));
                // One that never finished writing its last request would not notice being dropped.
                for (link, _) in over.filter(|(link, _)| !link.is_http2() && !link.has_room()) {
                    link.facts.task.abort();
                }
                !kept.is_empty()
            });
            table.count = table.kept.values().map(Vec::len).sum();
            if table.count == 0 {
                table.is_swept = false;
                return None;
            }
        }
    }

    fn is_over(&self, link: &Link, used: Instant, now: Instant) -> bool {
        let Facts {
            server, is_retired, ..
        } = &*link.facts;
        link.is_closed()
            || is_retired.load(Ordering::Relaxed)
            || server.as_ref().is_some_and(|server| server.is_stale(now))
            || link.requests() == 0 && now - used >= self.max_idle
    }
}

/// One connection to a replica. It closes once this is dropped and its requests have ended.
pub(super) struct Link {
    sender: Sender,
    facts: Arc<Facts>,
}

enum Sender {
    Http1(http1::SendRequest<RequestBody>),
    Http2(http2::SendRequest<RequestBody>),
}

struct Facts {
    server: Option<Authenticated>,
    /// Stands for the certificate that we had when it was made.
    generation: u64,
    refusal: Arc<OnceLock<String>>,
    /// What the replica allows, in HTTP/2.
    max_streams: Arc<AtomicUsize>,
    is_retired: AtomicBool,
    task: AbortHandle,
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

    fn is_stale(&self, now: Instant) -> bool {
        now >= self.until || self.session.standing.is_dismissed()
    }
}

impl Link {
    pub(super) async fn start(
        stream: Stream,
        server: Option<Authenticated>,
        is_http2: bool,
        generation: u64,
        shared: &Arc<Shared>,
    ) -> hyper::Result<Self> {
        let refusal = Arc::default();
        let max_streams = Arc::new(AtomicUsize::new(USUAL_STREAMS));
        let session = server.as_ref().map(|server| server.session.clone());
        let io = TokioIo::new(Transport::to_target(stream, shared, session, &refusal));
        let (sender, task) = if is_http2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder
                .initial_stream_window_size(STREAM_WINDOW)
                .initial_connection_window_size(CONNECTION_WINDOW)
                .max_send_buf_size(STREAM_WINDOW as usize)
                .max_frame_size(MAX_FRAME_BYTES)
                .max_header_list_size(MAX_HEAD_BYTES as u32);
            let (sender, mut connection) = builder.handshake(io).await?;
            let max_streams = max_streams.clone();
            let running = poll_fn(move |cx| {
                let allowed = connection.current_max_send_streams();
                max_streams.store(allowed.min(MAX_STREAMS as usize), Ordering::Relaxed);
                Pin::new(&mut connection).poll(cx)
            });
            (Sender::Http2(sender), tokio::spawn(running))
        } else {
            let mut builder = http1::Builder::new();
            builder
                .max_header_size(MAX_HEAD_BYTES)
                .max_headers(MAX_HEADERS);
            let (sender, connection) = builder.handshake(io).await?;
            (
                Sender::Http1(sender),
                tokio::spawn(connection.with_upgrades()),
            )
        };
        let facts = Arc::new(Facts {
            server,
            generation,
            refusal,
            max_streams,
            is_retired: AtomicBool::new(false),
            task: task.abort_handle(),
        });
        Ok(Self { sender, facts })
    }

    fn is_http2(&self) -> bool {
        matches!(self.sender, Sender::Http2(_))
    }

    /// A further hold on an HTTP/2 link.
    fn share(&self) -> Option<Self> {
        let Sender::Http2(sender) = &self.sender else {
            return None;
        };
        Some(Self {
            sender: Sender::Http2(sender.clone()),
            facts: self.facts.clone(),
        })
    }

    /// How many requests share a link that is in the table.
    fn requests(&self) -> usize {
        Arc::strong_count(&self.facts) - 1
    }

    fn has_room(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.is_ready(),
            Sender::Http2(_) => self.requests() < self.facts.max_streams.load(Ordering::Relaxed),
        }
    }

    fn is_closed(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.is_closed(),
            Sender::Http2(sender) => sender.is_closed(),
        }
    }
}

/// A link that one request has. Dropping this hands it back.
pub(super) struct Held {
    links: Arc<Links>,
    owner: Owner,
    link: Option<Link>,
    /// False while the target may be waiting for more of a request, or working on it.
    pub(super) is_settled: bool,
}

impl Held {
    pub(super) fn is_http2(&self) -> bool {
        self.link().is_http2()
    }

    pub(super) fn server(&self) -> Option<&Authenticated> {
        self.link().facts.server.as_ref()
    }

    /// Why the server has turned our certificate down, if it has.
    pub(super) fn refusal(&self) -> Option<&String> {
        self.link().facts.refusal.get()
    }

    /// Keeps further requests off this link.
    pub(super) fn retire(&self) {
        self.link().facts.is_retired.store(true, Ordering::Relaxed);
    }

    pub(super) async fn send(
        &mut self,
        request: Request<RequestBody>,
    ) -> Result<Response<Incoming>, TrySendError<Request<RequestBody>>> {
        self.is_settled = false;
        match &mut self.link.as_mut().expect(UNTIL_DROPPED).sender {
            Sender::Http1(sender) => sender.try_send_request(request).await,
            Sender::Http2(sender) => sender.try_send_request(request).await,
        }
    }

    fn link(&self) -> &Link {
        self.link.as_ref().expect(UNTIL_DROPPED)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        match self.link.take() {
            Some(link) if link.is_http2() || link.is_closed() => {}
            Some(link) if !self.is_settled => link.facts.task.abort(),
            Some(link) if !link.facts.is_retired.load(Ordering::Relaxed) => {
                self.links.keep(self.owner, link)
            }
            _ => {}
        }
    }
}

const UNTIL_DROPPED: &str = "only `drop` takes the link";
/// The least that RFC 9113 has a server allow, until it says otherwise.
const USUAL_STREAMS: usize = 100;
/// For one replica. Each holds a file descriptor.
const MAX_KEPT: usize = 1024;

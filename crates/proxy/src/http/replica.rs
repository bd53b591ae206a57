//! One address of an HTTP route's target: how it is dialled, and which version it speaks.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tracing::{Instrument, warn};
use weftls::Endpoint;
use weftls_os::sync::lock;

use super::link::{Authenticated, Link};
use super::links::{Held, Links, Owner};
use super::transport::Stream;
use crate::address::Address;
use crate::balance::{Depth, Lease, Standing, Target};
use crate::client::Server;
use crate::config::Role;
use crate::handshake::ConnectError;
use crate::server::Dialler;
use crate::shared::Shared;

pub(crate) struct Replica {
    way: Way,
    shared: Arc<Shared>,
    links: Arc<Links>,
    speaks_http2: Mutex<Option<bool>>,
    /// Held while dialling for HTTP/2, so that a burst of requests makes one connection.
    dialling: tokio::sync::Mutex<()>,
    detached_dials: Arc<Semaphore>,
}

enum Way {
    Backend(Dialler),
    /// The endpoint offers only HTTP/1.1, where the route's own offers both versions.
    Server(Server, Endpoint),
}

/// The version in which a request should go on.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wish {
    Http1,
    Http2IfSpoken,
    /// gRPC has no other.
    Http2,
}

/// The target that has been chosen, and the link to it.
pub(super) struct Route {
    pub(super) link: Held,
    pub(super) lease: Lease<Replica>,
    pub(super) replica: Arc<Replica>,
    pub(super) has_rivals: bool,
}

/// Why a replica has no link to give.
pub(super) struct DialError {
    pub(super) cause: String,
    pub(super) is_timeout: bool,
}

impl Replica {
    pub(super) fn all(role: &Role, shared: &Arc<Shared>) -> Vec<Self> {
        let new = |way| Self::new(way, shared);
        match role {
            Role::Server(backends) | Role::QuicServer(backends) => (backends.iter())
                .map(|backend| new(Way::Backend(Dialler::new(backend, &shared.limits))))
                .collect(),
            Role::Client(servers) | Role::ExposedClient(servers) => {
                let http1 = shared.endpoint.with_alpn(["http/1.1"]);
                let servers = servers
                    .iter()
                    .map(|server| Server::new(server.clone(), shared));
                servers
                    .map(|server| new(Way::Server(server, http1.clone())))
                    .collect()
            }
        }
    }

    fn new(way: Way, shared: &Arc<Shared>) -> Self {
        let max_idle = match way {
            Way::Backend(_) => BACKEND_IDLE,
            // Well short of the server's own limit, if that is the same as ours.
            Way::Server(..) => shared.limits.idle_timeout * 2 / 3,
        };
        Self {
            way,
            shared: shared.clone(),
            links: Links::new(max_idle),
            speaks_http2: Mutex::default(),
            dialling: tokio::sync::Mutex::default(),
            detached_dials: Arc::new(Semaphore::new(MAX_DETACHED_DIALS)),
        }
    }

    /// A link that is kept, or else a new one.
    pub(super) async fn link(
        self: Arc<Self>,
        owner: Owner,
        wish: Wish,
        standing: Standing,
    ) -> Result<Held, DialError> {
        if let Some(held) = self.kept(owner, wish) {
            return Ok(held);
        }
        // In a task of its own, the link serves a later request if this one does not wait for it.
        let Ok(permit) = self.detached_dials.clone().try_acquire_owned() else {
            return Box::pin(self.dial(owner, wish, standing)).await;
        };
        let span = self.shared.span.clone();
        let dialling = async move {
            let _permit = permit;
            self.dial(owner, wish, standing).await
        };
        let dialled = tokio::spawn(dialling.instrument(span)).await;
        dialled.unwrap_or_else(|error| Err(DialError::other(error)))
    }

    /// After a failure it is asked again, since another program may have taken its place.
    pub(super) fn forget_version(&self) {
        *lock(&self.speaks_http2) = None;
    }

    fn kept(&self, owner: Owner, wish: Wish) -> Option<Held> {
        (self.links).take(owner, self.tries_http2(wish), self.generation())
    }

    fn tries_http2(&self, wish: Wish) -> bool {
        match wish {
            Wish::Http1 => false,
            Wish::Http2IfSpoken => *lock(&self.speaks_http2) != Some(false),
            Wish::Http2 => true,
        }
    }

    /// A backend never sees our certificate.
    fn generation(&self) -> u64 {
        match self.way {
            Way::Backend(_) => 0,
            Way::Server(..) => self.shared.endpoint.certificate_generation(),
        }
    }

    async fn dial(&self, owner: Owner, wish: Wish, standing: Standing) -> Result<Held, DialError> {
        let limit = self.shared.limits.connect_timeout;
        let mut turn = None;
        if self.tries_http2(wish) {
            let waited = timeout(limit, self.dialling.lock()).await;
            turn = Some(waited.map_err(|_| ConnectError::Timeout(limit))?);
            if let Some(held) = self.kept(owner, wish) {
                return Ok(held);
            }
        }
        let (generation, tries_http2) = (self.generation(), self.tries_http2(wish));
        turn.take_if(|_| !tries_http2);
        let (stream, server, is_http2) = match &self.way {
            Way::Backend(dialler) => {
                let dialling = async {
                    let is_http2 =
                        tries_http2 && (wish == Wish::Http2 || self.ask(dialler).await?);
                    std::io::Result::Ok((Stream::Plain(dialler.dial(&[]).await?), None, is_http2))
                };
                dialling.await.map_err(|error| {
                    let backend = self.address().to_string();
                    warn!(
                        backend,
                        error = error.to_string(),
                        "cannot reach the backend"
                    );
                    ConnectError::Dial(error)
                })?
            }
            Way::Server(server, http1) => {
                let endpoint = if tries_http2 {
                    &self.shared.endpoint
                } else {
                    http1
                };
                let opened = server.handshake(endpoint, standing).await;
                let (stream, info, session) = opened.inspect_err(|error| server.record(error))?;
                // If it has not chosen, HTTP/1.1 is the safe guess for all but gRPC.
                let is_http2 = info
                    .alpn()
                    .map_or(wish == Wish::Http2, |name| name == b"h2");
                if tries_http2 {
                    *lock(&self.speaks_http2) = Some(is_http2);
                }
                let server = Authenticated::new(session, info);
                (Stream::tls(stream), Some(server), is_http2)
            }
        };
        if wish == Wish::Http2 && !is_http2 {
            return Err(DialError::other(
                "gRPC needs HTTP/2, and the server chose HTTP/1.1",
            ));
        }
        let starting = Link::start(stream, server, is_http2, generation, &self.shared);
        let link = timeout(limit, starting)
            .await
            .map_err(|_| ConnectError::Timeout(limit))?;
        let link = link.inspect_err(|_| self.forget_version());
        Ok(self.links.adopt(owner, link.map_err(DialError::other)?))
    }

    /// Whether a backend speaks HTTP/2. Plaintext has no ALPN, so the first time it is sent
    /// HTTP/2's preface, which is made to be refused by any HTTP/1.1 server.
    async fn ask(&self, dialler: &Dialler) -> std::io::Result<bool> {
        if let Some(known) = *lock(&self.speaks_http2) {
            return Ok(known);
        }
        let mut socket = dialler.dial(&[]).await?;
        let asking = async {
            let mut frame = [0; 4];
            socket.write_all(PREFACE).await?;
            socket.read_exact(&mut frame).await?;
            let _ = socket.shutdown().await;
            std::io::Result::Ok(frame[3] == SETTINGS)
        };
        let answer = timeout(self.shared.limits.connect_timeout, asking).await?;
        // A close with the answer unread would show as a reset in the backend's log.
        tokio::spawn(timeout(BACKEND_IDLE, async move {
            tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
        }));
        Ok(*lock(&self.speaks_http2).insert(answer.unwrap_or(false)))
    }
}

impl Target for Replica {
    fn address(&self) -> &Address {
        match &self.way {
            Way::Backend(dialler) => dialler.address(),
            Way::Server(server, _) => server.address(),
        }
    }

    fn at(&self, address: Address) -> Self {
        let way = match &self.way {
            Way::Backend(dialler) => Way::Backend(dialler.at(address)),
            Way::Server(server, http1) => Way::Server(server.at(address), http1.clone()),
        };
        Self::new(way, &self.shared)
    }

    async fn check(&self, depth: Depth) -> Result<(), String> {
        match &self.way {
            Way::Backend(dialler) => dialler.check(depth).await,
            Way::Server(server, _) => server.check(depth).await,
        }
    }
}

impl DialError {
    fn other(error: impl ToString) -> Self {
        Self {
            cause: error.to_string(),
            is_timeout: false,
        }
    }
}

impl From<ConnectError> for DialError {
    fn from(error: ConnectError) -> Self {
        let is_timeout = match &error {
            ConnectError::Dial(error) => error.kind() == std::io::ErrorKind::TimedOut,
            error => matches!(error, ConnectError::Timeout(_)),
        };
        Self {
            is_timeout,
            ..Self::other(error)
        }
    }
}

/// A request that meets a backend's own close fails, and gunicorn closes after two idle seconds.
const BACKEND_IDLE: Duration = Duration::from_millis(1500);
/// Cancelled requests can leave no more than this many dials behind.
const MAX_DETACHED_DIALS: usize = 4;
/// With an empty SETTINGS frame (RFC 9113, section 3.4).
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
const SETTINGS: u8 = 4;

//! The server proxy: TLS in, plaintext out.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, timeout};
use tokio_rustls::server::TlsStream;
use tracing::{debug, warn};
use weftls::ConnectionInfo;
use weftls::internal::Slot;

use crate::accept::{Incoming, remote};
use crate::balance::{Depth, HANG_UP_PATIENCE, Lease, Pool, Target, Unreachable, Watched};
use crate::handshake::{ConnectError, Session};
use crate::limits::Limits;
use crate::metrics::Ending;
use crate::relay::Tls;
use crate::shared::Shared;
use crate::{Address, Socket, proxy_protocol, server_name};

/// The plaintext service behind a server proxy.
#[derive(Clone, Debug, PartialEq)]
pub struct Backend {
    pub(crate) address: Address,
    pub(crate) proxy_protocol: bool,
}

impl Backend {
    /// A backend that is dialled once for each authenticated connection.
    pub fn new(address: Address) -> Self {
        Self {
            address,
            proxy_protocol: false,
        }
    }

    /// Starts each connection with a PROXY protocol v2 header that names the client.
    pub fn proxy_protocol(mut self, enabled: bool) -> Self {
        self.proxy_protocol = enabled;
        self
    }
}

/// The backends of one route.
pub(crate) struct Backends {
    pub(crate) pool: Pool<Dialler>,
    /// Whether any of them wants a PROXY header.
    pub(crate) proxy_protocol: bool,
}

impl Backends {
    pub(crate) fn new(backends: &[Backend], limits: &Limits) -> Self {
        let diallers = backends.iter().map(|backend| Dialler::new(backend, limits));
        Self {
            pool: Pool::new(diallers, limits.connect_timeout),
            proxy_protocol: backends.iter().any(|backend| backend.proxy_protocol),
        }
    }

    pub(crate) async fn serve(self: Arc<Self>, shared: Arc<Shared>, incoming: Incoming) {
        let Incoming {
            socket,
            source,
            mut slot,
        } = incoming;
        // Boxed, so that an idle connection does not keep the handshake's memory.
        let opening = Box::pin(async {
            // Moved in, so that an open connection does not keep replaced targets either.
            let this = self;
            let (stream, info, session) = authenticate(&shared, socket, source, &mut slot).await?;
            slot.trust();
            let (socket, tls) = stream.get_ref();
            socket.reset_unless_finished();
            let header = match this.proxy_protocol {
                true => proxy_protocol::header(
                    source.zip(socket.local_address()),
                    tls.server_name(),
                    &info,
                ),
                false => Vec::new(),
            };
            let backend = this.open(&shared, &header, &session).await.ok()?;
            Some(Box::new((Tls::new(stream, &info), backend, session)))
        });
        if let Some(mut open) = opening.await {
            let (stream, (backend, lease), session) = &mut *open;
            let mut backend = Watched::new(backend, lease);
            shared.forward(stream, &mut backend, session).await;
        }
    }

    /// Dials for an authenticated client, and records a failure.
    pub(crate) async fn open(
        &self,
        shared: &Shared,
        header: &[u8],
        session: &Session,
    ) -> Result<(Socket, Lease<Dialler>), Unreachable> {
        let attempt = async |dialler: Arc<Dialler>| {
            let dialled = dialler.dial(header).await;
            dialled
                .map_err(|error| error.to_string())
                .inspect_err(|error| {
                    warn!(
                        remote = session.remote,
                        peer = session.peer,
                        backend = dialler.address().to_string(),
                        error,
                        "cannot reach the backend"
                    );
                })
        };
        let opened = self.pool.connect(|dialler, _| attempt(dialler)).await;
        if opened.is_err() {
            shared.metrics.closed(Ending::BackendDown).inc();
        }
        opened
    }
}

/// Reaches one backend.
pub(crate) struct Dialler {
    backend: Backend,
    limit: Duration,
}

impl Dialler {
    pub(crate) fn new(backend: &Backend, limits: &Limits) -> Self {
        Self {
            backend: backend.clone(),
            limit: limits.connect_timeout,
        }
    }

    pub(crate) async fn dial(&self, header: &[u8]) -> io::Result<Socket> {
        timeout(self.limit, async {
            let mut socket = Socket::dial(self.address()).await?;
            socket.reset_unless_finished();
            if self.backend.proxy_protocol {
                socket.write_all(header).await?;
            }
            Ok(socket)
        })
        .await?
    }
}

impl Target for Dialler {
    fn address(&self) -> &Address {
        &self.backend.address
    }

    fn at(&self, address: Address) -> Self {
        Self {
            backend: Backend {
                address,
                ..self.backend
            },
            limit: self.limit,
        }
    }

    async fn check(&self, depth: Depth) -> Result<(), String> {
        let checking = async {
            // The header comes last, since a backend may well close when it has read that.
            let mut socket = self.dial(&[]).await?;
            if let Depth::Thorough = depth
                && timeout(HANG_UP_PATIENCE, socket.has_input()).await == Ok(false)
            {
                return Err(io::Error::other(ConnectError::HungUp));
            }
            if self.backend.proxy_protocol {
                socket.write_all(&proxy_protocol::local_header()).await?;
            }
            socket.shutdown().await
        };
        checking.await.map_err(|error| error.to_string())
    }
}

/// Runs a stranger's handshake, within the limits, and records how it went. The caller decides
/// whether that has earned it the slot.
pub(crate) async fn authenticate(
    shared: &Shared,
    mut socket: Socket,
    source: Option<SocketAddr>,
    slot: &mut Slot,
) -> Option<(TlsStream<Socket>, ConnectionInfo, Session)> {
    let limit = shared.limits.connect_timeout;
    let started = Instant::now();
    let remote = remote(source);
    let mut asked_for = None;

    let attempt = async {
        let spoke = slot.unless_evicted(socket.has_input()).await;
        if !spoke.ok_or(ConnectError::Evicted)? {
            return Ok(None);
        }
        slot.heard();
        if let Some(time) = shared.limits.keep_alive {
            socket.keep_alive_after(time);
        }
        asked_for = server_name::requested(socket.unread());
        let accepted = slot.unless_evicted(shared.endpoint.accept(socket)).await;
        Ok(Some(accepted.ok_or(ConnectError::Evicted)??))
    };
    let outcome = timeout(limit, attempt).await;
    match outcome.unwrap_or(Err(ConnectError::Timeout(limit))) {
        Ok(Some((stream, info))) => {
            let session = shared.session(
                remote,
                &info,
                stream.get_ref().1.peer_certificates(),
                started.elapsed(),
            );
            Some((stream, info, session))
        }
        // Load balancers do this all day.
        Ok(None) => {
            debug!(remote, "closed without a byte");
            None
        }
        Err(error) => {
            error.record_for(&shared.metrics, &remote, asked_for.as_deref());
            None
        }
    }
}

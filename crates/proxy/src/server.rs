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

use crate::accept::{Incoming, remote};
use crate::admission::Slot;
use crate::handshake::{ConnectError, Session};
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

    pub(crate) async fn serve(self: Arc<Self>, shared: Arc<Shared>, incoming: Incoming) {
        let Incoming {
            socket,
            source,
            mut slot,
        } = incoming;
        // Boxed, so that an idle connection does not keep the handshake's memory.
        let opening = Box::pin(async {
            let (stream, info, session) = authenticate(&shared, socket, source, &mut slot).await?;
            slot.trust();
            let (socket, tls) = stream.get_ref();
            socket.reset_unless_finished();
            let header = match self.proxy_protocol {
                true => proxy_protocol::header(
                    source.zip(socket.local_address()),
                    tls.server_name(),
                    &info,
                ),
                false => Vec::new(),
            };
            let backend = self.open(&shared, &header, &session).await?;
            Some(Box::new((Tls::new(stream), backend, session)))
        });
        if let Some(mut open) = opening.await {
            let (stream, backend, session) = &mut *open;
            shared.forward(stream, backend, session).await;
        }
    }

    /// Dials for an authenticated client, and records a failure.
    pub(crate) async fn open(
        &self,
        shared: &Shared,
        header: &[u8],
        session: &Session,
    ) -> Option<Socket> {
        let dialled = self.dial(header, shared.limits.connect_timeout).await;
        let report = |error: &io::Error| {
            shared.metrics.closed("backend_down").inc();
            warn!(
                remote = session.remote,
                peer = session.peer,
                backend = self.address.to_string(),
                error = error.to_string(),
                "cannot reach the backend"
            );
        };
        dialled.inspect_err(report).ok()
    }

    /// Whether the backend accepts a connection.
    pub(crate) async fn check(&self, limit: Duration) -> io::Result<()> {
        let header = match self.proxy_protocol {
            true => proxy_protocol::local_header(),
            false => Vec::new(),
        };
        self.dial(&header, limit).await?.shutdown().await
    }

    async fn dial(&self, header: &[u8], limit: Duration) -> io::Result<Socket> {
        timeout(limit, async {
            let mut socket = Socket::dial(&self.address).await?;
            socket.reset_unless_finished();
            socket.write_all(header).await?;
            Ok(socket)
        })
        .await?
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
        asked_for = server_name::requested(socket.unread());
        let accepted = slot.unless_evicted(shared.endpoint.accept(socket)).await;
        Ok(Some(accepted.ok_or(ConnectError::Evicted)??))
    };
    let outcome = timeout(limit, attempt).await;
    match outcome.unwrap_or(Err(ConnectError::Timeout(limit))) {
        Ok(Some((stream, info))) => {
            let session = Session::record(&shared.metrics, remote, &info, started.elapsed());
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

//! The server's end of the tunnels.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, interval_at, timeout};
use tracing::{Instrument, debug, info, warn};
use weftls::internal::Slot;
use weftls::quic::quinn::crypto::rustls::HandshakeData;
use weftls::quic::quinn::{Connection, Incoming};
use weftls::quic::{Authentication, to_io_error};

use super::port::Port;
use super::stream::{Link, Stream};
use super::{Answer, NO_ERROR, OPEN, PROTOCOLS, STREAMS_PER_TUNNEL, peer_chain, transport};
use crate::accept::AcceptLoop;
use crate::balance::{Lease, Watched};
use crate::handshake::{ConnectError, Session};
use crate::listener::canonical;
use crate::metrics::Ending;
use crate::proxy_protocol;
use crate::server::{Backends, Dialler};
use crate::shared::Shared;
use crate::socket::Socket;

/// The settings and the backends for new tunnels.
pub(crate) type Route = (Arc<Shared>, Arc<Backends>);

/// Serves tunnels until the loop is dropped.
pub(crate) fn start(port: Port, mut routes: watch::Receiver<Route>) -> AcceptLoop {
    let route = routes.borrow_and_update().clone();
    (route.0.quic).adopt(port.socket.clone(), std::future::pending::<()>());
    let span = route.0.span.clone();
    let listening = Listening { port, route };
    listening.configure();
    span.in_scope(|| {
        AcceptLoop::run(|stop| async move {
            stop.run_until_cancelled(listening.run(routes)).await;
        })
    })
}

/// Dropping this stops new tunnels, and new streams on the old ones.
struct Listening {
    port: Port,
    route: Route,
}

impl Listening {
    fn configure(&self) {
        let mut config = self.route.0.endpoint.quic_server_config(PROTOCOLS);
        config.transport_config(transport(STREAMS_AT_FIRST, self.route.0.limits.keep_alive));
        self.port.socket.set_server_config(Some(config));
    }

    async fn next(&mut self, routes: &mut watch::Receiver<Route>) -> Option<Incoming> {
        loop {
            tokio::select! {
                biased;
                Ok(()) = routes.changed() => {
                    self.route = routes.borrow_and_update().clone();
                    self.configure();
                }
                incoming = self.port.socket.accept() => return incoming,
            }
        }
    }

    async fn run(mut self, mut routes: watch::Receiver<Route>) {
        while let Some(incoming) = self.next(&mut routes).await {
            let (shared, backend) = &self.route;
            // Forged addresses never answer a Retry, so they can fill only so much of the table.
            let crowded = shared.handshakes.pending() >= shared.limits.max_pending.div_ceil(4);
            if crowded && !incoming.remote_address_validated() {
                let _ = incoming.retry();
            } else if let Some(slot) = shared
                .handshakes
                .admit(Some(incoming.remote_address()))
                .await
            {
                slot.heard();
                let serving = serve(
                    shared.clone(),
                    backend.clone(),
                    self.port.local,
                    incoming,
                    slot,
                );
                tokio::spawn(serving.instrument(shared.span.clone()));
            } else {
                shared.metrics.closed(Ending::OverLimit).inc();
                let remote = canonical(incoming.remote_address()).to_string();
                warn!(remote, "connection refused: too many tunnels");
                incoming.refuse();
            }
        }
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        // Clients get no answer, so they keep trying and may reach our successor.
        self.port.socket.set_server_config(None);
        self.port.mark_draining();
        self.route.0.draining.cancel();
    }
}

async fn serve(
    shared: Arc<Shared>,
    backend: Arc<Backends>,
    local: SocketAddr,
    incoming: Incoming,
    mut slot: Slot,
) {
    // The handshake proves this address. One that the client moves to later may be a claim.
    let source = canonical(incoming.remote_address());
    let destination = SocketAddr::new(incoming.local_ip().unwrap_or(local.ip()), local.port());
    let (limit, started) = (shared.limits.connect_timeout, Instant::now());
    let attempt = async {
        let accepted = slot
            .unless_evicted(shared.endpoint.quic_accept(incoming))
            .await;
        Ok(accepted.ok_or(ConnectError::Evicted)??)
    };
    let (connection, authentication) = match timeout(limit, attempt)
        .await
        .unwrap_or(Err(ConnectError::Timeout(limit)))
    {
        Ok(accepted) => accepted,
        Err(error) => return error.record(&shared.metrics, &source.to_string()),
    };
    slot.trust();
    // quinn returns credit in batches, so a client that is at its limit needs some to spare.
    connection.set_max_concurrent_bi_streams((2 * STREAMS_PER_TUNNEL).into());

    let info = authentication.info();
    let header = match backend.proxy_protocol {
        true => {
            let route = Some((source, canonical(destination)));
            proxy_protocol::header(route, server_name(&connection).as_deref(), info)
        }
        false => Vec::new(),
    };
    let chain = peer_chain(&connection);
    let session = shared.session(
        source.to_string(),
        info,
        chain.as_deref(),
        started.elapsed(),
    );
    // The socket has one configuration, which a reload may have changed amid this handshake.
    if session.standing.check(&shared.endpoint).is_err() {
        return connection.close(NO_ERROR, b"");
    }
    let tunnel = Arc::new(Tunnel {
        session,
        shared,
        backend,
        authentication,
        header,
        carrying: Arc::default(),
    });
    tunnel.run(connection, IDLE_RECHECK).await;
}

struct Tunnel {
    shared: Arc<Shared>,
    backend: Arc<Backends>,
    authentication: Authentication,
    session: Session,
    header: Vec<u8>,
    /// Cloned by each stream that is being admitted, or was. Anyone can keep others open.
    carrying: Arc<()>,
}

impl Tunnel {
    async fn run(self: Arc<Self>, connection: Connection, period: Duration) {
        let Session { remote, peer, .. } = &self.session;
        let link = Link::new(&connection);
        // One timer for the tunnel's life, so that opening streams cannot put the check off.
        let mut rechecks = interval_at(Instant::now() + period, period);
        loop {
            tokio::select! {
                stream = connection.accept_bi() => match stream {
                    Ok((send, receive)) => {
                        tokio::spawn(self.clone().carry(link.stream(send, receive)).in_current_span());
                    }
                    Err(error) => {
                        let cause = to_io_error(error).to_string();
                        return debug!(remote, peer, cause, "tunnel closed");
                    }
                },
                // Its streams have heard the same, and say why they end.
                _ = self.session.standing.dismissed() => return connection.close(NO_ERROR, b""),
                _ = rechecks.tick() => {
                    let idle = Arc::strong_count(&self.carrying) == 1;
                    if idle && self.recheck().is_err() {
                        connection.close(NO_ERROR, b"");
                    }
                }
            }
        }
    }

    async fn carry(self: Arc<Self>, mut stream: Stream) {
        let shared = &self.shared;
        let opening = timeout(shared.limits.connect_timeout, stream.first_byte()).await;
        if !matches!(opening, Ok(Ok(OPEN))) {
            shared.metrics.closed(Ending::Cut).inc();
            return;
        }
        let _unsettled = shared.quic.streams.token();
        let carrying = self.carrying.clone();
        let admitted = self.admit().await;
        let _carrying = admitted.is_ok().then_some(carrying);
        let answer = admitted
            .as_ref()
            .map_or_else(|refusal| *refusal, |_| Answer::Accepted);
        // If this fails, so does the relay, which reports it.
        let _ = timeout(
            shared.limits.connect_timeout,
            stream.send_first_byte(answer as u8),
        )
        .await;

        if let Ok((_slot, (mut backend, lease))) = admitted {
            let mut backend = Watched::new(&mut backend, &lease);
            shared
                .forward(&mut stream, &mut backend, &self.session)
                .await;
        }
        stream.settle().await;
    }

    /// Fails once a new handshake might not give the same result.
    fn recheck(&self) -> Result<(), String> {
        if self.shared.is_replaced.load(Ordering::Relaxed) || self.session.standing.is_dismissed() {
            return Err("the route or its rules have changed".into());
        }
        self.authentication
            .recheck()
            .map_err(|error| error.to_string())
    }

    /// Decides on a stream as on a new connection, and dials the backend for it.
    async fn admit(&self) -> Result<(Slot, (Socket, Lease<Dialler>)), Answer> {
        let (shared, Session { remote, peer, .. }) = (&self.shared, &self.session);
        if let Err(cause) = self.recheck() {
            info!(remote, peer, cause, "tunnel retired");
            return Err(Answer::Reconnect);
        }
        // The slot comes first, so that a drain either waits for this stream or is seen by it.
        let slot = shared.admission.admit(None).await;
        if shared.draining.is_cancelled() {
            return Err(Answer::Reconnect);
        }
        let Some(mut slot) = slot else {
            shared.metrics.closed(Ending::OverLimit).inc();
            let open = shared.admission.open();
            warn!(
                remote,
                open, "connection refused: --max-concurrent-conns reached"
            );
            return Err(Answer::Full);
        };
        slot.trust();
        info!(remote, peer, "stream");
        let backend = self.backend.open(shared, &self.header, &self.session).await;
        Ok((slot, backend.or(Err(Answer::BackendDown))?))
    }
}

fn server_name(connection: &Connection) -> Option<String> {
    connection
        .handshake_data()?
        .downcast::<HandshakeData>()
        .ok()?
        .server_name
}

/// quinn sets memory aside for each, so the rest wait until the client has authenticated.
const STREAMS_AT_FIRST: u32 = 64;
/// How soon a client that would now be refused loses a tunnel that it is not using.
const IDLE_RECHECK: Duration = Duration::from_secs(60);

#[cfg(test)]
mod tests;

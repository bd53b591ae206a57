//! A running listener.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio_rustls::server::TlsStream;
use weftls::{ConnectionInfo, Endpoint};

use crate::accept::{AcceptLoop, Incoming};
use crate::address::Address;
use crate::handover::Handover;
use crate::limits::Limits;
use crate::listener::{BindError, Listener};
use crate::quic::{self, port::Port};
use crate::server::{self, Backend};
use crate::shared::Shared;
use crate::socket::Socket;
use crate::upstream::Upstream;

/// A listener that is being served, in tasks of the current tokio runtime.
///
/// Dropping it stops listening. Connections that are already open run on.
#[derive(Debug)]
pub struct Service {
    pub(crate) serving: Serving,
    accepting: AcceptLoop,
}

impl Service {
    /// Accepts TLS and forwards plaintext to `backend`.
    pub fn server(
        listener: Listener,
        endpoint: Endpoint,
        backend: Backend,
        limits: Limits,
    ) -> Self {
        let backend = Arc::new(backend);
        let target = Target::Backend(backend.clone());
        Self::spawn(
            listener,
            endpoint,
            limits,
            target,
            move |shared, incoming| backend.clone().serve(shared, incoming),
        )
    }

    /// Accepts QUIC on a UDP port, and forwards each stream to `backend` as plaintext.
    ///
    /// Each stream counts as a connection for the limits and the metrics.
    pub async fn quic_server(
        address: &Address,
        endpoint: Endpoint,
        backend: Backend,
        limits: Limits,
    ) -> Result<Self, BindError> {
        let port = Port::bind(address, &Handover::default()).await?;
        Ok(Self::on_port(port, endpoint, backend, limits))
    }

    pub(crate) fn on_port(
        port: Port,
        endpoint: Endpoint,
        backend: Backend,
        limits: Limits,
    ) -> Self {
        let backend = Arc::new(backend);
        let (shared, accepting) = quic::server::start(port, endpoint, backend.clone(), limits);
        let target = Target::Backend(backend);
        Self {
            serving: Serving { shared, target },
            accepting,
        }
    }

    /// Accepts plaintext and forwards it over TLS to `upstream`.
    pub fn client(
        listener: Listener,
        endpoint: Endpoint,
        upstream: Upstream,
        limits: Limits,
    ) -> Self {
        let upstream = Arc::new(upstream);
        let target = Target::Upstream(upstream.clone());
        if upstream.quic {
            let client = Arc::new(quic::client::Client::new(&upstream, &endpoint));
            let serve = move |shared, incoming| client.clone().serve(shared, incoming);
            return Self::spawn(listener, endpoint, limits, target, serve);
        }
        Self::spawn(
            listener,
            endpoint,
            limits,
            target,
            move |shared, incoming| upstream.clone().serve(shared, incoming),
        )
    }

    /// Accepts TLS, with the limits, logs and metrics of a server, and hands each authenticated
    /// connection to `handler`. It counts as open until the handler's future ends.
    pub fn tls<F: Future<Output = ()> + Send>(
        listener: Listener,
        endpoint: Endpoint,
        limits: Limits,
        handler: impl Fn(TlsStream<Socket>, ConnectionInfo) -> F + Send + Sync + 'static,
    ) -> Self {
        let handler = move |stream, info, _| handler(stream, info);
        Self::handled(listener, endpoint, limits, true, handler)
    }

    /// Like [`tls`](Self::tls), for a service that anyone may call. A handshake proves nothing
    /// there, so a slow connection can be evicted until it ends. `handler` also gets its source.
    #[doc(hidden)]
    pub fn public<F: Future<Output = ()> + Send>(
        listener: Listener,
        endpoint: Endpoint,
        limits: Limits,
        handler: impl Fn(TlsStream<Socket>, ConnectionInfo, Option<SocketAddr>) -> F
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self::handled(listener, endpoint, limits, false, handler)
    }

    /// The address that is being listened on.
    pub fn address(&self) -> &Address {
        &self.serving.shared.address
    }

    /// Stops listening, and waits until every open connection has ended.
    pub async fn drain(self) {
        let shared = &self.serving.shared;
        let tunnels = shared.quic.draining();
        shared.draining.store(true, Ordering::Relaxed);
        self.accepting.stop().await;
        tracing::info!(open = shared.admission.open(), "draining");
        shared.admission.emptied().await;
        tunnels.finish().await;
    }

    fn handled<F: Future<Output = ()> + Send>(
        listener: Listener,
        endpoint: Endpoint,
        limits: Limits,
        trusts_handshake: bool,
        handler: impl Fn(TlsStream<Socket>, ConnectionInfo, Option<SocketAddr>) -> F
        + Send
        + Sync
        + 'static,
    ) -> Self {
        let handler = Arc::new(handler);
        let serve = move |shared: Arc<Shared>, incoming: Incoming| {
            let handler = handler.clone();
            async move {
                let Incoming {
                    socket,
                    source,
                    mut slot,
                } = incoming;
                let accepted = Box::pin(server::authenticate(&shared, socket, source, &mut slot));
                if let Some((stream, info, _)) = accepted.await {
                    if trusts_handshake {
                        slot.trust();
                    }
                    slot.unless_evicted(handler(stream, info, source)).await;
                }
            }
        };
        Self::spawn(listener, endpoint, limits, Target::None, serve)
    }

    fn spawn<F: Future<Output = ()> + Send + 'static>(
        listener: Listener,
        endpoint: Endpoint,
        limits: Limits,
        target: Target,
        serve: impl Fn(Arc<Shared>, Incoming) -> F + Send + 'static,
    ) -> Self {
        // A client's callers are local and never evicted, so only the total binds them.
        let max_pending = match target {
            Target::Upstream(_) => usize::MAX,
            _ => limits.max_pending,
        };
        let address = listener.address().clone();
        let shared = Arc::new(Shared::new(address, endpoint, limits, max_pending));
        let accepting = AcceptLoop::spawn(
            listener,
            shared.admission.clone(),
            shared.metrics.closed("over_limit"),
            {
                let shared = shared.clone();
                move |incoming| serve(shared.clone(), incoming)
            },
        );
        Self {
            serving: Serving { shared, target },
            accepting,
        }
    }
}

/// A route at work.
#[derive(Clone, Debug)]
pub(crate) struct Serving {
    pub(crate) shared: Arc<Shared>,
    target: Target,
}

impl Serving {
    /// Whether the target takes a connection.
    pub(crate) async fn check(&self) -> Result<(), String> {
        let limit = self.shared.limits.connect_timeout;
        match &self.target {
            Target::Backend(backend) => {
                let checked = backend.check(limit).await;
                checked.map_err(|error| format!("{}: {error}", backend.address))
            }
            Target::Upstream(upstream) => {
                let checked = upstream.check(&self.shared.endpoint, limit).await;
                checked.map_err(|error| format!("{}: {error}", upstream.address))
            }
            Target::None => Ok(()),
        }
    }
}

/// What a service forwards to.
#[derive(Clone, Debug)]
enum Target {
    Backend(Arc<Backend>),
    Upstream(Arc<Upstream>),
    None,
}

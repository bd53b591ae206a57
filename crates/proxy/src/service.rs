//! A running listener: its handle, and what its connections share.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::time::timeout;
use tokio_rustls::server::TlsStream;
use tracing::{debug, warn};
use weftls::{ConnectionInfo, Endpoint};

use crate::accept::{AcceptLoop, Incoming};
use crate::admission::Admission;
use crate::handshake::Session;
use crate::leg::Leg;
use crate::metrics::Metrics;
use crate::relay::{Cut, Ended, relay};
use crate::{Address, Backend, Limits, Listener, Socket, Upstream, handshake, quic, server};

/// A listener that is being served, in tasks of the current tokio runtime.
///
/// Dropping it stops listening. Connections that are already open run on.
#[derive(Debug)]
pub struct Service {
    pub(crate) shared: Arc<Shared>,
    pub(crate) target: Target,
    pub(crate) accepting: AcceptLoop,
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
        &self.shared.address
    }

    /// Stops listening, and waits until every open connection has ended.
    pub async fn drain(self) {
        let tunnels = self.shared.quic.draining();
        self.shared.draining.store(true, Ordering::Relaxed);
        self.accepting.stop().await;
        tracing::info!(open = self.shared.admission.open(), "draining");
        self.shared.admission.emptied().await;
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
            shared,
            target,
            accepting,
        }
    }
}

/// What a service forwards to.
#[derive(Clone, Debug)]
pub(crate) enum Target {
    Backend(Arc<Backend>),
    Upstream(Arc<Upstream>),
    None,
}

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) address: Address,
    pub(crate) endpoint: Endpoint,
    pub(crate) limits: Limits,
    pub(crate) metrics: Metrics,
    pub(crate) admission: Arc<Admission>,
    /// Where strangers wait. It is `admission` itself, except in a QUIC server.
    pub(crate) handshakes: Arc<Admission>,
    pub(crate) quic: quic::Sockets,
    pub(crate) draining: AtomicBool,
}

impl Shared {
    pub(crate) fn new(
        address: Address,
        endpoint: Endpoint,
        limits: Limits,
        max_pending: usize,
    ) -> Self {
        let admission = Admission::new(limits.max_connections, max_pending);
        Self {
            address,
            endpoint,
            limits,
            metrics: Metrics::new(),
            handshakes: admission.clone(),
            admission,
            quic: quic::Sockets::default(),
            draining: AtomicBool::new(false),
        }
    }

    /// Carries one connection to its end, over any encrypted transport, and records how it went.
    pub(crate) async fn forward(
        &self,
        encrypted: &mut impl Leg,
        plaintext: &mut Socket,
        session: &Session,
    ) {
        let copying = relay(
            encrypted,
            plaintext,
            self.limits.rules(),
            &self.metrics.traffic,
        );
        let lifetime = self.limits.max_lifetime.unwrap_or(std::time::Duration::MAX);
        let outcome = timeout(lifetime, copying).await;

        let Session { remote, peer } = session;
        let cut = match outcome.unwrap_or(Err(Cut::Lifetime)) {
            Ok(Ended::Clean) => {
                self.metrics.closed("clean").inc();
                return debug!(remote, peer, "connection closed");
            }
            // Many ordinary clients do this every time.
            Ok(Ended::Unclean) => {
                self.metrics.closed("unclean").inc();
                return debug!(remote, peer, "connection closed without a close_notify");
            }
            Err(cut) => cut,
        };
        let refusal = match &cut {
            Cut::Encrypted(error) => handshake::late_refusal(error),
            _ => None,
        };
        if let Some(error) = refusal {
            self.metrics.closed("rejected").inc();
            return warn!(remote, peer, error, "connection rejected");
        }
        let result = match cut {
            Cut::Silent | Cut::Lifetime => "timeout",
            Cut::Encrypted(_) | Cut::Plaintext(_) => "cut",
        };
        self.metrics.closed(result).inc();
        warn!(remote, peer, error = cut.to_string(), "connection cut");
    }
}

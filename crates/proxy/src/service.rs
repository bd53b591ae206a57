//! A running listener.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::{fmt, mem};

use tokio::sync::watch;
use tokio_rustls::server::TlsStream;
use weftls::internal::Slot;
use weftls::{ConnectionInfo, Endpoint};

use crate::accept::{AcceptLoop, Incoming};
use crate::address::Address;
use crate::config::Role;
use crate::limits::Limits;
use crate::listener::Listener;
use crate::metrics::Ending;
use crate::quic::{self, port::Port};
use crate::server::{self, Backend, Backends};
use crate::serving::{Handling, Serving, Work};
use crate::shared::{Kind, Settings, Shared};
use crate::socket::Socket;

/// A listener that is being served, in tasks of the current tokio runtime.
///
/// Dropping it stops listening. Connections that are already open run on.
pub struct Service {
    pub(crate) serving: Serving,
    current: Current,
    accepting: AcceptLoop,
}

impl Service {
    /// Accepts TLS, with the limits, logs and metrics of a server, and hands each authenticated
    /// connection to `handler`. It counts as open until the handler's future ends.
    pub fn tls<F: Future<Output = ()> + Send>(
        listener: Listener,
        endpoint: Endpoint,
        limits: Limits,
        handler: impl Fn(TlsStream<Socket>, ConnectionInfo) -> F + Send + Sync + 'static,
    ) -> Self {
        let handler = move |stream, info, _, slot: Slot| {
            let handling = handler(stream, info);
            async move {
                handling.await;
                drop(slot);
            }
        };
        Self::handled(listener, endpoint, limits, true, handler)
    }

    /// Like [`tls`](Self::tls), for a service that anyone may call. A handshake proves nothing
    /// there, so `handler` gets the connection's source and its slot, and decides whom to trust.
    pub fn public<F: Future<Output = ()> + Send>(
        listener: Listener,
        endpoint: Endpoint,
        limits: Limits,
        handler: impl Fn(TlsStream<Socket>, ConnectionInfo, Option<SocketAddr>, Slot) -> F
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
        let connections = async {
            shared.draining.cancel();
            self.accepting.stop().await;
            tracing::info!(parent: &shared.span, open = shared.admission.open(), "draining");
            shared.admission.emptied().await;
        };
        shared.quic.drain(connections).await;
    }

    pub(crate) fn on_listener(listener: Listener, settings: Settings, role: &Role) -> Self {
        let protocol = settings.protocol;
        let shared = Shared::new(role.kind(), listener.address().clone(), settings);
        Self::accept(listener, Serving::new(shared, role, protocol))
    }

    pub(crate) fn on_port(port: Port, settings: Settings, backends: &[Backend]) -> Self {
        let shared = Arc::new(Shared::new(Kind::QuicServer, port.local.into(), settings));
        let backends = Arc::new(Backends::new(backends, &shared.limits));
        let (current, routes) = watch::channel((shared.clone(), backends.clone()));
        let accepting = quic::server::start(port, routes);
        let work = Work::Server(backends);
        Self {
            serving: Serving { shared, work },
            current: Current::Quic(current),
            accepting,
        }
    }

    /// Gives new connections other settings, on the same listener. Open ones keep theirs.
    pub(crate) fn update(&mut self, settings: Settings, role: &Role) {
        let protocol = settings.protocol;
        let shared = self.serving.shared.with(role.kind(), settings);
        let old = mem::replace(&mut self.serving, Serving::new(shared, role, protocol));
        match (&self.current, &self.serving.work) {
            (Current::Stream(current), _) => drop(current.send_replace(self.serving.clone())),
            (Current::Quic(current), Work::Server(backends)) => {
                current.send_replace((self.serving.shared.clone(), backends.clone()));
            }
            (Current::Quic(_), _) => unreachable!("only a server keeps a UDP port"),
        }
        old.shared.is_replaced.store(true, Ordering::Relaxed);
    }

    fn handled<F: Future<Output = ()> + Send>(
        listener: Listener,
        endpoint: Endpoint,
        limits: Limits,
        trusts_handshake: bool,
        handler: impl Fn(TlsStream<Socket>, ConnectionInfo, Option<SocketAddr>, Slot) -> F
        + Send
        + Sync
        + 'static,
    ) -> Self {
        let handler = Arc::new(handler);
        let serve = move |shared: Arc<Shared>, incoming: Incoming| {
            let handler = handler.clone();
            Box::pin(async move {
                let Incoming {
                    socket,
                    source,
                    mut slot,
                } = incoming;
                let accepted = Box::pin(server::authenticate(&shared, socket, source, &mut slot));
                let Some((stream, info, session)) = accepted.await else {
                    return;
                };
                if !trusts_handshake {
                    drop(session);
                    return handler(stream, info, source, slot).await;
                }
                slot.trust();
                tokio::select! {
                    () = handler(stream, info, source, slot) => {}
                    error = session.standing.dismissed() => shared.record_dismissal(&session, &error),
                }
            }) as Handling
        };
        let settings = Settings {
            // A public service has judged nobody.
            disconnect_revoked: trusts_handshake,
            ..Settings::unnamed(endpoint, limits)
        };
        let shared = Arc::new(Shared::new(
            Kind::Server,
            listener.address().clone(),
            settings,
        ));
        let work = Work::Handler(Arc::new(serve));
        Self::accept(listener, Serving { shared, work })
    }

    fn accept(listener: Listener, serving: Serving) -> Self {
        let (shared, (current, latest)) = (&serving.shared, watch::channel(serving.clone()));
        let (admission, refused) = (
            shared.admission.clone(),
            shared.metrics.closed(Ending::OverLimit).clone(),
        );
        let serve = move |incoming| latest.borrow().spawn(incoming, &latest);
        let accepting =
            (shared.span).in_scope(|| AcceptLoop::spawn(listener, admission, refused, serve));
        Self {
            serving,
            current: Current::Stream(current),
            accepting,
        }
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Service").field(&self.serving).finish()
    }
}

/// Tells the accept loop what to do with new connections.
enum Current {
    Stream(watch::Sender<Serving>),
    Quic(watch::Sender<quic::server::Route>),
}

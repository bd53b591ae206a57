//! The online CA: EST (RFC 7030) over HTTP/1.1, for a [`CaDirectory`].
//!
//! Whom it certifies is decided by [`CaDirectory::enrol`]. This module adds the protocol, the
//! limits, the audit log and the upkeep.

mod enrolling;
mod metrics;
mod routes;
mod upkeep;
mod view;
mod waiting;

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::registry::Registry;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use weftls::internal::{BuilderExt, CredentialSource, Slot};
use weftls::tokio_rustls::server::TlsStream;
use weftls::{Auth, Builder, ConnectionInfo, Endpoint};
use weftls_pki::{Error, Request};

use self::enrolling::{Caller, Desk};
use self::metrics::Metrics;
use self::upkeep::Upkeep;
use self::view::Views;
use self::waiting::{Room, Visit};
use crate::CaDirectory;
use crate::directory::Terms;
use crate::kubernetes::Cluster;

/// What the operator of a [`Server`] chooses.
#[derive(Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The names in the service's own certificate.
    pub names: Request,
    /// Lifetimes, and who may renew.
    pub terms: Terms,
    /// Files with the revocation lists of the CAs above, to hand out with its own.
    pub crls: Vec<PathBuf>,
    /// The cluster whose service accounts may join.
    pub kubernetes: Option<Cluster>,
}

impl Settings {
    /// Certificates that last a day, for the holders of tokens.
    pub fn new(names: Request) -> Self {
        Self {
            names,
            terms: Terms::default(),
            crls: Vec::new(),
            kubernetes: None,
        }
    }
}

/// An online CA. Clones share it.
#[derive(Clone)]
pub struct Server {
    desk: Arc<Desk>,
    upkeep: Arc<Upkeep>,
    draining: watch::Sender<bool>,
}

impl Server {
    /// Reads the CA's state and signs the service's first certificate. This blocks, and writes
    /// nothing until it [starts](Self::start).
    pub fn new(ca: CaDirectory, settings: Settings) -> Result<Self, Error> {
        let Settings {
            names,
            terms,
            crls,
            kubernetes,
        } = settings;
        let views = Arc::new(Views::new(ca, crls, Metrics::new())?);
        Ok(Self {
            upkeep: Arc::new(Upkeep::new(views.clone(), names, terms)?),
            desk: Arc::new(Desk::new(views, terms, kubernetes.map(Arc::new))),
            draining: watch::Sender::new(false),
        })
    }

    /// Its own certificate and key, which stay in memory. Whatever follows these also drives the
    /// upkeep: renewing them, signing lists when they are due, and pruning.
    pub fn credentials(&self) -> Arc<dyn CredentialSource> {
        self.upkeep.clone()
    }

    /// Finishes a [view](Endpoint::view) of an endpoint that has the
    /// [`credentials`](Self::credentials) and no Looma.
    pub fn endpoint(tls: Builder) -> Result<Endpoint, weftls::Error> {
        // The CA knows each certificate that may renew, and can say why it refuses one.
        let endpoint = tls.danger_defer_client_chain(true).build()?;
        Ok(endpoint.with_alpn(["http/1.1"]))
    }

    /// Gets ready for connections, of which `max_waiting` may wait for news at a time.
    pub fn start(&self, max_waiting: usize) -> Reception {
        if let Some(cluster) = &self.desk.kubernetes {
            cluster.watch();
        }
        self.upkeep.start();
        self.desk.views.watch();
        let waiting = self.desk.views.metrics.waiting.clone();
        Reception {
            desk: self.desk.clone(),
            room: Arc::new(Room::new(max_waiting, waiting, self.draining.subscribe())),
            draining: self.draining.clone(),
        }
    }

    /// Closes each connection as soon as its request has been answered.
    pub fn drain(&self) {
        self.draining.send_replace(true);
    }

    /// What keeps it from issuing, if anything does.
    pub fn fault(&self) -> Option<String> {
        let cluster = self.desk.kubernetes.as_ref();
        self.desk.views.fault().or_else(|| cluster?.fault())
    }

    /// The same, but for outages of the store and the cluster, in which it still serves its lists.
    pub fn own_fault(&self) -> Option<String> {
        self.desk.views.own_fault()
    }

    /// Adds its metrics to `registry`.
    pub fn register(&self, registry: &mut Registry) {
        self.desk.views.metrics.register(registry);
        if let Some(cluster) = &self.desk.kubernetes {
            cluster.register(registry);
        }
    }
}

/// Answers the connections of a [`Server`] that has started. Clones share it.
#[derive(Clone)]
pub struct Reception {
    desk: Arc<Desk>,
    room: Arc<Room>,
    draining: watch::Sender<bool>,
}

impl Reception {
    /// Answers one connection that the [endpoint](Server::endpoint) has accepted. Its `slot` is
    /// trusted only once a host of this CA waits on it.
    pub fn serve<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: TlsStream<S>,
        info: &ConnectionInfo,
        source: Option<SocketAddr>,
        slot: Slot,
    ) -> impl Future<Output = ()> + use<S> {
        // A stolen Looma batch or session must not buy a lasting identity.
        let has_signed = matches!(info.peer_auth(), Auth::Key(_));
        let caller = Caller {
            source,
            certificate: info.peer().filter(|_| has_signed).cloned(),
        };
        self.desk.witness(&caller);
        let visit = Visit::new(caller, self.room.clone(), &self.desk.views.current());
        // In a box, or each layer of the future would have room for a copy.
        self.clone().converse(Box::new(stream), visit, slot)
    }

    async fn converse(
        self,
        mut stream: Box<TlsStream<impl AsyncRead + AsyncWrite + Unpin>>,
        visit: Visit,
        mut slot: Slot,
    ) {
        // Thousands of hosts get a new list at the same moment.
        stream.get_mut().1.set_buffer_limit(Some(SEND_BUFFER));
        let mut limits = HTTP_LIMITS;
        if visit.is_member(&self.desk.views.current()) {
            limits.age = Duration::MAX;
        }
        let mut draining = self.draining.subscribe();
        let ending = async {
            tokio::select! {
                _ = draining.wait_for(|is_draining| *is_draining) => {}
                () = visit.dismissed.notified() => {}
            }
        };
        let respond = |request| routes::respond(&self.desk, &visit, request);
        let mut serving = pin!(weftls_http::serve(&mut stream, limits, ending, respond));
        let seated = async {
            tokio::select! {
                () = &mut serving => false,
                () = visit.seated.notified() => true,
            }
        };
        if slot.unless_evicted(seated).await == Some(true) {
            slot.trust();
            serving.await;
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}

impl fmt::Debug for Reception {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reception").finish_non_exhaustive()
    }
}

/// The times are long for the sake of slow links. Whoever dawdles can be evicted meanwhile.
const HTTP_LIMITS: weftls_http::Limits = weftls_http::Limits {
    head_bytes: 32 << 10,
    idle: Duration::from_secs(120),
    age: Duration::from_secs(30 * 60),
    grace: Duration::from_secs(60),
    single_request: false,
};
const SEND_BUFFER: usize = 16 << 10;

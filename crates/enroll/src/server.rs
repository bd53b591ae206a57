//! The online CA: EST (RFC 7030) over HTTP/1.1, for a [`CaDirectory`].
//!
//! Whom it certifies is decided by [`CaDirectory::enrol`]. This module adds the protocol, the
//! limits, the audit log and the upkeep.

mod enrolling;
mod metrics;
mod routes;
mod upkeep;
mod view;

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use prometheus_client::registry::Registry;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use weftls::internal::BuilderExt;
use weftls::{Auth, Builder, ConnectionInfo};
use weftls_pki::directory::Terms;
use weftls_pki::{CaDirectory, Error, Request, Usage};
use weftls_proxy::{CredentialFiles, Limits, Listener, Service};

use self::enrolling::{Caller, Desk};
use self::metrics::Metrics;
use self::upkeep::Upkeep;
use self::view::Views;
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
    /// nothing until the [`credentials`](Self::credentials) are prepared or reloaded.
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
            desk: Arc::new(Desk::new(views, terms, kubernetes)),
            draining: watch::Sender::new(false),
        })
    }

    /// Its own certificate and key, which stay in memory. The [`Reloader`] that watches these also
    /// drives the upkeep: renewing them, signing lists when they are due, and pruning.
    ///
    /// [`Reloader`]: weftls_proxy::Reloader
    pub fn credentials(&self) -> CredentialFiles {
        CredentialFiles::new(upkeep::ROOT)
            .identity(upkeep::IDENTITY, upkeep::IDENTITY)
            .presented_as(Usage::Server)
            .source(self.upkeep.clone())
    }

    /// Starts serving. `tls` is a [view](weftls::Endpoint::view) of an endpoint that has the
    /// [`credentials`](Self::credentials) and no Looma.
    pub fn listen(
        &self,
        listener: Listener,
        tls: Builder,
        limits: Limits,
    ) -> Result<Service, weftls::Error> {
        // The CA knows each certificate that may renew, and can say why it refuses one.
        let endpoint = tls.danger_defer_client_chain(true).build()?;
        let server = self.clone();
        let converse = move |stream, info, source| server.clone().converse(stream, info, source);
        Ok(Service::public(
            listener,
            endpoint.with_alpn(["http/1.1"]),
            limits,
            converse,
        ))
    }

    /// Closes each connection as soon as its request has been answered.
    pub fn drain(&self) {
        self.draining.send_replace(true);
    }

    /// What keeps it from issuing, if anything does.
    pub fn fault(&self) -> Option<String> {
        self.desk.views.fault()
    }

    /// Adds its metrics to `registry`.
    pub fn register(&self, registry: &mut Registry) {
        self.desk.views.metrics.register(registry);
    }

    async fn converse(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        info: ConnectionInfo,
        source: Option<SocketAddr>,
    ) {
        // A stolen Looma batch or session must not buy a lasting identity.
        let has_signed = matches!(info.peer_auth(), Auth::Key(_));
        let caller = Caller {
            source,
            certificate: info.peer().filter(|_| has_signed).cloned(),
        };
        let mut draining = self.draining.subscribe();
        let drained = async { drop(draining.wait_for(|is_draining| *is_draining).await) };
        let respond = |request| routes::respond(&self.desk, &caller, request);
        weftls_http::serve(stream, HTTP_LIMITS, drained, respond).await;
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

const HTTP_LIMITS: weftls_http::Limits = weftls_http::Limits {
    head_bytes: 32 << 10,
    idle: Duration::from_secs(30),
    age: Duration::from_secs(60),
    grace: Duration::from_secs(60),
    single_request: false,
};

//! What the connections of one route share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{Span, debug, error_span, warn};
use weftls::internal::Admission;
use weftls::pki::Usage;
use weftls::rustls::pki_types::CertificateDer;
use weftls::{ConnectionInfo, Endpoint};

use crate::address::Address;
use crate::handshake::{self, Session};
use crate::leg::Leg;
use crate::limits::Limits;
use crate::metrics::{Ending, Metrics};
use crate::peers::Peers;
use crate::relay::{Cut, Ended, relay};
use crate::udp::Sockets;

/// The settings of a route, which a reload may replace.
pub(crate) struct Settings {
    pub(crate) name: Option<String>,
    pub(crate) endpoint: Endpoint,
    pub(crate) protocol: Protocol,
    pub(crate) limits: Limits,
    pub(crate) disconnect_revoked: bool,
    /// The room for connections that it shares with other routes. This is never replaced.
    pub(crate) budget: Option<Arc<Admission>>,
}

impl Settings {
    pub(crate) fn unnamed(endpoint: Endpoint, limits: Limits) -> Self {
        Self {
            name: None,
            protocol: Protocol::Tcp,
            endpoint,
            limits,
            disconnect_revoked: true,
            budget: None,
        }
    }
}

/// What a [`Route`](crate::Route) chooses a target for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// Each connection, whose bytes it passes on as they are.
    Tcp,
    /// Each HTTP request. It sets ALPN by itself, and does not go with QUIC or a PROXY header.
    #[cfg(feature = "http")]
    Http,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Server,
    QuicServer,
    Client,
}

impl Kind {
    /// The route's role, as logs, status and metrics name it.
    pub(crate) fn role(self) -> &'static str {
        match self {
            Self::Server | Self::QuicServer => "server",
            Self::Client => "client",
        }
    }

    /// How many of the route's connections may be unauthenticated.
    fn max_pending(self, limits: &Limits) -> usize {
        match self {
            Self::Server => limits.max_pending,
            // A client's callers are local, and a tunnel's streams are authenticated already.
            Self::QuicServer | Self::Client => usize::MAX,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) kind: Kind,
    pub(crate) name: Option<String>,
    pub(crate) endpoint: Endpoint,
    pub(crate) limits: Limits,
    /// Puts the route's name on each log line.
    pub(crate) span: Span,
    /// Set once new connections get other settings.
    pub(crate) is_replaced: AtomicBool,

    // The rest outlasts a change of settings.
    pub(crate) address: Address,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) admission: Arc<Admission>,
    /// Where strangers wait. It is `admission` itself, except in a QUIC server.
    pub(crate) handshakes: Arc<Admission>,
    pub(crate) peers: Arc<Peers>,
    pub(crate) quic: Arc<Sockets>,
    pub(crate) draining: CancellationToken,
}

impl Shared {
    pub(crate) fn new(kind: Kind, address: Address, settings: Settings) -> Self {
        let limits = settings.limits;
        let admission = Admission::within(
            settings.budget,
            limits.max_open(),
            kind.max_pending(&limits),
        );
        let peers = Arc::<Peers>::default();
        peers.set_judge(
            settings
                .disconnect_revoked
                .then(|| settings.endpoint.clone()),
        );
        Self {
            kind,
            span: span(kind, settings.name.as_deref()),
            name: settings.name,
            endpoint: settings.endpoint,
            address,
            metrics: Arc::new(Metrics::new()),
            // Tunnels have a table of their own, so that strangers cannot crowd out a known
            // client's streams, and an idle tunnel takes no stream's place.
            handshakes: match kind {
                Kind::QuicServer => Admission::new(max_tunnels(&limits), limits.max_pending),
                Kind::Server | Kind::Client => admission.clone(),
            },
            admission,
            is_replaced: AtomicBool::new(false),
            peers,
            quic: Arc::default(),
            draining: CancellationToken::new(),
            limits,
        }
    }

    /// The same route with other settings. Its bounds change at once.
    pub(crate) fn with(&self, kind: Kind, settings: Settings) -> Self {
        let Settings {
            name,
            endpoint,
            limits,
            ..
        } = settings;
        (self.admission).resize(limits.max_open(), kind.max_pending(&limits));
        if kind == Kind::QuicServer {
            (self.handshakes).resize(max_tunnels(&limits), limits.max_pending);
        }
        (self.peers).set_judge(settings.disconnect_revoked.then(|| endpoint.clone()));
        Self {
            kind,
            span: span(kind, name.as_deref()),
            name,
            endpoint,
            limits,
            is_replaced: AtomicBool::new(false),
            address: self.address.clone(),
            metrics: self.metrics.clone(),
            admission: self.admission.clone(),
            handshakes: self.handshakes.clone(),
            peers: self.peers.clone(),
            quic: self.quic.clone(),
            draining: self.draining.clone(),
        }
    }

    /// Records a finished handshake with the peer that presented `chain`.
    pub(crate) fn session(
        &self,
        remote: String,
        info: &ConnectionInfo,
        chain: Option<&[CertificateDer<'static>]>,
        elapsed: Duration,
    ) -> Session {
        let usage = match self.kind {
            Kind::Server | Kind::QuicServer => Usage::Client,
            Kind::Client => Usage::Server,
        };
        let standing = self.peers.enter(chain.unwrap_or_default(), usage);
        Session::record(&self.metrics, remote, info, elapsed, standing)
    }

    /// Counts and logs a connection that ends because its peer has lost its right.
    pub(crate) fn record_dismissal(&self, session: &Session, error: &str) {
        let Session { remote, peer, .. } = session;
        self.metrics.closed(Ending::Dismissed).inc();
        warn!(remote, peer, error, "connection ended");
    }

    /// Carries one connection to its end, over any encrypted transport, and records how it went.
    pub(crate) async fn forward(
        &self,
        encrypted: &mut impl Leg,
        plaintext: &mut impl Leg,
        session: &Session,
    ) {
        let copying = relay(
            encrypted,
            plaintext,
            self.limits.rules(),
            &self.metrics.traffic,
        );
        let lifetime = self.limits.max_lifetime.unwrap_or(Duration::MAX);
        let Session {
            remote,
            peer,
            standing,
        } = session;
        let outcome = tokio::select! {
            biased;
            error = standing.dismissed() => return self.record_dismissal(session, &error),
            outcome = timeout(lifetime, copying) => outcome,
        };

        let cut = match outcome.unwrap_or(Err(Cut::Lifetime)) {
            Ok(Ended::Clean) => {
                self.metrics.closed(Ending::Clean).inc();
                debug!(remote, peer, "connection closed");
                return;
            }
            // Many ordinary clients do this every time.
            Ok(Ended::Unclean) => {
                self.metrics.closed(Ending::Unclean).inc();
                debug!(remote, peer, "connection closed without a close_notify");
                return;
            }
            Err(cut) => cut,
        };
        // A tunnel may have heard of the dismissal first, and closed under this stream.
        if standing.is_dismissed() {
            return self.record_dismissal(session, &standing.dismissed().await);
        }
        let refusal = match &cut {
            Cut::Encrypted(error) => handshake::late_refusal(error),
            _ => None,
        };
        if let Some(error) = refusal {
            self.metrics.closed(Ending::Rejected).inc();
            warn!(remote, peer, error, "connection rejected");
            return;
        }
        let result = match cut {
            Cut::Silent | Cut::Lifetime => Ending::Timeout,
            Cut::Encrypted(_) | Cut::Plaintext(_) => Ending::Cut,
        };
        self.metrics.closed(result).inc();
        warn!(remote, peer, error = cut.to_string(), "connection cut");
    }
}

/// It has the highest level, so that warnings keep it whatever else is filtered out.
fn span(kind: Kind, name: Option<&str>) -> Span {
    name.map_or_else(
        Span::none,
        |route| error_span!(parent: None, "route", role = kind.role(), route),
    )
}

fn max_tunnels(limits: &Limits) -> usize {
    limits.max_open().max(MIN_TUNNELS)
}

/// However few streams are allowed, this many clients may keep a tunnel ready.
const MIN_TUNNELS: usize = 4096;

//! What the logs and metrics say about a handshake, in either role.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use humantime::{format_duration, format_rfc3339_seconds};
use tracing::{info, warn};
use weftls::pki::Certificate;
use weftls::rustls::{self, AlertDescription};
use weftls::{ConnectionInfo, HandshakeError, Require};

use crate::balance::Unreachable;
use crate::metrics::{Ending, Metrics};
use crate::peers::Peer;

/// What later log lines need to know about an authenticated connection.
pub(crate) struct Session {
    pub(crate) remote: String,
    pub(crate) peer: String,
    pub(crate) standing: Arc<Peer>,
}

impl Session {
    /// Counts a finished handshake, and writes the connection's log line.
    pub(crate) fn record(
        metrics: &Metrics,
        remote: String,
        info: &ConnectionInfo,
        elapsed: Duration,
        standing: Arc<Peer>,
    ) -> Self {
        metrics.handshake_succeeded(info, elapsed);
        // A peer's text is logged as a string, never through `Display`, so that it is escaped.
        let peer: String = (info.peer().and_then(best_name).unwrap_or_default().chars())
            .take(MAX_LOGGED_NAME)
            .collect();
        info!(
            remote,
            peer,
            group = %info.group(),
            peer_auth = %info.peer_auth(),
            own_auth = %info.own_auth(),
            post_quantum = info.is_post_quantum(),
            alpn = info.alpn().map(String::from_utf8_lossy).as_deref(),
            "connection"
        );
        Self {
            remote,
            peer,
            standing,
        }
    }
}

/// A TLS connection could not be set up. The message names any flag that would have allowed it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// The server could not be reached.
    #[error("cannot connect: {0}")]
    Dial(io::Error),
    /// None of the server's addresses took a connection.
    #[error("{0}")]
    Unreachable(Unreachable),
    /// No certificate could verify by our clock, so the server was not called.
    #[error("by this clock, no trusted root is valid until {}", format_rfc3339_seconds(*.0))]
    Clock(SystemTime),
    /// The handshake failed.
    #[error("{}{}", .0, remedy(.0))]
    Handshake(HandshakeError),
    /// The connect timeout passed.
    #[error("no handshake within --connect-timeout ({})", format_duration(*.0))]
    Timeout(Duration),
    /// The client had not authenticated, and its place was needed.
    #[error("evicted before it authenticated, to make room for other clients")]
    Evicted,
    /// The server sent an alert after our side of the handshake had finished.
    #[error("{0}")]
    Rejected(String),
    /// The server broke the connection after our side of the handshake had finished.
    #[error("the server dropped the connection after the handshake; is its backend down? ({0})")]
    Dropped(io::Error),
    /// The peer closed a new connection before either side had sent any data.
    #[error("it accepts connections and closes them at once")]
    HungUp,
}

impl ConnectError {
    /// A failure that came after our side of the handshake had finished.
    pub(crate) fn late(error: io::Error) -> Self {
        late_refusal(&error).map_or(Self::Dropped(error), Self::Rejected)
    }

    /// Counts and logs a failed handshake. What happened after one counts as a connection's end.
    pub(crate) fn record(&self, metrics: &Metrics, remote: &str) {
        match self {
            Self::Rejected(error) => {
                metrics.closed(Ending::Rejected).inc();
                warn!(remote, error, "connection rejected");
            }
            Self::Dropped(_) | Self::HungUp => {
                metrics.closed(Ending::Cut).inc();
                warn!(remote, error = self.to_string(), "connection cut");
            }
            _ => self.record_for(metrics, remote, None),
        }
    }

    /// The same where the name that the client asked for is known.
    pub(crate) fn record_for(&self, metrics: &Metrics, remote: &str, server_name: Option<&str>) {
        let result = match self {
            Self::Dial(_) | Self::Unreachable(_) => "unreachable",
            Self::Timeout(_) => "timeout",
            Self::Evicted => "evicted",
            Self::Handshake(error) if error.is_denied() => "denied",
            Self::Handshake(error) if error.unmet_requirement().is_some() => "policy",
            Self::Clock(_)
            | Self::Handshake(_)
            | Self::Rejected(_)
            | Self::Dropped(_)
            | Self::HungUp => "failed",
        };
        metrics.handshake_failed(result);
        let error = self.to_string();
        // Each call site has its own log budget, so a flood of idlers cannot hide a refusal.
        match self {
            Self::Timeout(_) | Self::Evicted => warn!(remote, error, "handshake abandoned"),
            _ => warn!(remote, server_name, error, "handshake failed"),
        }
    }
}

impl From<HandshakeError> for ConnectError {
    fn from(error: HandshakeError) -> Self {
        Self::Handshake(error)
    }
}

/// Words the alert with which a server turns down a client that thinks it is connected.
pub(crate) fn late_refusal(error: &io::Error) -> Option<String> {
    use AlertDescription as Alert;

    let rustls::Error::AlertReceived(alert) = error.get_ref()?.downcast_ref()? else {
        return None;
    };
    let reason = match alert {
        Alert::AccessDenied => "its access rules do not admit our certificate",
        Alert::CertificateRequired => "it wants a certificate, and we have none that it accepts",
        Alert::UnknownCA => "it does not trust our certificate's issuer",
        Alert::CertificateExpired => "our certificate is not valid by its clock",
        Alert::CertificateRevoked => "our certificate is revoked",
        Alert::BadCertificate
        | Alert::CertificateUnknown
        | Alert::UnsupportedCertificate
        | Alert::DecryptError
        | Alert::HandshakeFailure => "it does not accept our certificate",
        _ => return None,
    };
    Some(format!(
        "the server refused us with alert {alert:?}: {reason}"
    ))
}

fn remedy(error: &HandshakeError) -> &'static str {
    // After an alert we can only guess what the peer lacks.
    let guessed = matches!(error.tls_error(), Some(rustls::Error::AlertReceived(_)));
    match error.unmet_requirement() {
        Some(Require::Pq) if guessed => {
            "; if the peer is classical, --require pq-kex admits its certificate, \
             and --require any its key exchange too"
        }
        Some(_) if guessed => "; if the peer is classical, --require any admits its key exchange",
        Some(Require::Pq) => "; --require pq-kex or any admits classical certificates",
        Some(_) => "; --require any admits classical key exchange",
        None => "",
    }
}

/// The name that people know a peer by. A SPIFFE certificate may have only a URI.
fn best_name(peer: &Certificate) -> Option<&str> {
    let alternative = peer.uris().iter().chain(peer.dns_names()).next();
    peer.common_name().or(alternative.map(String::as_str))
}

const MAX_LOGGED_NAME: usize = 256;

//! What can go wrong in setting up an endpoint, and in a handshake.

use std::{fmt, io};

use rustls::{AlertDescription, CertificateError, PeerIncompatible};
use weftls_pki::Algorithm;

use crate::policy::Require;

/// An endpoint could not be built or reloaded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A key, certificate or bundle could not be read.
    #[error(transparent)]
    Pki(#[from] weftls_pki::Error),
    /// Looma could not start.
    #[error(transparent)]
    Looma(#[from] weftls_looma::Error),
    /// No identity meets [`Require::Pq`]. Lower the requirement, or issue another certificate.
    #[error("the {0} certificate's chain is not post-quantum throughout, as `require pq` demands")]
    ClassicalIdentity(Algorithm),
    /// Two settings contradict each other, or a setting and the credentials do.
    #[error("{0}")]
    Conflict(String),
    /// A name is not one of a setting's values.
    #[error("unknown {setting} {name:?}: expected one of {expected}")]
    #[non_exhaustive]
    UnknownName {
        /// The setting.
        setting: &'static str,
        /// The name that was given.
        name: String,
        /// The names that the setting takes.
        expected: String,
    },
}

/// A handshake failed. The message names the cause, with the peer's text escaped.
#[derive(Debug)]
pub struct HandshakeError {
    source: io::Error,
    reason: Option<String>,
    unmet: Option<Require>,
}

impl HandshakeError {
    /// `refusal` is our own verifier's account, which says more than the alert it became.
    pub(crate) fn new(source: io::Error, refusal: Option<Refusal>, require: Require) -> Self {
        let refusal = refusal.or_else(|| Refusal::explain(tls_error(&source)?, require));
        let (reason, unmet) = refusal.map_or((None, None), |it| (Some(it.reason), it.unmet));
        Self {
            source,
            reason,
            unmet,
        }
    }

    /// The requirement that the peer may have fallen short of, if a lower one could have helped.
    pub fn unmet_requirement(&self) -> Option<Require> {
        self.unmet
    }

    /// The TLS error, unless it was the transport that failed.
    pub fn tls_error(&self) -> Option<&rustls::Error> {
        tls_error(&self.source)
    }
}

impl fmt::Display for HandshakeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.reason {
            Some(reason) => f.write_str(reason),
            None => self.source.fmt(f),
        }
    }
}

impl std::error::Error for HandshakeError {}

impl From<HandshakeError> for io::Error {
    fn from(error: HandshakeError) -> Self {
        Self::new(error.source.kind(), error)
    }
}

/// Why a peer was turned away, in a sentence.
#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub(crate) reason: String,
    pub(crate) unmet: Option<Require>,
}

impl Refusal {
    /// Words the failures that rustls finds before any of our code is asked.
    fn explain(error: &rustls::Error, require: Require) -> Option<Self> {
        use rustls::Error::{AlertReceived, InvalidCertificate, NoCertificatesPresented};
        let (reason, needs) = match error {
            rustls::Error::PeerIncompatible(PeerIncompatible::NoKxGroupsInCommon) => (
                "the peer offers none of our key exchange groups".to_owned(),
                Require::PqKex,
            ),
            rustls::Error::PeerIncompatible(PeerIncompatible::NoSignatureSchemesInCommon) => (
                "the peer cannot verify our certificate's signature algorithm".to_owned(),
                Require::Pq,
            ),
            NoCertificatesPresented => (
                "the peer has no certificate, or none of an algorithm that we accept".to_owned(),
                Require::Pq,
            ),
            AlertReceived(alert @ AlertDescription::HandshakeFailure) => (
                format!("the peer shares no group or algorithm with us (alert {alert:?})"),
                require.max(Require::PqKex),
            ),
            InvalidCertificate(CertificateError::Other(other)) => {
                return Some(Self::because(other));
            }
            _ => return None,
        };
        Some(Self {
            reason,
            unmet: (require >= needs).then_some(needs),
        })
    }

    /// Escapes all but printable ASCII, because rustls quotes a peer's names as they are.
    pub(crate) fn because(reason: impl fmt::Display) -> Self {
        let mut escaped = String::new();
        for character in reason.to_string().chars() {
            match character {
                ' '..='~' => escaped.push(character),
                _ => escaped.extend(character.escape_default()),
            }
        }
        Self {
            reason: escaped,
            unmet: None,
        }
    }
}

fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

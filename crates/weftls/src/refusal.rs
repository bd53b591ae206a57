//! Why a handshake failed, in words.

use std::{fmt, io};

use rustls::{
    AlertDescription, CertificateError, InvalidMessage, PeerIncompatible, PeerMisbehaved,
};

use crate::kx::Group;
use crate::policy::Require;

/// A handshake failed. The message names the cause, with the peer's text escaped.
#[derive(Debug)]
pub struct HandshakeError {
    source: io::Error,
    reason: Option<String>,
    unmet: Option<Require>,
}

impl HandshakeError {
    /// `refusal` is our own verifier's account, which says more than the alert it became.
    pub(crate) fn new(
        source: io::Error,
        refusal: Option<Refusal>,
        known: &Circumstances<'_>,
    ) -> Self {
        let refusal = refusal.or_else(|| Refusal::explain(tls_error(&source)?, known));
        let (reason, unmet) = refusal.map_or((None, None), |refusal| {
            (Some(refusal.reason), refusal.unmet)
        });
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

    /// Whether our own [access rule](crate::Builder::admit) refused the peer.
    pub fn is_denied(&self) -> bool {
        self.tls_error() == Some(&CertificateError::ApplicationVerificationFailure.into())
    }

    /// Whether the peer's Looma signature was sound, but its batch is not valid by our clock.
    ///
    /// This happens with peers that cannot be told our clock, such as the OpenSSL provider. A client
    /// has sent no data yet, and should connect again at once: both sides will then use their
    /// own keys.
    pub fn is_clock_skew(&self) -> bool {
        let Some(rustls::Error::InvalidCertificate(CertificateError::Other(cause))) =
            self.tls_error()
        else {
            return false;
        };
        matches!(
            cause.0.downcast_ref(),
            Some(weftls_looma::Error::OutsideValidity { .. })
        )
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

impl std::error::Error for HandshakeError {
    /// The [`io::Error`] from the transport or from rustls.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.source)
    }
}

impl From<HandshakeError> for io::Error {
    fn from(error: HandshakeError) -> Self {
        Self::new(error.source.kind(), error)
    }
}

/// What is known of a failed handshake besides its error.
pub(crate) struct Circumstances<'a> {
    pub(crate) require: Require,
    pub(crate) groups: &'a [Group],
    pub(crate) no_common_group: Option<&'a Refusal>,
    pub(crate) server_name: Option<&'a str>,
    pub(crate) offered_protocols: Option<&'a str>,
}

/// Why a peer was turned away, in a sentence.
#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub(crate) reason: String,
    pub(crate) unmet: Option<Require>,
}

impl Refusal {
    /// Words the failures that rustls finds before any of our code is asked.
    fn explain(error: &rustls::Error, known: &Circumstances<'_>) -> Option<Self> {
        use AlertDescription as Alert;
        use rustls::Error as Tls;

        let short_of = |needs: Require, reason: &str| Self {
            unmet: (known.require >= needs).then_some(needs),
            ..Self::because(reason)
        };
        Some(match error {
            Tls::PeerIncompatible(PeerIncompatible::NoKxGroupsInCommon) => {
                known.no_common_group?.clone()
            }
            Tls::PeerIncompatible(PeerIncompatible::NoSignatureSchemesInCommon) => short_of(
                Require::Pq,
                "the peer cannot verify our certificate's signature algorithm",
            ),
            Tls::NoCertificatesPresented => short_of(
                Require::Pq,
                "the peer has no certificate, or none of an algorithm that we accept",
            ),
            Tls::AlertReceived(alert @ Alert::HandshakeFailure) => {
                let reason = format!(
                    "the peer shares no group or algorithm with us (alert {alert:?}): \
                     our groups are {}, and an alert does not name the peer's",
                    known
                        .groups
                        .iter()
                        .map(|group| group.name())
                        .collect::<Vec<_>>()
                        .join(", ")
                );
                match lower_requirement_adds_groups(known.groups) {
                    true => short_of(known.require, &reason),
                    false => Self::because(reason),
                }
            }
            Tls::InvalidMessage(
                InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion,
            ) => Self::because("the peer is not speaking TLS"),
            Tls::AlertReceived(Alert::ProtocolVersion)
            | Tls::PeerIncompatible(
                PeerIncompatible::SupportedVersionsExtensionRequired
                | PeerIncompatible::Tls12NotOffered
                | PeerIncompatible::Tls12NotOfferedOrEnabled
                | PeerIncompatible::ServerTlsVersionIsDisabledByOurConfig,
            ) => Self::because("the peer does not speak TLS 1.3, and we speak no older version"),
            Tls::NoApplicationProtocol => Self::because(format_args!(
                "the peer offers none of our application protocols (ALPN): it has {}",
                known.offered_protocols.unwrap_or("none")
            )),
            Tls::AlertReceived(alert @ Alert::NoApplicationProtocol) => {
                Self::because(format_args!(
                    "the peer takes none of our application protocols (ALPN, alert {alert:?})"
                ))
            }
            Tls::PeerMisbehaved(PeerMisbehaved::ServerNameMustContainOneHostName) => {
                Self::because("the server name that the peer asked for is not a valid DNS name")
            }
            Tls::AlertReceived(alert @ Alert::UnrecognisedName) => Self::because(format_args!(
                "the peer refused the server name {:?} (alert {alert:?})",
                known.server_name?
            )),
            Tls::AlertReceived(alert @ Alert::BadCertificate) => Self::because(format_args!(
                "the peer refused our certificate for the server name {:?} (alert {alert:?})",
                known.server_name?
            )),
            Tls::InvalidCertificate(CertificateError::Other(other)) => Self::because(other),
            _ => return None,
        })
    }

    /// Escapes the reason, because rustls quotes a peer's names as they are.
    pub(crate) fn because(reason: impl fmt::Display) -> Self {
        Self {
            reason: weftls_pki::escape(&reason.to_string()),
            unmet: None,
        }
    }
}

/// Only the default groups grow under a lower requirement. Chosen ones stay as they are.
pub(crate) fn lower_requirement_adds_groups(groups: &[Group]) -> bool {
    let defaults = Group::STANDARD
        .iter()
        .filter(|group| group.is_post_quantum());
    defaults.eq(groups)
}

fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

use std::fmt;
use std::sync::Arc;

use rustls::{CertRevocationListError, CertificateError, OtherError};
use rustls_pki_types::{AlgorithmIdentifier, UnixTime};

use super::{MAX_INTERMEDIATES, Usage};
use crate::algorithm::unsupported_signature;
use crate::x509::Cert;
use crate::{Algorithm, Error, text};

/// Why a chain was refused, in a sentence that is safe to log.
///
/// Converting it to a [`rustls::Error`] picks the right alert and may lose the sentence.
#[derive(Clone, Debug)]
pub struct ChainError {
    sentence: String,
    cause: Cause,
}

#[derive(Clone, Debug)]
pub(super) enum Cause {
    Disallowed(Algorithm),
    BadCrl,
    /// Our own roots would accept it, but may not vouch for its trust domain.
    ShutOut,
    Known(CertificateError),
    Other,
}

impl ChainError {
    /// The algorithm that the caller's `allowed` refused, if the chain is otherwise good.
    pub fn disallowed_algorithm(&self) -> Option<Algorithm> {
        match self.cause {
            Cause::Disallowed(algorithm) => Some(algorithm),
            _ => None,
        }
    }

    /// Whether the chain was refused for the [`Usage`] that was asked about.
    pub fn is_wrong_usage(&self) -> bool {
        matches!(self.cause, Cause::Known(CertificateError::InvalidPurpose))
    }

    /// Whether a certificate of the chain has been revoked.
    pub fn is_revoked(&self) -> bool {
        matches!(self.cause, Cause::Known(CertificateError::Revoked))
    }

    pub(super) fn is_unknown_issuer(&self) -> bool {
        matches!(self.cause, Cause::Known(CertificateError::UnknownIssuer))
    }

    pub(super) fn is_shut_out(&self) -> bool {
        matches!(self.cause, Cause::ShutOut)
    }

    /// Says that the roots in question were those of a partner's trust `domain`.
    pub(super) fn in_trust_domain(mut self, domain: &str) -> Self {
        if self.is_unknown_issuer() {
            self.sentence +=
                &format!("; only the bundle of the trust domain {domain} counts for it");
        }
        self
    }

    /// The sentence without the present time.
    pub(super) fn timeless(self) -> String {
        self.sentence
    }

    pub(super) fn disallowed(cert: &Cert<'_>, algorithm: Algorithm) -> Self {
        let sentence = format!(
            "the certificate {} uses {algorithm}, which is not allowed",
            cert.label()
        );
        Self::new(Cause::Disallowed(algorithm), sentence)
    }

    pub(super) fn too_long(count: usize) -> Self {
        let sentence =
            format!("{count} certificates follow the leaf, and the limit is {MAX_INTERMEDIATES}");
        Self::new(Cause::Other, sentence)
    }

    pub(super) fn unreadable(cause: Error) -> Self {
        Self::known(CertificateError::BadEncoding, cause.to_string())
    }

    pub(super) fn not_a_ca(issuer: &Cert<'_>) -> Self {
        let sentence = format!(
            "the issuer {} is not allowed to sign certificates",
            issuer.label()
        );
        Self::new(Cause::Other, sentence)
    }

    pub(super) fn too_deep(issuer: &Cert<'_>, intermediates: &[Cert<'_>]) -> Self {
        let mut sentence = format!(
            "the chain has more intermediates than the CA {} allows",
            issuer.label()
        );
        if let Some(cert) = intermediates
            .iter()
            .find(|cert| cert.subject == cert.issuer)
        {
            let label = cert.label();
            sentence += &format!("; the self-issued {label} counts here, unlike in RFC 5280");
        }
        Self::new(Cause::Other, sentence)
    }

    pub(super) fn unusable_key(cert: &Cert<'_>, cause: Error) -> Self {
        let sentence = format!("the certificate {} cannot be used: {cause}", cert.label());
        Self::new(Cause::Other, sentence)
    }

    pub(super) fn gap(anchor: &Cert<'_>, above: &Cert<'_>) -> Self {
        let (label, issuer, above) = (anchor.label(), anchor.issuer, above.label());
        let sentence = format!(
            "the chain stops at the intermediate {label}, and so may escape the constraints or CRLs \
             of {above}; add its issuer \"{issuer}\" to the bundle, or {MARK_AS_ANCHOR}"
        );
        Self::new(Cause::Other, sentence)
    }

    pub(super) fn expired(cert: &Cert<'_>, time: UnixTime) -> Self {
        let (label, not_after) = (cert.label(), cert.not_after);
        Self::known(
            CertificateError::ExpiredContext { time, not_after },
            format!(
                "the certificate {label} expired at {}",
                text::time(not_after)
            ),
        )
    }

    pub(super) fn not_yet_valid(cert: &Cert<'_>, time: UnixTime) -> Self {
        let (label, not_before) = (cert.label(), cert.not_before);
        let start = text::time(not_before);
        Self::known(
            CertificateError::NotValidYetContext { time, not_before },
            format!("the certificate {label} is not valid until {start}"),
        )
    }

    pub(super) fn wrong_purpose(cert: &Cert<'_>, usage: Usage) -> Self {
        let role = match usage {
            Usage::Server => "server",
            Usage::Client => "client",
        };
        let label = cert.label();
        let sentence = format!("the extended key usage of {label} does not allow a TLS {role}");
        Self::known(CertificateError::InvalidPurpose, sentence)
    }

    pub(super) fn may_not_sign(leaf: &Cert<'_>) -> Self {
        let sentence = format!(
            "the key usage of {} lacks digitalSignature, which a handshake needs",
            leaf.label()
        );
        Self::known(CertificateError::InvalidPurpose, sentence)
    }

    pub(super) fn forbidden_name(cert: &Cert<'_>, issuer: &Cert<'_>, fault: &str) -> Self {
        let (label, issuer) = (cert.label(), issuer.label());
        let sentence = format!(
            "the CA {issuer} may not certify {label} under its name constraints: the certificate has {fault}"
        );
        Self::new(Cause::Other, sentence)
    }

    pub(super) fn bad_constraints(issuer: &Cert<'_>) -> Self {
        let sentence = format!(
            "the name constraints of {} are malformed, or have a minimum or a maximum",
            issuer.label()
        );
        Self::known(CertificateError::BadEncoding, sentence)
    }

    pub(super) fn not_an_svid(leaf: &Cert<'_>, fault: &str) -> Self {
        let label = leaf.label();
        let sentence = format!("the certificate {label} is not a valid X.509-SVID: {fault}");
        Self::new(Cause::Other, sentence)
    }

    pub(super) fn foreign_trust_domain(leaf: &Cert<'_>, domain: &str) -> Self {
        let sentence = format!(
            "the certificate {} has no SPIFFE ID in the trust domain {domain}, and its root vouches for nothing else",
            leaf.label()
        );
        Self::known(CertificateError::UnknownIssuer, sentence)
    }

    pub(super) fn shut_out(leaf: &Cert<'_>, domain: &str) -> Self {
        let sentence = format!(
            "the certificate {} is from our own CA, but the trust domain {domain} has a bundle of \
             its own, which shuts that CA out; put both roots in the main bundle instead",
            leaf.label()
        );
        Self::new(Cause::ShutOut, sentence)
    }

    pub(super) fn untrusted_domain(leaf: &Cert<'_>, domain: &str, own: &str) -> Self {
        let (label, domain) = (leaf.label(), text::escape(domain));
        let sentence = format!(
            "the certificate {label} is for the trust domain \"{domain}\", and our roots vouch only for {own}"
        );
        Self::known(CertificateError::UnknownIssuer, sentence)
    }

    pub(super) fn unsupported_signature(
        cert: &Cert<'_>,
        supported_algorithms: Vec<AlgorithmIdentifier>,
    ) -> Self {
        let (label, id) = (cert.label(), cert.signed.algorithm);
        Self::known(
            CertificateError::UnsupportedSignatureAlgorithmContext {
                signature_algorithm_id: id.to_vec(),
                supported_algorithms,
            },
            format!("the certificate {label} {}", unsupported_signature(id)),
        )
    }

    pub(super) fn revoked(cert: &Cert<'_>, time: UnixTime) -> Self {
        let (label, serial, time) = (cert.label(), text::serial(cert.serial), text::time(time));
        let sentence = format!("the certificate {label} (serial {serial}) was revoked at {time}");
        Self::known(CertificateError::Revoked, sentence)
    }

    pub(super) fn revoked_with(cert: &Cert<'_>, what: &str) -> Self {
        let (label, serial) = (cert.label(), text::serial(cert.serial));
        let sentence =
            format!("the certificate {label} (serial {serial}) was revoked with its {what}");
        Self::known(CertificateError::Revoked, sentence)
    }

    pub(super) fn bad_crl(sentence: String) -> Self {
        Self::new(Cause::BadCrl, sentence)
    }

    pub(super) fn no_crl(cert: &Cert<'_>, issuer: &Cert<'_>) -> Self {
        let (label, issuer) = (cert.label(), issuer.label());
        let sentence = format!(
            "the issuer {issuer} has no revocation list that covers {label}, and one is required"
        );
        Self::known(CertificateError::UnknownRevocationStatus, sentence)
    }

    pub(super) fn known(cause: CertificateError, sentence: String) -> Self {
        Self::new(Cause::Known(cause), sentence)
    }

    pub(super) fn new(cause: Cause, sentence: String) -> Self {
        Self { sentence, cause }
    }
}

impl fmt::Display for ChainError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use CertificateError::{ExpiredContext, NotValidYetContext};

        f.write_str(&self.sentence)?;
        match self.cause {
            Cause::Known(ExpiredContext { time, .. } | NotValidYetContext { time, .. }) => {
                write!(f, ", and this clock says {}", text::time(time))
            }
            _ => Ok(()),
        }
    }
}

impl std::error::Error for ChainError {}

impl From<ChainError> for rustls::Error {
    fn from(error: ChainError) -> Self {
        match error.cause {
            Cause::Known(cause) => cause.into(),
            Cause::ShutOut => CertificateError::UnknownIssuer.into(),
            Cause::BadCrl => CertRevocationListError::BadSignature.into(),
            Cause::Disallowed(_) | Cause::Other => {
                CertificateError::Other(OtherError(Arc::new(error))).into()
            }
        }
    }
}

/// How an operator says that an intermediate is under no other CA of its bundle.
pub(super) const MARK_AS_ANCHOR: &str =
    "if it is of another hierarchy, mark it with `openssl x509 -trustout`";

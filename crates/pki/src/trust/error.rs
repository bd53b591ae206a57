use std::sync::Arc;
use std::{fmt, iter};

use rustls::{CertRevocationListError, CertificateError, OtherError};
use rustls_pki_types::{CertificateDer, UnixTime};

use super::{MAX_INTERMEDIATES, Trust, Usage};
use crate::algorithm::foreign_name;
use crate::x509::{self, Cert};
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
enum Cause {
    Disallowed(Algorithm),
    BadCrl,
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

    pub(super) fn too_deep(root: &Cert<'_>) -> Self {
        let sentence = format!(
            "the chain has more intermediates than its root {} allows",
            root.label()
        );
        Self::new(Cause::Other, sentence)
    }

    pub(super) fn expired(label: &str, time: UnixTime, not_after: UnixTime) -> Self {
        let (end, now) = (text::time(not_after), text::time(time));
        Self::known(
            CertificateError::ExpiredContext { time, not_after },
            format!("the certificate {label} expired at {end}, and this clock says {now}"),
        )
    }

    pub(super) fn not_yet_valid(label: &str, time: UnixTime, not_before: UnixTime) -> Self {
        let (start, now) = (text::time(not_before), text::time(time));
        Self::known(
            CertificateError::NotValidYetContext { time, not_before },
            format!(
                "the certificate {label} is not valid until {start}, and this clock says {now}"
            ),
        )
    }

    pub(super) fn revoked(cert: &Cert<'_>, time: UnixTime) -> Self {
        let (label, serial, time) = (cert.label(), text::serial(cert.serial), text::time(time));
        let sentence = format!("the certificate {label} (serial {serial}) was revoked at {time}");
        Self::known(CertificateError::Revoked, sentence)
    }

    pub(super) fn bad_crl(issuer: &Cert<'_>) -> Self {
        Self::new(Cause::BadCrl, bad_crl(issuer))
    }

    /// webpki says what is wrong and not with which certificate, so this looks again.
    pub(super) fn explain(
        cause: webpki::Error,
        trust: &Trust,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        usage: Usage,
    ) -> Self {
        use webpki::Error::*;

        let presented = iter::once(leaf)
            .chain(intermediates)
            .map(|der| Cert::parse(der));
        let Ok(presented) = presented.collect::<Result<Vec<_>, _>>() else {
            return Self::unreadable(x509::malformed());
        };
        let leaf = presented[0].label();
        let which = |is_it: &dyn Fn(&Cert<'_>) -> bool| {
            presented
                .iter()
                .find(|cert| is_it(cert))
                .unwrap_or(&presented[0])
        };
        let fault = match cause {
            CertExpired { time, not_after } => {
                let cert = which(&|cert| cert.not_after == not_after);
                return Self::expired(&cert.label(), time, not_after);
            }
            CertNotValidYet { time, not_before } => {
                let cert = which(&|cert| cert.not_before == not_before);
                return Self::not_yet_valid(&cert.label(), time, not_before);
            }
            UnknownIssuer => return Self::unknown_issuer(trust, &presented),
            InvalidSignatureForPublicKey | UnsupportedSignatureAlgorithmForPublicKeyContext(_) => {
                return Self::bad_signature(trust, &presented);
            }
            UnsupportedSignatureAlgorithmContext(context) => {
                let id = context.signature_algorithm_id;
                let cert = which(&|cert| cert.signed.algorithm == id).label();
                let algorithm = foreign_name(&id);
                return Self::known(
                    CertificateError::UnsupportedSignatureAlgorithmContext {
                        signature_algorithm_id: id,
                        supported_algorithms: context.supported_algorithms,
                    },
                    format!(
                        "the certificate {cert} is signed with {algorithm}, which is not supported"
                    ),
                );
            }
            RequiredEkuNotFoundContext(_) | EmptyEkuExtension => {
                let role = match usage {
                    Usage::Server => "server",
                    Usage::Client => "client",
                };
                return Self::known(
                    CertificateError::InvalidPurpose,
                    format!(
                        "the extended key usage in the chain of {leaf} does not allow a TLS {role}"
                    ),
                );
            }
            UnsupportedCriticalExtension => {
                return Self::known(
                    CertificateError::UnhandledCriticalExtension,
                    format!("the chain of {leaf} has a critical extension that is not supported"),
                );
            }
            BadDer | BadDerTime | TrailingData(_) => return Self::unreadable(x509::malformed()),
            CaUsedAsEndEntity => {
                "starts with a CA certificate, which cannot identify an endpoint".into()
            }
            EndEntityUsedAsCa => "has an issuer that is not a CA".into(),
            PathLenConstraintViolated => "has more intermediates than one of its CAs allows".into(),
            NameConstraintViolation => "has a name that one of its CAs may not certify".into(),
            InvalidCertValidity => "has a certificate whose validity ends before it begins".into(),
            UnsupportedCertVersion => {
                "has a certificate that is not X.509 version 3; reissue it with extensions".into()
            }
            other => format!("is not acceptable ({other})"),
        };
        Self::new(Cause::Other, format!("the chain of {leaf} {fault}"))
    }

    fn unknown_issuer(trust: &Trust, presented: &[Cert<'_>]) -> Self {
        let top = top(presented);
        let (label, issuer) = (top.label(), top.issuer);
        let mut unusable = trust.roots.unusable.iter();
        let sentence = match unusable.find(|(subject, _)| subject == issuer.0) {
            Some((_, cause)) => {
                format!(
                    "the certificate {label} was issued by \"{issuer}\", a root that cannot be used: {cause}"
                )
            }
            None if top.is_self_signed() => {
                format!("the certificate {label} is self-signed and is not a trusted root")
            }
            None => format!(
                "the certificate {label} has the unknown issuer \"{issuer}\": that is not a trusted root, nor an intermediate in the chain"
            ),
        };
        Self::known(CertificateError::UnknownIssuer, sentence)
    }

    /// The usual cause is not forgery but two CAs that were given the same name.
    fn bad_signature(trust: &Trust, presented: &[Cert<'_>]) -> Self {
        let top = top(presented);
        if trust
            .roots()
            .iter()
            .any(|root| top.looks_issued_by(&root.fields()))
        {
            let sentence = format!(
                "a signature in the chain of {} does not verify",
                presented[0].label()
            );
            return Self::known(CertificateError::BadSignature, sentence);
        }
        let sentence = format!(
            "the certificate {} has the unknown issuer \"{}\": the trusted root of that name has another key",
            top.label(),
            top.issuer
        );
        Self::known(CertificateError::UnknownIssuer, sentence)
    }

    fn known(cause: CertificateError, sentence: String) -> Self {
        Self::new(Cause::Known(cause), sentence)
    }

    fn new(cause: Cause, sentence: String) -> Self {
        Self { sentence, cause }
    }
}

impl fmt::Display for ChainError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.sentence)
    }
}

impl std::error::Error for ChainError {}

impl From<ChainError> for rustls::Error {
    fn from(error: ChainError) -> Self {
        match error.cause {
            Cause::Known(cause) => cause.into(),
            Cause::BadCrl => CertRevocationListError::BadSignature.into(),
            Cause::Disallowed(_) | Cause::Other => {
                CertificateError::Other(OtherError(Arc::new(error))).into()
            }
        }
    }
}

pub(super) fn bad_crl(issuer: &Cert<'_>) -> String {
    let fault = match issuer.permits(x509::CRL_SIGN) {
        true => "has a signature that does not verify",
        false => "is from a CA whose key usage does not allow one",
    };
    format!("the revocation list of {} {fault}", issuer.label())
}

/// Follows issuer names up from the leaf as far as the presented certificates go.
fn top<'a, 'der>(presented: &'a [Cert<'der>]) -> &'a Cert<'der> {
    let issuer_of = |cert: &&Cert<'_>| {
        presented
            .iter()
            .find(|issuer| issuer.subject == cert.issuer)
    };
    let upwards = iter::successors(presented.first(), issuer_of);
    upwards
        .take(presented.len())
        .last()
        .unwrap_or(&presented[0])
}

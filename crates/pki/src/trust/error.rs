use std::sync::Arc;
use std::{fmt, iter};

use rustls::{CertRevocationListError, CertificateError, OtherError};
use rustls_pki_types::{AlgorithmIdentifier, UnixTime};

use super::bundle::{Bundle, Member};
use super::{MAX_INTERMEDIATES, Usage, rules};
use crate::algorithm::unsupported_signature;
use crate::asn1::{OID, Reader};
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

    pub(super) fn is_unknown_issuer(&self) -> bool {
        matches!(self.cause, Cause::Known(CertificateError::UnknownIssuer))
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

    pub(super) fn too_deep(issuer: &Cert<'_>) -> Self {
        let sentence = format!(
            "the chain has more intermediates than the CA {} allows",
            issuer.label()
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

    /// webpki says what is wrong but not with which certificate, so this looks for that among
    /// those that it was given. The leaf comes first.
    pub(super) fn explain(
        cause: webpki::Error,
        bundle: &Bundle,
        presented: &[Cert<'_>],
        usage: Usage,
    ) -> Self {
        use webpki::Error::*;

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
                return Self::expired(cert, time);
            }
            CertNotValidYet { time, not_before } => {
                return Self::not_yet_valid(which(&|cert| cert.not_before == not_before), time);
            }
            UnknownIssuer => return Self::unknown_issuer(bundle, presented),
            InvalidSignatureForPublicKey | UnsupportedSignatureAlgorithmForPublicKeyContext(_) => {
                return Self::bad_signature(bundle, presented);
            }
            UnsupportedSignatureAlgorithmContext(context) => {
                let cert = which(&|cert| cert.signed.algorithm == context.signature_algorithm_id);
                return Self::unsupported_signature(cert, context.supported_algorithms);
            }
            RequiredEkuNotFoundContext(_) | EmptyEkuExtension => {
                let lacks_it = |mut ids: Reader<'_>| {
                    !iter::from_fn(|| ids.contents(OID)).any(|id| id == usage.purpose())
                };
                let cert =
                    which(&|cert| cert.extensions.purposes.map(Reader).is_some_and(lacks_it));
                return Self::wrong_purpose(cert, usage);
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
            NameConstraintViolation => match Self::broken_constraint(bundle, presented) {
                Some(refusal) => return refusal,
                None => "has a name that one of its CAs may not certify".into(),
            },
            InvalidCertValidity => "has a certificate whose validity ends before it begins".into(),
            UnsupportedCertVersion => {
                "has a certificate that is not X.509 version 3; reissue it with extensions".into()
            }
            other => format!("is not acceptable ({other})"),
        };
        Self::new(Cause::Other, format!("the chain of {leaf} {fault}"))
    }

    fn broken_constraint(bundle: &Bundle, presented: &[Cert<'_>]) -> Option<Self> {
        let mut path = Vec::from_iter(upwards(presented).copied());
        let issuer = path.last()?.issuer;
        let anchor = bundle.anchors.iter().find(|it| it.subject == issuer.0);
        path.extend(anchor.map(|it| it.certificate.fields()));
        (1..path.len()).find_map(|index| rules::check_names(&path[index], &path[..index]).err())
    }

    fn unknown_issuer(bundle: &Bundle, presented: &[Cert<'_>]) -> Self {
        let top = top(presented);
        let (label, issuer) = (top.label(), top.issuer);
        let mut unusable = bundle.unusable.iter();
        // A stranger chose this name, and a long one is slow to fold.
        let canonical = (issuer.0.len() <= MAX_FOLDED_NAME).then(|| issuer.canonical());
        let is_respelled = |it: &Member| {
            it.subject != issuer.0 && Some(&it.canonical_subject) == canonical.as_ref()
        };
        let sentence = match unusable.find(|(subject, _)| subject == issuer.0) {
            Some((_, cause)) => {
                format!(
                    "the certificate {label} was issued by \"{issuer}\", a root that cannot be used: {cause}"
                )
            }
            None if top.is_self_signed() => {
                format!("the certificate {label} is self-signed and is not a trusted root")
            }
            None if bundle.members().any(is_respelled) => format!(
                "the certificate {label} encodes the name of its issuer \"{issuer}\" differently from that CA's own certificate, which is not supported"
            ),
            None => format!(
                "the certificate {label} has the unknown issuer \"{issuer}\": that is not a trusted root, nor an intermediate in the chain"
            ),
        };
        Self::known(CertificateError::UnknownIssuer, sentence)
    }

    /// The usual cause is not forgery but two CAs that were given the same name.
    fn bad_signature(bundle: &Bundle, presented: &[Cert<'_>]) -> Self {
        let top = top(presented);
        if bundle
            .certificates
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
            Cause::BadCrl => CertRevocationListError::BadSignature.into(),
            Cause::Disallowed(_) | Cause::Other => {
                CertificateError::Other(OtherError(Arc::new(error))).into()
            }
        }
    }
}

fn top<'a, 'der>(presented: &'a [Cert<'der>]) -> &'a Cert<'der> {
    upwards(presented).last().unwrap_or(&presented[0])
}

/// Follows issuer names up from the leaf as far as the presented certificates go.
fn upwards<'a, 'der>(presented: &'a [Cert<'der>]) -> impl Iterator<Item = &'a Cert<'der>> {
    let issuer_of = |cert: &&Cert<'_>| {
        let mut others = presented.iter().filter(|other| other.der != cert.der);
        others.find(|issuer| issuer.subject == cert.issuer)
    };
    iter::successors(presented.first(), issuer_of).take(presented.len())
}

const MAX_FOLDED_NAME: usize = 1024;

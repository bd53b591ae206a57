//! Finding the true cause of one of webpki's refusals.

use std::iter;

use rustls::CertificateError;

use super::bundle::{Bundle, Member};
use super::error::{Cause, ChainError};
use super::{Usage, rules};
use crate::asn1::{OID, Reader};
use crate::x509::{self, Cert};

impl ChainError {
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
            PathLenConstraintViolated | NameConstraintViolation | MalformedDnsIdentifier => {
                match (check_issuers(&likely_path(bundle, presented)), cause) {
                    (Err(refusal), _) => return refusal,
                    (_, PathLenConstraintViolated) => "has more intermediates than one of its CAs allows".into(),
                    (_, NameConstraintViolation) => "has a name that one of its CAs may not certify".into(),
                    _ => "has a DNS name that is not valid, such as an IP address, under a name constraint".into(),
                }
            }
            InvalidCertValidity => "has a certificate whose validity ends before it begins".into(),
            UnsupportedCertVersion => {
                "has a certificate that is not X.509 version 3; reissue it with extensions".into()
            }
            other => format!("is not acceptable ({other})"),
        };
        Self::new(Cause::Other, format!("the chain of {leaf} {fault}"))
    }

    fn unknown_issuer(bundle: &Bundle, presented: &[Cert<'_>]) -> Self {
        let top = top(presented);
        let (label, issuer) = (top.label(), top.issuer);
        let mut unusable = bundle.unusable.iter();
        // A stranger chose this name, and a long one is slow to fold.
        let canonical = (issuer.0.len() <= MAX_FOLDED_NAME).then(|| issuer.canonical());
        let is_respelled = |member: &Member| {
            member.subject != issuer.0 && Some(&member.canonical_subject) == canonical.as_ref()
        };
        let sentence = match unusable.find(|(subject, _)| subject == issuer.0) {
            Some((_, cause)) => {
                format!(
                    "the certificate {label} was issued by \"{issuer}\", a root that cannot be used: {cause}"
                )
            }
            None if top.subject == issuer && !top.is_self_signed() => format!(
                "the certificate {label} is self-issued: another key of that CA signed it, and no trusted root or intermediate has that key"
            ),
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
        let path = likely_path(bundle, presented);
        if let Some(refusal) = path.iter().find_map(|cert| rules::usable_key(cert).err()) {
            return refusal;
        }
        // webpki also tries to skip a self-issued intermediate, and ranks that failure highest.
        let has_self_issued = (path.iter().rev().skip(1)).any(|cert| cert.subject == cert.issuer);
        if has_self_issued && let Err(refusal) = check_issuers(&path) {
            return refusal;
        }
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
}

/// Checks what each CA on a path may certify.
fn check_issuers(path: &[Cert<'_>]) -> Result<(), ChainError> {
    (1..path.len()).try_for_each(|index| {
        rules::check_issuer(&path[index], &path[1..index])?;
        rules::check_names(&path[index], &path[..index]).map(drop)
    })
}

/// The path that names and key identifiers suggest, with its anchor if the bundle has one.
fn likely_path<'a>(bundle: &'a Bundle, presented: &[Cert<'a>]) -> Vec<Cert<'a>> {
    let mut path = upwards(presented);
    let top = path[path.len() - 1];
    let named = (bundle.anchors.iter()).filter(|anchor| anchor.subject == top.issuer.0);
    let mut anchors = named.map(|anchor| anchor.certificate.fields());
    path.extend(anchors.find(|anchor| top.looks_issued_by(anchor) && anchor.der != top.der));
    path
}

fn top<'a>(presented: &[Cert<'a>]) -> Cert<'a> {
    upwards(presented).pop().unwrap_or(presented[0])
}

/// Follows issuer names up from the leaf as far as the presented certificates go.
fn upwards<'a>(presented: &[Cert<'a>]) -> Vec<Cert<'a>> {
    let (mut path, mut rest) = (vec![presented[0]], presented[1..].to_vec());
    loop {
        let cert = path[path.len() - 1];
        let by_key = rest.iter().position(|issuer| cert.looks_issued_by(issuer));
        match by_key.or_else(|| rest.iter().position(|issuer| issuer.subject == cert.issuer)) {
            Some(index) => path.push(rest.remove(index)),
            None => return path,
        }
    }
}

const MAX_FOLDED_NAME: usize = 1024;

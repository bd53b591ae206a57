//! What webpki leaves to its caller, applied to a path whose signatures it has verified.

use rustls_pki_types::{CertificateDer, UnixTime};

use super::{ChainError, Usage};
use crate::asn1::{OID, Reader};
use crate::certificate::Vouched;
use crate::constraints::Constraints;
use crate::name::COMMON_NAME;
use crate::x509::{self, Cert};
use crate::{Algorithm, Certificate, Error, PublicKey};

/// What is known of a path that verified, root included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VerifiedChain {
    post_quantum: bool,
    not_after: UnixTime,
    pub(super) revocation_checked: bool,
    pub(super) vouched: Vouched,
}

impl VerifiedChain {
    /// Whether every key and signature on the path is post-quantum.
    pub fn is_post_quantum(&self) -> bool {
        self.post_quantum
    }

    /// The earliest expiry on the path.
    pub fn not_after(&self) -> UnixTime {
        self.not_after
    }

    /// Whether every certificate below the anchor was looked up in a list of its issuer.
    pub fn is_revocation_checked(&self) -> bool {
        self.revocation_checked
    }

    /// Whether every name in the leaf counts. If not, see [`peer`](Self::peer).
    pub fn vouches_for_every_name(&self) -> bool {
        self.vouched == Vouched::All
    }

    /// Whether the leaf's DNS names and IP addresses count, which a partner's do not.
    pub fn vouches_for_hosts(&self) -> bool {
        self.vouched != Vouched::SpiffeIdOnly
    }

    /// The path's `leaf` as access rules must see it: with only the names that its CAs may give.
    ///
    /// It has no common name if that lies outside a name constraint. From a
    /// [federated](super::Trust::federate) trust domain, it has only its SPIFFE ID.
    pub fn peer(&self, leaf: &CertificateDer<'_>) -> Result<Certificate, Error> {
        Certificate::with_names(leaf, self.vouched)
    }
}

/// What a path is wanted for.
pub(super) struct Rules<'a> {
    /// Whether the first certificate is a CA's, so that a leaf is still to come below it.
    pub(super) is_ca: bool,
    pub(super) usage: Usage,
    pub(super) now: UnixTime,
    pub(super) allowed: &'a dyn Fn(Algorithm) -> bool,
}

impl Rules<'_> {
    /// `path` ends with its anchor, which webpki knows only as a name and a key.
    pub(super) fn apply(&self, path: &[Cert<'_>]) -> Result<VerifiedChain, ChainError> {
        let (first, anchor) = (&path[0], &path[path.len() - 1]);
        self.check_alone(anchor)?;
        let mut chain = VerifiedChain {
            post_quantum: true,
            not_after: anchor.not_after,
            revocation_checked: false,
            vouched: Vouched::All,
        };

        match self.is_ca {
            true if !first.may_issue() => return Err(ChainError::not_a_ca(first)),
            true => drop(check_names(first, &[])?),
            false => check_may_sign(first)?,
        }
        for (index, issuer) in path.iter().enumerate().skip(1) {
            let below = &path[..index];
            // A self-signed certificate among the roots stands for itself, whatever else it may do.
            if index == 1 && issuer.der == first.der {
                continue;
            }
            check_issuer(issuer, &below[usize::from(!self.is_ca)..])?;
            if let Some(constraints) = check_names(issuer, below)? {
                let common_name = first.subject.values(COMMON_NAME).last();
                if common_name.is_some_and(|name| !constraints.allow_common_name(&name)) {
                    chain.vouched = Vouched::AllButCommonName;
                }
            }
        }

        // Each signature was made by the next key on the path, so checking the keys covers both.
        for cert in path {
            let key = usable_key(cert)?;
            if !(self.allowed)(key.algorithm()) {
                return Err(ChainError::disallowed(cert, key.algorithm()));
            }
            chain.post_quantum &= key.algorithm().is_post_quantum();
            chain.not_after = chain.not_after.min(cert.not_after);
        }
        Ok(chain)
    }

    /// Checks the validity and the extended key usage, as webpki does below the anchor.
    pub(super) fn check_alone(&self, cert: &Cert<'_>) -> Result<(), ChainError> {
        if self.now < cert.not_before {
            return Err(ChainError::not_yet_valid(cert, self.now));
        }
        if self.now > cert.not_after {
            return Err(ChainError::expired(cert, self.now));
        }
        let Some(mut purposes) = cert.extensions.purposes.map(Reader) else {
            return Ok(());
        };
        let is_fit =
            |id| id == self.usage.purpose() || id == x509::ANY_PURPOSE && cert.extensions.is_ca;
        match std::iter::from_fn(|| purposes.contents(OID)).any(is_fit) {
            true => Ok(()),
            false => Err(ChainError::wrong_purpose(cert, self.usage)),
        }
    }
}

/// `intermediates` are the CAs below `issuer`.
pub(super) fn check_issuer(
    issuer: &Cert<'_>,
    intermediates: &[Cert<'_>],
) -> Result<(), ChainError> {
    if !issuer.may_issue() {
        return Err(ChainError::not_a_ca(issuer));
    }
    match issuer.extensions.path_len {
        Some(limit) if intermediates.len() > limit.into() => {
            Err(ChainError::too_deep(issuer, intermediates))
        }
        _ => Ok(()),
    }
}

pub(super) fn usable_key<'a>(cert: &Cert<'a>) -> Result<PublicKey<'a>, ChainError> {
    let key = PublicKey::from_spki(cert.spki).and_then(|key| key.check_size().map(|()| key));
    key.map_err(|cause| ChainError::unusable_key(cert, cause))
}

/// Every TLS 1.3 handshake is authenticated by a signature.
pub(super) fn check_may_sign(leaf: &Cert<'_>) -> Result<(), ChainError> {
    match leaf.permits(x509::DIGITAL_SIGNATURE) {
        true => Ok(()),
        false => Err(ChainError::may_not_sign(leaf)),
    }
}

/// Applies the name constraints of `issuer`, if it has any, and returns them.
pub(super) fn check_names(
    issuer: &Cert<'_>,
    below: &[Cert<'_>],
) -> Result<Option<Constraints>, ChainError> {
    let Some(value) = issuer.extensions.name_constraints else {
        return Ok(None);
    };
    let constraints =
        Constraints::parse(value).ok_or_else(|| ChainError::bad_constraints(issuer))?;
    for (index, cert) in below.iter().enumerate() {
        // A CA that certifies its own new key is exempt (RFC 5280, section 6.1.3).
        if index == 0 || cert.subject != cert.issuer {
            let checked = constraints.check_certificate(cert);
            checked.map_err(|fault| ChainError::forbidden_name(cert, issuer, &fault))?;
        }
    }
    Ok(Some(constraints))
}

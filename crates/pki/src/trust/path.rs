//! Chain verification: webpki builds the path, and this adds what it leaves to its caller.

use std::cell::Cell;
use std::iter;

use rustls_pki_types::{CertificateDer, UnixTime};
use webpki::{EndEntityCert, KeyUsage, VerifiedPath};

use super::{ChainError, Trust};
use crate::crl::Crl;
use crate::x509::Cert;
use crate::{Algorithm, Certificate, PublicKey};

/// The role in which a peer presents its certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    /// The peer is a TLS server.
    Server,
    /// The peer is a TLS client.
    Client,
}

/// What is known of a path that verified, root included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VerifiedChain {
    post_quantum: bool,
    not_after: UnixTime,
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
}

impl Trust {
    /// Looks for a path from `leaf` to a root on which every certificate is valid at `now`, fit for
    /// `usage` and not revoked, and every key and signature is `allowed`. Names are not checked.
    pub fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        usage: Usage,
        now: UnixTime,
        allowed: impl Fn(Algorithm) -> bool,
    ) -> Result<VerifiedChain, ChainError> {
        // Path building takes time factorial in this number.
        if intermediates.len() > MAX_INTERMEDIATES {
            return Err(ChainError::too_long(intermediates.len()));
        }
        let explain = |cause| ChainError::explain(cause, self, leaf, intermediates, usage);
        let end_entity = EndEntityCert::try_from(leaf).map_err(explain)?;

        // webpki goes on to other paths after a refusal, and has no room for its reason.
        let verdict = Cell::new(None);
        let judge = |path: &VerifiedPath<'_>| {
            let result = self.judge(path, now, &allowed);
            let accepted = result.is_ok();
            verdict.set(Some(result));
            accepted.then_some(()).ok_or(webpki::Error::UnknownIssuer)
        };
        let built = end_entity.verify_for_usage(
            &self.verifiers.list(),
            &self.roots.anchors,
            intermediates,
            now,
            match usage {
                Usage::Server => KeyUsage::server_auth(),
                Usage::Client => KeyUsage::client_auth(),
            },
            None,
            Some(&judge),
        );
        match (built, verdict.take()) {
            (Ok(_), Some(Ok(chain))) => Ok(chain),
            (_, Some(Err(refusal))) => Err(refusal),
            (built, _) => Err(explain(built.err().unwrap_or(webpki::Error::UnknownIssuer))),
        }
    }

    /// Judges a path whose signatures and constraints webpki has accepted.
    fn judge(
        &self,
        path: &VerifiedPath<'_>,
        now: UnixTime,
        allowed: &impl Fn(Algorithm) -> bool,
    ) -> Result<VerifiedChain, ChainError> {
        // By address, since a renewed root makes an anchor equal to the old one's.
        let mut roots = self.roots.anchors.iter().zip(self.roots());
        let (_, root) = roots
            .find(|(anchor, _)| std::ptr::eq(*anchor, path.anchor()))
            .expect("webpki returns one of the anchors that it was given");
        let below: Vec<_> = iter::once(path.end_entity().der())
            .chain(path.intermediate_certificates().map(webpki::Cert::der))
            .collect();
        let mut certs = Vec::with_capacity(below.len() + 1);
        for der in below.iter().chain([root.der()]) {
            certs.push(Cert::parse(der).map_err(ChainError::unreadable)?);
        }

        let root_fields = certs[below.len()];
        self.check_root(&root_fields, now)?;
        if let Some(limit) = root_fields.extensions.path_len
            && below.len() - 1 > usize::from(limit)
        {
            return Err(ChainError::too_deep(&root_fields));
        }
        for (cert, issuer) in certs.iter().zip(&certs[1..]) {
            // A self-signed leaf among the roots stands for itself and vouches for nothing else.
            if !issuer.may_issue() && cert.der != issuer.der {
                return Err(ChainError::not_a_ca(issuer));
            }
            self.check_revocation(cert, issuer)?;
        }

        // Each signature on the path was made by the next key, so the keys tell all.
        let mut chain = VerifiedChain {
            post_quantum: true,
            not_after: root.not_after(),
        };
        for cert in &certs {
            let key = PublicKey::from_spki(cert.spki).map_err(ChainError::unreadable)?;
            if !allowed(key.algorithm()) {
                return Err(ChainError::disallowed(cert, key.algorithm()));
            }
            chain.post_quantum &= key.algorithm().is_post_quantum();
            chain.not_after = chain.not_after.min(cert.not_after);
        }
        Ok(chain)
    }

    /// webpki takes a root as a bare name and key, which neither expire nor can be revoked.
    fn check_root(&self, root: &Cert<'_>, now: UnixTime) -> Result<(), ChainError> {
        if now < root.not_before {
            return Err(ChainError::not_yet_valid(
                &root.label(),
                now,
                root.not_before,
            ));
        }
        if now > root.not_after {
            return Err(ChainError::expired(&root.label(), now, root.not_after));
        }
        self.check_above(root, MAX_INTERMEDIATES)
    }

    /// Bundles often hold intermediates beside their root. That must not undo a revocation higher up.
    fn check_above(&self, anchor: &Cert<'_>, steps_left: usize) -> Result<(), ChainError> {
        if self.crls.is_empty() || anchor.is_self_signed() || steps_left == 0 {
            return Ok(());
        }
        let is_listed = self
            .crls
            .iter()
            .any(|crl| crl.revoked.contains_key(anchor.serial));
        let roots = self.roots().iter().map(Certificate::fields);
        for issuer in roots.filter(|issuer| anchor.looks_issued_by(issuer)) {
            if is_listed {
                self.check_revocation(anchor, &issuer)?;
            }
            self.check_above(&issuer, steps_left - 1)?;
        }
        Ok(())
    }

    /// Two roots may share a name, and then a list with no key identifier claims to be from both.
    fn is_from_another_root(&self, crl: &Crl, issuer: &Cert<'_>) -> bool {
        let other_signer = crl.signer().filter(|signer| *signer != issuer.spki);
        other_signer.is_some_and(|signer| self.roots().iter().any(|root| root.spki() == signer))
    }

    fn check_revocation(&self, cert: &Cert<'_>, issuer: &Cert<'_>) -> Result<(), ChainError> {
        for crl in self
            .crls
            .iter()
            .filter(|crl| crl.issuer() == issuer.subject)
        {
            // The signature decides whose list it is. Key identifiers only excuse a failure.
            if let Some(revocation) = crl.revoked.get(cert.serial)
                && crl.is_signed_by(issuer)
            {
                return Err(ChainError::revoked(cert, revocation.time));
            }
            if crl.claims_to_be_from(issuer)
                && !self.is_from_another_root(crl, issuer)
                && !crl.is_signed_by(issuer)
            {
                return Err(ChainError::bad_crl(issuer));
            }
        }
        Ok(())
    }
}

/// The most certificates that may follow a leaf, which is also webpki's limit on a path.
pub(crate) const MAX_INTERMEDIATES: usize = 6;

//! Foreseeing what peers will make of our own chain.

use std::sync::Arc;
use std::time::Duration;

use rustls_pki_types::UnixTime;
use webpki::EndEntityCert;

use super::bundle::Bundle;
use super::rules::{self, Rules};
use super::{ChainError, Trust, Usage, VerifiedChain};
use crate::{Algorithm, Certificate, Error, Identity};

/// The outcome of [`Trust::check_own`] for a chain that peers can accept.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OwnChain {
    /// The last second in which they can. A certificate that no path needs does not count.
    pub not_after: UnixTime,
    /// What might still make some of them refuse it, a line each.
    pub warnings: Vec<String>,
}

impl Trust {
    /// Fails if peers would refuse `identity` at `now` in the role `usage`, or with none, in both.
    ///
    /// If its chain leads to these roots, peers are taken to have the same roots and lists.
    /// Otherwise they are taken to trust the root that came with it, or failing that its issuer.
    pub fn check_own(
        &self,
        identity: &Identity,
        usage: Option<Usage>,
        now: UnixTime,
    ) -> Result<OwnChain, Error> {
        let check = |usage| self.check_own_as(identity, usage, now);
        let checked = match usage {
            Some(usage) => check(usage),
            None => check(Usage::Server).or_else(|refusal| match refusal.is_wrong_usage() {
                true => check(Usage::Client),
                false => Err(refusal),
            }),
        };
        // Without the time of day, so that a caller who retries gets the same message.
        let mut own = checked.map_err(|refusal| Error::invalid(refusal.timeless()))?;

        let leaf = identity.leaf();
        let names = leaf.dns_names().len() + leaf.ip_addresses().len() + leaf.uris().len();
        if usage == Some(Usage::Server) && names == 0 {
            own.warnings.push(format!(
                "the certificate {} has no alternative name, so clients that check the server's \
                 name will refuse it; a common name does not count",
                leaf.fields().label()
            ));
        }
        own.warnings.extend(leaf.misplaced_address());
        own.warnings
            .extend(identity.left_out().iter().filter_map(|it| {
                let (cert, is_root) = (it.fields(), it.fields().is_self_signed());
                (!is_root)
                    .then(|| format!("{} is not part of the chain, and is not sent", cert.label()))
            }));
        Ok(own)
    }

    /// Returns `identity`, counted as post-quantum if its path to these roots is.
    ///
    /// A chain can hold a classical signature that no path needs: on a cross-certificate, or on an
    /// intermediate that is trusted by itself.
    pub fn classify(&self, identity: Identity) -> Identity {
        let has_path = |usage| {
            let (trust, allowed) = (self.as_peer(), Algorithm::is_post_quantum);
            verify(&trust, &identity, usage, UnixTime::now(), allowed).is_ok()
        };
        let is_in_doubt = !identity.is_post_quantum() && identity.algorithm().is_post_quantum();
        match is_in_doubt && (has_path(Usage::Server) || has_path(Usage::Client)) {
            true => identity.into_post_quantum(),
            false => identity,
        }
    }

    fn check_own_as(
        &self,
        identity: &Identity,
        usage: Usage,
        now: UnixTime,
    ) -> Result<OwnChain, ChainError> {
        let (leaf, intermediates) = (identity.leaf().fields(), &identity.certificates()[1..]);
        check_leaf(identity, usage, now)?;
        for issuer in intermediates {
            self.lists.introduce(&issuer.fields());
        }

        let mut warnings = Vec::new();
        if !self.partners.is_empty() {
            let federated = Self {
                partners: self.partners.clone(),
                ..self.as_peer()
            };
            match verify(&federated, identity, usage, now, |_| true) {
                Err(refusal) if refusal.is_shut_out() => return Err(refusal),
                _ => {}
            }
        }
        let mut peer = self.as_peer();
        if let Err(refusal) = verify(&peer, identity, usage, now, |_| true) {
            if self.is_above(identity) && !refusal.is_unknown_issuer() {
                return Err(refusal);
            }
            warnings.push(format!(
                "peers need other roots than ours to accept this chain: {refusal}"
            ));
            let roots = identity.left_out().iter().filter(|root| {
                let mut sent = identity.certificates().iter();
                sent.any(|cert| cert.fields().looks_issued_by(&root.fields()))
            });
            let mut anchors = Vec::from_iter(roots.cloned());
            if anchors.is_empty() {
                let is_issuer = |it: &&Certificate| leaf.looks_issued_by(&it.fields());
                anchors.extend(intermediates.iter().filter(is_issuer).cloned());
            }
            if anchors.is_empty() {
                let not_after = leaf.not_after;
                return Ok(OwnChain {
                    not_after,
                    warnings,
                });
            }
            peer.own = Arc::new(Bundle::of_anchors(&anchors).map_err(ChainError::unreadable)?);
        }

        // When the first path expires, another may take over.
        let mut not_after = verify(&peer, identity, usage, now, |_| true)?.not_after();
        while let Ok(later) = verify(&peer, identity, usage, next_second(not_after), |_| true) {
            not_after = later.not_after();
        }
        if identity.is_post_quantum()
            && let Err(refusal) = verify(&peer, identity, usage, now, Algorithm::is_post_quantum)
        {
            warnings.push(format!(
                "peers that require post-quantum certificates will refuse us: {refusal}"
            ));
        }
        let expired = intermediates.iter().filter(|it| it.not_after() < now);
        warnings.extend(expired.map(|it| {
            let label = it.fields().label();
            format!("the chain holds an expired certificate for {label}; peers that need it will refuse us")
        }));
        Ok(OwnChain {
            not_after,
            warnings,
        })
    }

    /// Whether one of our own roots has signed a certificate in the chain.
    fn is_above(&self, identity: &Identity) -> bool {
        identity.certificates().iter().any(|cert| {
            let cert = cert.fields();
            let mut named = self.own.members().filter(|it| it.subject == cert.issuer.0);
            named.any(|it| cert.looks_issued_by(&it.certificate.fields()))
        })
    }

    /// Our roots and lists, without the demands that only we make of peers.
    fn as_peer(&self) -> Self {
        Self {
            trust_domain: None,
            partners: Vec::new(),
            lists: self.lists.lenient(),
            ..self.clone()
        }
    }
}

/// Finds the faults for which a leaf is refused under any root.
fn check_leaf(identity: &Identity, usage: Usage, now: UnixTime) -> Result<(), ChainError> {
    let leaf = identity.leaf().fields();
    let explain = |cause| ChainError::explain(cause, &Bundle::default(), &[leaf], usage);
    EndEntityCert::try_from(identity.leaf().der()).map_err(explain)?;
    if leaf.extensions.is_ca {
        return Err(explain(webpki::Error::CaUsedAsEndEntity));
    }
    if identity.leaf().signature_algorithm().is_none() {
        return Err(ChainError::unsupported_signature(&leaf, Vec::new()));
    }
    let rules = Rules {
        is_ca: false,
        usage,
        now,
        allowed: &|_| true,
    };
    rules.check_alone(&leaf)?;
    rules::check_may_sign(&leaf)
}

fn verify(
    trust: &Trust,
    identity: &Identity,
    usage: Usage,
    now: UnixTime,
    allowed: fn(Algorithm) -> bool,
) -> Result<VerifiedChain, ChainError> {
    let chain = identity.chain();
    trust.verify(&chain[0], &chain[1..], usage, now, allowed)
}

fn next_second(time: UnixTime) -> UnixTime {
    UnixTime::since_unix_epoch(Duration::from_secs(time.as_secs() + 1))
}

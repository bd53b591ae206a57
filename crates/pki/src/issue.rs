//! What a CA that keeps records needs from this crate. It is for `weftls-ca`, and may change.
//!
//! Everything that knows X.509 is on this side, so the CA's rules never meet DER.

mod names;
mod outside;

use std::time::Duration;

use rustls_pki_types::UnixTime;
use zeroize::Zeroizing;

pub use self::names::Names;
pub use self::outside::request_for_authority;
pub use crate::crl::{Barred, Crl, Ledger, Mark, Origin, REASONS, Revocation};
pub use crate::csr::Csr;
use crate::identity::presentable;
use crate::name::Name;
use crate::online::{has_purpose, link};
pub use crate::template::{BACKDATING, DAY, Template};
use crate::x509::SERVICE_PURPOSE;
use crate::{
    Algorithm, Authority, Certificate, Error, ErrorKind, Identity, Passphrase, PrivateKey,
    PublicKey, Request, Usage, pem,
};

/// Values as they appear in messages and records.
pub mod text {
    pub use crate::file::to_text as decode;
    pub use crate::text::{escape, serial, time};
}

#[doc(hidden)]
impl Authority {
    /// Its own certificate, and those above it.
    pub fn chain(&self) -> &[Certificate] {
        &self.chain
    }

    /// Its key as it is stored.
    pub fn key_pem(&self, passphrase: Option<&Passphrase>) -> Result<Zeroizing<String>, Error> {
        self.key.to_pem_under(passphrase)
    }

    /// Signs a root's own certificate anew.
    pub fn certify_itself(&self, template: &Template) -> Result<Certificate, Error> {
        template.sign(self.key.public_key(), &self.key, &[])
    }

    /// Signs a leaf, and returns it with its intermediates.
    pub fn certify_leaf(
        &self,
        mut template: Template,
        key: PublicKey<'_>,
        now: UnixTime,
    ) -> Result<Vec<Certificate>, Error> {
        template.now = Some(now);
        self.check_leaf(self.certify(&template, key)?, now)
    }

    /// Verifies a new leaf as a peer would, which catches a constraint on a CA above it.
    pub fn check_leaf(
        &self,
        chain: Vec<Certificate>,
        now: UnixTime,
    ) -> Result<Vec<Certificate>, Error> {
        let chain = presentable(chain)?;
        let intermediates: Vec<_> = chain[1..].iter().map(|above| above.der().clone()).collect();
        let (trust, now) = (self.trust(), now.min(chain[0].not_after()));
        let verify = |usage| trust.verify(chain[0].der(), &intermediates, usage, now, |_| true);
        match verify(Usage::Server).or_else(|why| verify(Usage::Client).map_err(|_| why)) {
            Ok(_) => Ok(chain),
            Err(why) => Err(Error::invalid(format!(
                "peers would refuse the new certificate: {why}"
            ))),
        }
    }

    /// Makes a key and a certificate for an online CA's service, with the purpose that marks it.
    pub fn service_identity(
        &self,
        names: &Request,
        lifetime: Duration,
        now: UnixTime,
    ) -> Result<Identity, Error> {
        let issuer = self.certificate().algorithm();
        // As strong as the CA's, but one that every client knows and that signs at once.
        let key = PrivateKey::generate(match issuer.security_bits() {
            _ if !issuer.is_post_quantum() => issuer,
            ..=128 => Algorithm::MlDsa44,
            129..=192 => Algorithm::MlDsa65,
            _ => Algorithm::MlDsa87,
        })?;
        let template = Names::of_request(names)?.for_service().template(lifetime);
        let chain = self.certify_leaf(template, key.public_key(), now)?;
        Identity::assemble(chain, key.signing_key(), Some(key))
    }
}

impl Template {
    /// Gives a leaf `mark`, which then postdates every revocation of its names in `ledger`.
    pub fn add_mark(&mut self, mut mark: Mark, ledger: &Ledger) {
        let uris = Names::of_template(self).uris();
        let revocations = ledger.revocations_of(Name(&self.subject), &uris, &mark);
        mark.postdates.extend(revocations);
        self.extensions = mark.added_to(&self.extensions);
    }
}

#[doc(hidden)]
impl Request {
    /// The algorithm of the key that is to be made.
    pub fn key_algorithm(&self) -> Algorithm {
        self.algorithm
    }
}

#[doc(hidden)]
impl Certificate {
    /// The contents of its serial number's INTEGER.
    pub fn serial_bytes(&self) -> &[u8] {
        self.fields().serial
    }

    /// How messages refer to it.
    pub fn label(&self) -> String {
        self.fields().label()
    }

    /// Judged by names and key identifiers; no signature is checked.
    pub fn looks_issued_by(&self, issuer: &Self) -> bool {
        self.fields().looks_issued_by(&issuer.fields())
    }

    /// Whether it may sign certificates.
    pub fn may_issue(&self) -> bool {
        self.fields().may_issue()
    }

    /// Whether `other` has the same key and subject.
    pub fn has_holder_of(&self, other: &Self) -> bool {
        self.spki() == other.spki() && self.fields().subject == other.fields().subject
    }

    /// Whether it has name constraints, and `successor` does not have the same.
    pub fn loses_constraints_to(&self, successor: &Self) -> bool {
        let own = self.fields().extensions.name_constraints;
        own.is_some() && own != successor.fields().extensions.name_constraints
    }

    /// Whether it is that of an online CA's service.
    pub fn is_service(&self) -> bool {
        has_purpose(self, SERVICE_PURPOSE)
    }

    /// Whether one root vouches in it for the next.
    pub fn is_root_link(&self) -> bool {
        link::is_root_link(self)
    }
}

/// What replaces the `old` contents of a certificate's file, which may be its key's only copy.
pub fn keeping_key(
    name: &str,
    old: &[u8],
    chain: &[Certificate],
) -> Result<Zeroizing<String>, Error> {
    let chain_pem: String = chain.iter().map(Certificate::to_pem).collect();
    if !pem::may_hold_key(old) {
        return Ok(Zeroizing::new(chain_pem));
    }
    let key = PrivateKey::from_bytes(name, old)?;
    if key.public_key() != chain[0].public_key() {
        let cause = "it holds the private key of another certificate; move that away first";
        return Err(Error::new(ErrorKind::KeyMismatch, cause).at(name));
    }
    Ok(Zeroizing::new([key.to_pem().as_str(), &chain_pem].concat()))
}

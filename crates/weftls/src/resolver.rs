//! Chooses the certificate to present.

use std::sync::Arc;

use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::endpoint::Shared;
use crate::handshake::note;
use crate::hints::claimed_instance;
use crate::policy::Looma;
use crate::verifier::Role;

#[derive(Debug)]
pub(crate) struct Resolver(pub(crate) Arc<Shared>);

impl Resolver {
    fn choose<'a>(
        &self,
        schemes: &[SignatureScheme],
        names: impl Iterator<Item = &'a [u8]>,
    ) -> Option<Arc<CertifiedKey>> {
        let loaded = self.0.loaded.load();
        let policy = &self.0.policy;
        let mut usable = (loaded.presenters.iter())
            .filter(|it| !policy.anonymous && policy.may_present(&it.identity));
        let verifiable = usable.clone().find(|it| it.is_verifiable_with(schemes));
        // With no match, rustls names the mismatch better than it names a missing certificate.
        let presenter = verifiable.or_else(|| usable.next())?;
        let peer = match policy.looma {
            Looma::Hybrid => claimed_instance(names),
            Looma::Dual | Looma::Off => None,
        };
        Some(presenter.certified_key(peer))
    }
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        note(|facts| facts.peer_role = Role::Client);
        crate::hello::review(&hello, &self.0.groups);
        let names = hello.certificate_authorities().unwrap_or_default();
        self.choose(hello.signature_schemes(), names.iter().map(AsRef::as_ref))
    }
}

impl ResolvesClientCert for Resolver {
    fn resolve(&self, names: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.choose(schemes, names.iter().copied())
    }

    fn has_certs(&self) -> bool {
        !self.0.policy.anonymous && !self.0.loaded.load().presenters.is_empty()
    }
}

//! Chooses the certificate to present.

use std::sync::{Arc, OnceLock};

use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::addressee::Claim;
use crate::facts::{Role, note};
use crate::hints::claimed_instance;
use crate::offer::{CLOSE_TIMEOUT, CLOSE_TIMEOUT_STAPLE, Offer};
use crate::omission::Lease;
use crate::shared::Shared;
use crate::signing::Presenter;
use crate::token::Token;

#[derive(Debug)]
pub(crate) struct Resolver {
    shared: Arc<Shared>,
    mode: Mode,
}

#[derive(Debug)]
enum Mode {
    NoLooma,
    /// As the policy has it, but sending everything.
    Whole,
    Hybrid(Arc<Lease>),
}

impl Resolver {
    /// A configuration has a lease in hybrid mode.
    pub(crate) fn new(shared: Arc<Shared>, lease: Option<Arc<Lease>>) -> Self {
        let mode = lease.map_or(Mode::Whole, Mode::Hybrid);
        Self { shared, mode }
    }

    /// Presents the usual certificate, and always signs with its key.
    pub(crate) fn without_looma(shared: Arc<Shared>) -> Self {
        let mode = Mode::NoLooma;
        Self { shared, mode }
    }

    fn choose(
        &self,
        offer: Offer<'_>,
        claim: impl FnOnce() -> Claim,
        peer_signs: bool,
    ) -> Option<Arc<CertifiedKey>> {
        note(|facts| facts.peer_has_close_timeout = offer.has(CLOSE_TIMEOUT));
        let (loaded, policy) = (self.shared.loaded.load(), &self.shared.policy);
        let mut usable = (loaded.presenters.iter())
            .filter(|own| !policy.anonymous && policy.may_present(&own.identity));
        let is_verifiable = |presenter: &&Presenter| {
            let schemes = presenter.identity.algorithm().tls_schemes();
            schemes.iter().any(|scheme| offer.has(*scheme))
        };
        // With no match, rustls names the mismatch better than it names a missing certificate.
        let presenter = usable
            .clone()
            .find(is_verifiable)
            .or_else(|| usable.next())?;
        Some(match &self.mode {
            Mode::NoLooma => presenter.key_without_looma(),
            Mode::Hybrid(lease) if self.shared.instance.is_unique() => {
                let addressee = presenter.addressee(offer, claim());
                lease.expect(&addressee);
                presenter.key_for(addressee, peer_signs)
            }
            Mode::Whole | Mode::Hybrid(_) => presenter.key(),
        })
    }
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        note(|facts| _ = facts.peer_role.get_or_insert(Role::Client));
        crate::hello::review(&hello, &self.shared.groups);
        let offer = Offer(hello.signature_schemes());
        let claim = || match Token::find(offer.0) {
            Some(token) => Claim::Token(token, self.shared.known_clients.clone(), OnceLock::new()),
            None => Claim::Nothing,
        };
        let policy = &self.shared.policy;
        let mut key = self.choose(offer, claim, policy.client_auth)?;
        if policy.announces_close_timeout && !policy.client_auth && offer.has(CLOSE_TIMEOUT) {
            Arc::make_mut(&mut key).ocsp = Some(CLOSE_TIMEOUT_STAPLE.to_vec());
        }
        Some(key)
    }
}

impl ResolvesClientCert for Resolver {
    fn resolve(&self, names: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let claim = || claimed_instance(names).map_or(Claim::Nothing, Claim::Id);
        self.choose(Offer(schemes), claim, true)
    }

    fn has_certs(&self) -> bool {
        !self.shared.policy.anonymous && !self.shared.loaded.load().presenters.is_empty()
    }
}

//! Checks the peer: its chain, its name, the access rule and its handshake signature.

use std::sync::{Arc, OnceLock, Weak};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, PeerIncompatible, SignatureScheme};

pub(crate) use self::rules::{Role, check_name, check_vouches_for_hosts, long_term_schemes};
pub(crate) use self::signature::Presented;
pub(crate) use self::verdict::Verdict;
use crate::endpoint::Shared;
use crate::handshake::note;
use crate::offer;
use crate::omission::{Addressee, Lease};
use crate::policy::Looma;
use crate::resumption::{ClientSessions, ServerSessions};

mod rules;
mod signature;
mod verdict;

/// Both of rustls's verifiers. `S` is the session store of our own role.
#[derive(Debug)]
pub(crate) struct Verifier<S> {
    shared: Arc<Shared>,
    sessions: OnceLock<Weak<S>>,
    /// Present in hybrid mode. The codec has to serve for as long as we may show our id.
    lease: Option<Arc<Lease>>,
}

impl<S> Verifier<S> {
    pub(crate) fn new(shared: Arc<Shared>, lease: Option<Arc<Lease>>) -> Self {
        let sessions = OnceLock::new();
        Self {
            shared,
            sessions,
            lease,
        }
    }

    /// Attaches the configuration's session store, which can be made only after the verifier.
    pub(crate) fn report_to(&self, sessions: S) -> Arc<S> {
        let sessions = Arc::new(sessions);
        self.sessions.get_or_init(|| Arc::downgrade(&sessions));
        sessions
    }

    /// `None` if the configuration has no store of ours, or the application has replaced it.
    fn sessions(&self) -> Option<Arc<S>> {
        self.sessions.get()?.upgrade()
    }

    fn check_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let auth = (self.shared.check_signature(message, leaf, signed)).map_err(Verdict::report)?;
        note(|facts| facts.peer_auth = auth);
        Ok(HandshakeSignatureValid::assertion())
    }

    fn offered_schemes(&self) -> Vec<SignatureScheme> {
        let Shared {
            schemes,
            instance,
            policy,
            ..
        } = &*self.shared;
        let mut list = Vec::with_capacity(offer::LONGEST_LIST);
        list.extend(schemes);
        list.extend(
            policy
                .announces_close_timeout
                .then_some(offer::CLOSE_TIMEOUT),
        );
        if policy.looma != Looma::Off {
            // A second hello has to repeat the first.
            let now = instance.clock().wall();
            let stated = note(|facts| *facts.stated_own_clock.get_or_insert(now));
            offer::list_looma(&mut list, stated.unwrap_or(now), instance.accepts_looma());
        }
        list
    }

    /// The list of our roots and our instance, and how many of its names are roots.
    fn hints(&self) -> (&[DistinguishedName], usize) {
        let shared = &self.shared;
        let loaded = shared.loaded.load();
        let owner = loaded.presenters.first().and_then(|it| it.looma_owner());
        let id = owner
            .filter(|_| self.lease.is_some())
            .map(|it| shared.instance.id(it));
        let list = shared.hints.list(loaded.trust.subjects(), id);
        (list, list.len().min(loaded.trust.subjects().len()))
    }
}

impl ServerCertVerifier for Verifier<ClientSessions> {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.shared
            .admit_and_report(leaf, intermediates, Role::Server, now)?;
        if self.shared.policy.check_server_name {
            check_name(leaf, name)?;
        }
        let has_close_timeout = note(|facts| {
            facts.peer_has_close_timeout |= ocsp_response == offer::CLOSE_TIMEOUT_STAPLE;
            facts.peer_has_close_timeout
        });
        if let Some(sessions) = self.sessions() {
            sessions.remember(name, leaf, intermediates, has_close_timeout == Some(true));
        }
        if self.lease.is_some() {
            Presented::keep(leaf, intermediates, Some(name));
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _message: &[u8],
        _leaf: &CertificateDer<'_>,
        _signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(PeerIncompatible::Tls12NotOfferedOrEnabled.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.check_signature(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.offered_schemes()
    }

    fn root_hint_subjects(&self) -> Option<&[DistinguishedName]> {
        let shows_id = match self.sessions() {
            Some(sessions) => sessions.dialling().shows_id(),
            // Without our store we are not told whom we are calling.
            None => self.shared.hints.has_met_a_hybrid_server(),
        };
        let as_before = note(|facts| *facts.shows_id.get_or_insert(shows_id));
        if !as_before.unwrap_or(shows_id) || self.shared.policy.anonymous {
            return None;
        }
        // The roots go along in case the name now leads to a server that picks its chain by them.
        let (names, roots) = self.hints();
        (names.len() > roots).then_some(names)
    }
}

impl ClientCertVerifier for Verifier<ServerSessions> {
    fn offer_client_auth(&self) -> bool {
        self.shared.policy.client_auth
    }

    fn client_auth_mandatory(&self) -> bool {
        self.shared.policy.client_auth && !self.shared.policy.defers_client_chain
    }

    /// A weftls client has a use only for our id, and any other only for our roots.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        if self.shared.policy.defers_client_chain {
            return &[];
        }
        let (names, roots) = self.hints();
        match names.split_at(roots) {
            (_, id @ [_]) if Addressee::of_this_hello().is_some_and(|it| it.gets_looma) => id,
            (roots, _) => roots,
        }
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        if !self.shared.policy.defers_client_chain {
            (self.shared).admit_and_report(leaf, intermediates, Role::Client, now)?;
        }
        if self.lease.is_some() {
            Presented::keep(leaf, intermediates, None);
        }
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _message: &[u8],
        _leaf: &CertificateDer<'_>,
        _signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(PeerIncompatible::Tls12NotOfferedOrEnabled.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let valid = self.check_signature(message, leaf, signed)?;
        if let Some(sessions) = self.sessions() {
            sessions.signed(leaf);
        }
        Ok(valid)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.offered_schemes()
    }
}

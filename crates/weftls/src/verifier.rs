//! The verifier that rustls calls: it lists our schemes, and has the peer's chain and signature checked.

use std::sync::{Arc, OnceLock, Weak};
use std::time::SystemTime;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, PeerIncompatible, SignatureScheme};
use weftls_looma::{InstanceId, Verified};

use crate::addressee::Addressee;
use crate::checks::{Verdict, check_name};
use crate::facts::{Presented, Role, note};
use crate::first_hello::FirstHello;
use crate::offer;
use crate::omission::Lease;
use crate::policy::Looma;
use crate::resumption::{ClientSessions, ServerSessions};
use crate::shared::Shared;
use crate::token::Token;
use crate::token::client::Draft;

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

    /// Also gives what a Looma signature said.
    fn check_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        presented: Option<&Presented>,
        signed: &DigitallySignedStruct,
    ) -> Result<Option<Verified>, rustls::Error> {
        let chain = presented.map(|presented| &presented.message[..]);
        let checked = self.shared.check_signature(message, leaf, chain, signed);
        let (auth, verified) = checked.map_err(Verdict::report)?;
        note(|facts| facts.peer_auth = auth);
        Ok(verified)
    }

    fn offered_schemes(&self, clock: impl FnOnce() -> SystemTime) -> Vec<SignatureScheme> {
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
            offer::list_looma(&mut list, clock(), instance.accepts_looma());
        }
        list
    }

    /// The id under which we give receipts, if we give any.
    fn own_id(&self) -> Option<InstanceId> {
        let shared = &self.shared;
        if self.lease.is_none() || shared.policy.anonymous || !shared.instance.is_unique() {
            return None;
        }
        let loaded = shared.loaded.load();
        let owner = loaded.presenters.first()?.looma_owner()?;
        Some(shared.instance.id(owner))
    }
}

impl Verifier<ClientSessions> {
    /// The token for a first hello, which has a draft, or for a second that cannot be matched to one.
    fn token(&self, draft: Option<Draft>) -> Option<Token> {
        // Without our store we are not told whom we are calling.
        self.sessions().filter(|_| self.lease.is_some())?;
        let servers = &self.shared.known_servers;
        let Some(hello) = draft else {
            // Leaving the token out suits every server that was sent none, and a weftls server does
            // not mind. Any other that has taken over its name may, but only once.
            servers.forget_latest();
            return None;
        };
        // Making the key share has checked for a restore, so the id is up to date.
        servers.spend(hello, self.own_id()?)
    }

    /// Gives the key of our tokens to a server that has asked for receipts, and stops sending
    /// tokens to one that has not.
    fn introduce(&self, name: ServerName<'static>, server: Option<Verified>) -> Option<()> {
        let (servers, own_id) = (&self.shared.known_servers, self.own_id()?);
        let Some(server) = server.filter(Verified::wants_receipts) else {
            servers.forget(&name);
            return None;
        };
        let addressee = self.lease.as_ref()?.addressee_of(server.signer())?;
        let now = self.shared.instance.clock().monotonic();
        let introduction = servers.introduce(name, own_id, now)?;
        addressee.introduction.set(introduction).ok()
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
        let presented = Presented::take(leaf);
        let verified = self.check_signature(message, leaf, presented.as_ref(), signed)?;
        if let Some(name) = presented.and_then(|presented| presented.server_name) {
            self.introduce(name, verified);
        }
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let draft = Draft::take();
        let watched = || note(|facts| facts.own_schemes.clone()).flatten();
        if draft.is_none()
            && let Some(first) = watched().or_else(FirstHello::schemes)
        {
            return first;
        }
        let shared = &self.shared;
        let mut list = self.offered_schemes(|| shared.peer_clocks.for_hello(&shared.instance));
        list.extend(self.token(draft).into_iter().flat_map(Token::schemes));
        note(|facts| facts.own_schemes = Some(list.clone()));
        FirstHello::keep(&list);
        list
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
        let gets_looma = Addressee::of_this_hello().is_some_and(|client| client.gets_looma);
        match gets_looma.then(|| self.own_id()).flatten() {
            Some(id) => self.shared.hints.id(id),
            None => (self.shared.hints).roots(self.shared.loaded.load().trust.subjects()),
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
        let presented = Presented::take(leaf);
        let verified = self.check_signature(message, leaf, presented.as_ref(), signed)?;
        if let Some(client) = verified.filter(|_| self.lease.is_some())
            && let Some(introduction) = client.introduction()
        {
            let now = self.shared.instance.clock().monotonic();
            (self.shared.known_clients).meet(client.signer(), introduction, now);
        }
        if let Some(sessions) = self.sessions() {
            sessions.signed(leaf);
        }
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.offered_schemes(|| self.shared.instance.clock().wall())
    }
}

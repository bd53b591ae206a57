//! Checks the peer: its chain, its name, the access rule and its handshake signature.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, PeerIncompatible, PeerMisbehaved,
    SignatureScheme,
};
use weftls_looma::{ParameterSet, Proof};
use weftls_pki::PublicKey;

pub(crate) use self::rules::{Role, check_name, check_vouches_for_hosts, long_term_schemes};
pub(crate) use self::verdict::Verdict;
use crate::endpoint::Shared;
use crate::handshake::{Auth, note};
use crate::policy::Looma;
use crate::resumption::ClientSessions;

mod rules;
mod verdict;

/// Both of rustls's verifiers, which differ only in the name check.
#[derive(Debug)]
pub(crate) struct Verifier {
    shared: Arc<Shared>,
    sessions: Option<Arc<ClientSessions>>,
}

impl Verifier {
    pub(crate) fn new(shared: Arc<Shared>, sessions: Option<Arc<ClientSessions>>) -> Self {
        Self { shared, sessions }
    }

    fn check_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let auth = self
            .judge_signature(message, leaf, signed)
            .map_err(Verdict::report)?;
        note(|facts| facts.peer_auth = auth);
        Ok(HandshakeSignatureValid::assertion())
    }

    fn judge_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<Auth, Verdict> {
        let shared = &self.shared;
        let key = PublicKey::of_certificate(leaf).map_err(Verdict::bad_encoding)?;
        let set = ParameterSet::from_code_point(signed.scheme.into());
        let Some(set) = set.filter(|_| shared.policy.looma != Looma::Off) else {
            // rustls leaves this check to the verifier.
            if !shared.schemes.contains(&signed.scheme) {
                let reason = format!(
                    "the peer signed with {:?}, which we did not offer",
                    signed.scheme
                );
                return Err(Verdict::new(
                    PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme,
                    reason,
                ));
            }
            return match shared.is_signed_by(&key, signed.scheme, message, signed.signature()) {
                true => Ok(Auth::Key(key.algorithm())),
                false => Err(Verdict::new(
                    CertificateError::BadSignature,
                    "the peer's handshake signature is invalid",
                )),
            };
        };
        let verified = shared
            .as_looma_peer(&key, set, |peer| {
                shared.instance.verify(peer, message, signed.signature())
            })
            .map_err(Verdict::of_looma)?;
        shared.subscribers.tell(|subscriber| subscriber.met(leaf));
        Ok(match verified.proof() {
            Proof::Held | Proof::Endorsed => Auth::Looma,
            Proof::Owner => Auth::Key(key.algorithm()),
        })
    }

    fn offered_schemes(&self) -> Vec<SignatureScheme> {
        let shared = &self.shared;
        let looma = [ParameterSet::Compact, ParameterSet::Full].map(|set| set.code_point().into());
        match shared.policy.looma != Looma::Off && shared.instance.accepts_looma() {
            true => [&looma[..], &shared.schemes].concat(),
            false => shared.schemes.clone(),
        }
    }

    /// Our roots and, in hybrid mode, our instance. A client sends no list otherwise.
    fn hints(&self, own_role: Role) -> &[DistinguishedName] {
        let shared = &self.shared;
        let loaded = shared.loaded.load();
        let owner = loaded.presenters.first().and_then(|it| it.looma_owner());
        let owner =
            owner.filter(|_| shared.policy.looma == Looma::Hybrid && !shared.policy.anonymous);
        match (own_role, owner) {
            (Role::Client, None) => &[],
            _ => shared.hints.list(
                loaded.trust.subjects(),
                owner.map(|owner| shared.instance.id(owner)),
            ),
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.shared
            .check_chain(leaf, intermediates, Role::Server, now)?;
        if self.shared.policy.check_server_name {
            check_name(leaf, name)?;
        }
        if let Some(sessions) = &self.sessions {
            sessions.remember(name, leaf, intermediates);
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
        // An empty list is a decoding error in a ClientHello.
        Some(self.hints(Role::Client)).filter(|names| !names.is_empty())
    }
}

impl ClientCertVerifier for Verifier {
    fn offer_client_auth(&self) -> bool {
        self.shared.policy.client_auth
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.hints(Role::Server)
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        self.shared
            .check_chain(leaf, intermediates, Role::Client, now)?;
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
        self.check_signature(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.offered_schemes()
    }
}

//! Checks the peer: its chain, its name, the access rule and its handshake signature.

use std::fmt;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, OtherError, PeerIncompatible,
    PeerMisbehaved, SignatureScheme,
};
use weftls_looma::{ParameterSet, Peer, Proof};
use weftls_pki::{Algorithm, Certificate, PublicKey, Usage};

use crate::endpoint::Shared;
use crate::error::Refusal;
use crate::handshake::{Auth, note};
use crate::policy::{Looma, Policy, Require};
use crate::resumption::ClientSessions;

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
        let owner = owner.filter(|_| shared.policy.looma == Looma::Hybrid);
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
            rustls::client::verify_server_name(&ParsedCertificate::try_from(leaf)?, name)
                .map_err(|error| Verdict::new(error.clone(), error).report())?;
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

impl Shared {
    /// Judges the peer of the handshake in progress, and reports to whoever watches it.
    pub(crate) fn check_chain(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        role: Role,
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        let accepted = self
            .judge_chain(leaf, intermediates, role, now)
            .map_err(Verdict::report)?;
        note(|facts| {
            facts.peer_is_classical = !accepted.post_quantum;
            facts.peer = accepted.parsed;
        });
        Ok(())
    }

    /// Applies the roots, the revocation lists, the policy and the access rule as they are now.
    pub(crate) fn judge_chain(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        role: Role,
        now: UnixTime,
    ) -> Result<Accepted, Verdict> {
        let usage = match role {
            Role::Server => Usage::Server,
            Role::Client => Usage::Client,
        };
        let verified = (self.loaded.load().trust)
            .verify(leaf, intermediates, usage, now, self.policy.allowed())
            .map_err(|error| {
                let unmet = error.disallowed_algorithm().is_some() && self.policy.profile.is_none();
                let reason = error.to_string();
                let mut verdict = Verdict::new(error, reason);
                verdict.refusal.unmet = unmet.then_some(Require::Pq);
                verdict
            })?;
        let mut parsed = None;
        if let Some(admit) = &self.policy.admit {
            let peer = Certificate::from_der(leaf).map_err(Verdict::bad_encoding)?;
            if !admit(&peer) {
                let reason = format!("no access rule admits {}", peer.subject());
                return Err(Verdict::new(
                    CertificateError::ApplicationVerificationFailure,
                    reason,
                ));
            }
            parsed = Some(peer);
        }
        Ok(Accepted {
            post_quantum: verified.is_post_quantum(),
            parsed,
        })
    }

    /// Lends `key` to Looma, which may count only signatures that our policy accepts.
    pub(crate) fn as_looma_peer<T>(
        &self,
        key: &PublicKey<'_>,
        set: ParameterSet,
        work: impl FnOnce(&Peer<'_>) -> T,
    ) -> T {
        let check = |scheme: u16, message: &[u8], signature: &[u8]| {
            self.is_signed_by(key, scheme.into(), message, signature)
        };
        let strength = key.algorithm().security_bits();
        work(&Peer::new(
            self.owner_ids.of(key.spki()),
            set,
            strength,
            &check,
        ))
    }

    fn is_signed_by(
        &self,
        key: &PublicKey<'_>,
        scheme: SignatureScheme,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        self.schemes.contains(&scheme) && key.verify(scheme, message, signature).is_ok()
    }
}

/// The long-term schemes to offer. `PublicKey::verify` refuses those that suit only certificates.
pub(crate) fn long_term_schemes(policy: &Policy) -> Vec<SignatureScheme> {
    let allowed = Algorithm::ALL
        .iter()
        .filter(|algorithm| policy.allowed()(**algorithm));
    let mut schemes = Vec::from_iter(allowed.flat_map(|it| it.tls_schemes()).copied());
    if policy.allowed()(Algorithm::Rsa) {
        // Peers read this list as also limiting their chains, and RSA CAs sign with PKCS #1.
        use SignatureScheme::{RSA_PKCS1_SHA256, RSA_PKCS1_SHA384, RSA_PKCS1_SHA512};
        schemes.extend([RSA_PKCS1_SHA256, RSA_PKCS1_SHA384, RSA_PKCS1_SHA512]);
    }
    schemes
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Role {
    #[default]
    Server,
    Client,
}

pub(crate) struct Accepted {
    post_quantum: bool,
    parsed: Option<Certificate>,
}

/// A refusal, as the error that picks rustls's alert and as a sentence for the operator.
pub(crate) struct Verdict {
    error: rustls::Error,
    pub(crate) refusal: Refusal,
}

impl Verdict {
    fn new(error: impl Into<rustls::Error>, reason: impl fmt::Display) -> Self {
        Self {
            error: error.into(),
            refusal: Refusal::because(reason),
        }
    }

    /// Only `Other` carries a message, such as the two clocks' times, to a plain rustls user.
    fn of_looma(error: weftls_looma::Error) -> Self {
        use weftls_looma::Error::{BadEndorsement, BadSignature, Malformed};
        let reason = error.to_string();
        match error {
            BadSignature | BadEndorsement { .. } | Malformed(_) => {
                Self::new(CertificateError::BadSignature, reason)
            }
            _ => Self::new(CertificateError::Other(OtherError(Arc::new(error))), reason),
        }
    }

    fn bad_encoding(reason: impl fmt::Display) -> Self {
        Self::new(CertificateError::BadEncoding, reason)
    }

    fn report(self) -> rustls::Error {
        note(|facts| facts.refusal = Some(self.refusal));
        self.error
    }
}

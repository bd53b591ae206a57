//! What a peer's chain, name and key have to meet, whichever callback of rustls asks.

use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, SignatureScheme};
use weftls_looma::{ParameterSet, Peer};
use weftls_pki::{Algorithm, Certificate, ChainError, PublicKey, Usage, VerifiedChain};

use super::Verdict;
use crate::endpoint::Shared;
use crate::handshake::note;
use crate::policy::{Policy, Require};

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
        let verified = self
            .verify_chain(leaf, intermediates, usage, now)
            .map_err(|error| {
                let unmet = error.disallowed_algorithm().is_some() && self.policy.profile.is_none();
                let mut verdict = Verdict::of_chain(error);
                verdict.refusal.unmet = unmet.then_some(Require::Pq);
                verdict
            })?;
        if usage == Usage::Server && self.policy.check_server_name {
            check_vouches_for_hosts(&verified)?;
        }
        // Parsing can wait until somebody asks, unless names have to be left out.
        let parsed = (self.policy.admit.is_some() || !verified.vouches_for_every_name())
            .then(|| verified.peer(leaf).map_err(Verdict::bad_encoding))
            .transpose()?;
        if let (Some(admit), Some(peer)) = (&self.policy.admit, &parsed)
            && !admit(peer)
        {
            let caveat = peer
                .caveat()
                .map(|it| format!(": {it}"))
                .unwrap_or_default();
            return Err(Verdict::new(
                CertificateError::ApplicationVerificationFailure,
                format!("no access rule admits {}{caveat}", peer.subject()),
            ));
        }
        Ok(Accepted {
            post_quantum: verified.is_post_quantum(),
            parsed,
        })
    }

    /// Applies all of that but the access rule.
    pub(crate) fn verify_chain(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        usage: Usage,
        now: UnixTime,
    ) -> Result<VerifiedChain, ChainError> {
        (self.loaded.load().trust).verify(leaf, intermediates, usage, now, self.policy.allowed())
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

    pub(super) fn is_signed_by(
        &self,
        key: &PublicKey<'_>,
        scheme: SignatureScheme,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        self.schemes.contains(&scheme) && key.verify(scheme, message, signature).is_ok()
    }
}

/// Refuses a server that is known by its host name, if its root may not give one.
pub(crate) fn check_vouches_for_hosts(chain: &VerifiedChain) -> Result<(), Verdict> {
    match chain.vouches_for_hosts() {
        true => Ok(()),
        false => Err(Verdict::new(
            CertificateError::NotValidForName,
            "the server's root is a partner's, which vouches for a SPIFFE ID and for no host name",
        )),
    }
}

/// Whether a server's certificate is for `name`.
pub(crate) fn check_name(
    leaf: &CertificateDer<'_>,
    name: &ServerName<'_>,
) -> Result<(), rustls::Error> {
    rustls::client::verify_server_name(&ParsedCertificate::try_from(leaf)?, name)
        .map_err(|error| Verdict::new(error.clone(), error).report())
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

//! What a peer's chain, name and key have to meet.

use rustls::CertificateError;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use weftls_pki::{Certificate, ChainError, Usage, VerifiedChain};

use super::verdict::Verdict;
use crate::facts::{Role, note};
use crate::policy::Require;
use crate::shared::Shared;

impl Shared {
    /// Runs [`Self::admit_peer`] for the handshake in progress, and reports to whoever watches it.
    pub(crate) fn admit_and_report(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        role: Role,
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        let accepted = self
            .admit_peer(leaf, intermediates, role, now)
            .map_err(Verdict::report)?;
        note(|facts| {
            facts.peer_is_classical = !accepted.post_quantum;
            facts.peer = accepted.parsed;
        });
        Ok(())
    }

    /// Applies the roots, the revocation lists, the policy and the access rule as they are now.
    pub(crate) fn admit_peer(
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
            .verify_path(leaf, intermediates, usage, now)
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
                .map(|caveat| format!(": {caveat}"))
                .unwrap_or_default();
            return Err(Verdict::new(
                CertificateError::ApplicationVerificationFailure,
                format!(
                    "no access rule admits {}{}{caveat}",
                    peer.subject(),
                    other_names(peer)
                ),
            ));
        }
        Ok(Accepted {
            post_quantum: verified.is_post_quantum(),
            parsed,
        })
    }

    /// Applies the roots, the revocation lists and the policy, but not the access rule.
    pub(crate) fn verify_path(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        usage: Usage,
        now: UnixTime,
    ) -> Result<VerifiedChain, ChainError> {
        (self.loaded.load().trust).verify(leaf, intermediates, usage, now, self.policy.allowed())
    }
}

/// The first few alternative names, which rules judge beside the subject.
fn other_names(peer: &Certificate) -> String {
    const MAX_NAMES: usize = 8;
    let uris = peer.uris().iter().map(|uri| format!("URI {uri:.256}"));
    let hosts = peer
        .dns_names()
        .iter()
        .map(|name| format!("DNS {name:.256}"));
    let addresses = peer.ip_addresses().iter().map(|ip| format!("IP {ip}"));
    let mut all = uris.chain(hosts).chain(addresses);
    let mut names: Vec<_> = all.by_ref().take(MAX_NAMES).collect();
    names.extend(all.next().map(|_| "and more".to_owned()));
    match names.is_empty() {
        true => String::new(),
        false => format!(" ({})", names.join(", ")),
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
    rustls::client::verify_server_name(&ParsedCertificate::try_from(leaf)?, name).map_err(|error| {
        let leaf = Certificate::from_der(leaf).ok();
        let reason = match leaf.and_then(|leaf| leaf.misplaced_address()) {
            Some(cause) => format!("{error}: {cause}"),
            None => error.to_string(),
        };
        Verdict::new(error, reason).report()
    })
}

pub(crate) struct Accepted {
    post_quantum: bool,
    parsed: Option<Certificate>,
}

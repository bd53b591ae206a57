//! Checks the peer's CertificateVerify.

use rustls::pki_types::CertificateDer;
use rustls::{CertificateError, DigitallySignedStruct, PeerMisbehaved};
use weftls_looma::{ParameterSet, Peer, Proof, Verified};
use weftls_pki::PublicKey;

use super::verdict::Verdict;
use crate::facts::{Auth, note};
use crate::offer::{Carriage, signed_number};
use crate::policy::Looma;
use crate::shared::Shared;

impl Shared {
    /// Checks a signature of any kind that we offer, and says which it was.
    ///
    /// `chain` is the Certificate message, for Looma to hold.
    pub(crate) fn check_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        chain: Option<&[u8]>,
        signed: &DigitallySignedStruct,
    ) -> Result<(Auth, Option<Verified>), Verdict> {
        let key = PublicKey::of_certificate(leaf).map_err(Verdict::bad_encoding)?;
        let looma = Carriage::of(signed.scheme, signed.signature());
        let verified = match looma.filter(|_| self.policy.looma != Looma::Off) {
            None => self
                .check_plain_signature(message, leaf, signed)
                .map(|()| None)?,
            Some((carriage, set)) => {
                let own_schemes = key.algorithm().tls_schemes();
                if carriage == Carriage::InBand && !own_schemes.contains(&signed.scheme) {
                    return Err(invalid_signature());
                }
                Some(self.check_looma_signature(message, leaf, chain, set, signed.signature())?)
            }
        };
        let auth = match verified.as_ref().map(Verified::proof) {
            Some(Proof::Held | Proof::Endorsed) => Auth::Looma,
            Some(Proof::Owner) | None => Auth::Key(key.algorithm()),
        };
        Ok((auth, verified))
    }

    /// Checks an ordinary TLS 1.3 signature by the certificate's key.
    pub(crate) fn check_plain_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<(), Verdict> {
        let key = PublicKey::of_certificate(leaf).map_err(Verdict::bad_encoding)?;
        let scheme = signed.scheme;
        // rustls leaves this check to the verifier.
        if !self.schemes.contains(&scheme) {
            return Err(Verdict::new(
                PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme,
                format!(
                    "the peer signed with {:?}, which we did not offer",
                    signed.scheme
                ),
            ));
        }
        (key.verify(scheme, message, signed.signature())).map_err(|_| invalid_signature())
    }

    fn check_looma_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        chain: Option<&[u8]>,
        set: ParameterSet,
        signature: &[u8],
    ) -> Result<Verified, Verdict> {
        let verify = |peer: &Peer<'_>| self.instance.verify(peer, message, signature);
        let verified = self.as_looma_peer(leaf, chain, set, verify)?;
        self.subscribers.tell(|subscriber| subscriber.met(leaf));
        let theirs = verified.signer_clock();
        note(|facts| facts.signed_peer_clock = Some(theirs));
        self.peer_clocks.hear(self.instance.clock(), theirs);
        self.peer_clocks
            .warn(self.instance.clock(), theirs, Some(leaf));
        Ok(verified)
    }

    /// Lends a certificate's key to Looma, unless the certificate forbids that. Looma may count
    /// only signatures that our policy accepts.
    pub(crate) fn as_looma_peer<T>(
        &self,
        certificate: &CertificateDer<'_>,
        chain: Option<&[u8]>,
        set: ParameterSet,
        work: impl FnOnce(&Peer<'_>) -> Result<T, weftls_looma::Error>,
    ) -> Result<T, Verdict> {
        let key = PublicKey::of_certificate(certificate).map_err(Verdict::bad_encoding)?;
        let leaf = self
            .leaves
            .read(certificate)
            .map_err(Verdict::bad_encoding)?;
        if leaf.forbids_looma {
            let reason = "the peer used Looma, which its certificate forbids";
            return Err(Verdict::new(CertificateError::BadSignature, reason));
        }
        let check = |number: u16, message: &[u8], signature: &[u8]| {
            let scheme = (self.schemes.iter()).find(|scheme| signed_number(**scheme) == number);
            scheme.is_some_and(|scheme| key.verify(*scheme, message, signature).is_ok())
        };
        let peer = Peer::new(leaf.owner, set, key.algorithm().security_bits(), &check);
        let peer = chain.map_or(peer, |chain| peer.with_chain(chain, leaf.expires));
        work(&peer).map_err(Verdict::of_looma)
    }
}

fn invalid_signature() -> Verdict {
    let reason = "the peer's handshake signature is invalid";
    Verdict::new(CertificateError::BadSignature, reason)
}

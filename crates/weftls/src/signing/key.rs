//! The key that rustls gets for a handshake, and the choice between Looma and a plain signature.

use std::sync::Arc;
use std::time::SystemTime;

use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::sign::{Signer, SigningKey};
use rustls::{OtherError, SignatureAlgorithm, SignatureScheme};
use weftls_looma::{Recipient, Tier, key_spent_by};
use weftls_pki::Algorithm;

use super::owner::Pool;
use crate::addressee::Addressee;
use crate::facts::{Auth, note};
use crate::offer::Offer;
use crate::refusal::Refusal;

#[derive(Clone, Debug)]
pub(super) struct HandshakeKey {
    pub(super) long_term: Arc<dyn SigningKey>,
    pub(super) algorithm: Algorithm,
    pub(super) classical: bool,
    pub(super) pool: Option<Arc<Pool>>,
    /// In hybrid mode each handshake has a key of its own, which knows these two.
    pub(super) addressee: Option<Arc<Addressee>>,
    pub(super) peer_signs: bool,
}

impl HandshakeKey {
    fn looma(&self, offer: Offer<'_>) -> Option<(SignatureScheme, Means)> {
        let pool = self.pool.as_ref()?;
        let (set, key) = (pool.signer.set(), pool.owner.tls_scheme());
        let (carriage, peer_clock) = (offer.carriage(set, key)?, offer.clock());
        // Some peer's clock has just been found wrong, and this may be the one.
        if peer_clock.is_none() && !pool.instance.accepts_looma() {
            return None;
        }
        let means = Means::Looma(LoomaSigner {
            pool: pool.clone(),
            peer: self.addressee.clone(),
            peer_clock,
            peer_signs: self.peer_signs,
        });
        Some((carriage.scheme(set, key), means))
    }

    fn plain(&self, offer: Offer<'_>) -> Option<(SignatureScheme, Means)> {
        let signer = self.long_term.choose_scheme(offer.0)?;
        Some((signer.scheme(), Means::Key(signer)))
    }
}

impl SigningKey for HandshakeKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        let offer = Offer(offered);
        note(|facts| facts.stated_peer_clock = offer.clock());
        let (scheme, means) = self.looma(offer).or_else(|| self.plain(offer))?;
        Some(Box::new(HandshakeSigner {
            scheme,
            means,
            algorithm: self.algorithm,
            classical: self.classical,
        }))
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        self.long_term.public_key()
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.long_term.algorithm()
    }
}

/// Holds no one-time key: rustls may choose a scheme and then never sign.
#[derive(Debug)]
struct HandshakeSigner {
    scheme: SignatureScheme,
    means: Means,
    algorithm: Algorithm,
    classical: bool,
}

#[derive(Debug)]
enum Means {
    Looma(LoomaSigner),
    Key(Box<dyn Signer>),
}

impl Signer for HandshakeSigner {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let (signature, tier) = match &self.means {
            Means::Key(signer) => (signer.sign(message)?, Tier::Owner),
            Means::Looma(signer) => signer.sign(message).map_err(|error| {
                note(|facts| facts.refusal = Some(Refusal::because(&error)));
                OtherError(Arc::new(error))
            })?,
        };
        note(|facts| {
            facts.own_is_classical = self.classical;
            facts.own_auth = match tier {
                Tier::Ready | Tier::Seed => Auth::Looma,
                Tier::Owner => Auth::Key(self.algorithm),
            };
        });
        Ok(signature)
    }

    fn scheme(&self) -> SignatureScheme {
        self.scheme
    }
}

#[derive(Debug)]
struct LoomaSigner {
    pool: Arc<Pool>,
    peer: Option<Arc<Addressee>>,
    peer_clock: Option<SystemTime>,
    peer_signs: bool,
}

impl LoomaSigner {
    fn sign(&self, message: &[u8]) -> Result<(Vec<u8>, Tier), weftls_looma::Error> {
        let signer = &self.pool.signer;
        // A server that cannot state its clock in its list may have signed it since.
        let signed_clock = || note(|facts| facts.signed_peer_clock).flatten();
        let peer = self.peer.as_deref();
        let recipient = Recipient::default()
            .instance(peer.and_then(Addressee::instance))
            .introduction(peer.and_then(|peer| peer.introduction.get().copied()))
            .clock(self.peer_clock.or_else(signed_clock))
            .client(is_for_a_client(message))
            .signs_too(self.peer_signs);
        let (signature, tier) = signer.sign_for(message, &recipient)?;
        // With these events a fleet can check that no key signs twice. They are read from the
        // signature, so that the record is of what the peer gets.
        if tracing::enabled!(target: AUDIT, tracing::Level::DEBUG)
            && let Some((batch, index)) = key_spent_by(&signature, signer.set())
        {
            tracing::debug!(target: AUDIT, %batch, index, "one-time key spent");
        }
        Ok((signature, tier))
    }
}

/// One key serves both roles, but what it signs names the signer's (RFC 8446, section 4.4.3).
fn is_for_a_client(message: &[u8]) -> bool {
    (message.get(64..)).is_some_and(|context| context.starts_with(b"TLS 1.3, server"))
}

const AUDIT: &str = "weftls::signing::audit";

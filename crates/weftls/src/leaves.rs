//! What Looma needs from a peer's certificate. Recent answers are kept, because comparing a
//! post-quantum certificate is far quicker than parsing it and hashing its key.

use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use rustls::pki_types::CertificateDer;
use weftls_looma::OwnerId;
use weftls_pki::{Certificate, Error, PublicKey};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Leaf {
    pub(crate) owner: OwnerId,
    pub(crate) expires: SystemTime,
    pub(crate) forbids_looma: bool,
}

/// The last byte of the key picks a slot, and nobody waits for a slot that is busy.
pub(crate) struct Leaves(Box<[Slot]>);

type Slot = Mutex<Option<(Certificate, Leaf)>>;

impl Leaves {
    pub(crate) fn new() -> Self {
        Self((0..=u8::MAX).map(|_| Mutex::default()).collect())
    }

    pub(crate) fn read(&self, der: &CertificateDer<'_>) -> Result<Leaf, Error> {
        let spki = PublicKey::of_certificate(der)?.spki();
        let last = spki.last().filter(|_| der.len() <= MAX_KEPT_LEN);
        let slot = last.and_then(|byte| self.0[usize::from(*byte)].try_lock().ok());
        if let Some(Some((known, leaf))) = slot.as_deref()
            && known.der() == der
        {
            return Ok(*leaf);
        }
        let certificate = Certificate::from_der(der)?;
        let leaf = Leaf {
            owner: OwnerId::from_spki(spki),
            expires: SystemTime::UNIX_EPOCH
                + Duration::from_secs(certificate.not_after().as_secs()),
            forbids_looma: certificate.forbids_looma(),
        };
        if let Some(mut slot) = slot {
            *slot = Some((certificate, leaf));
        }
        Ok(leaf)
    }
}

/// Room for an ML-DSA-87 certificate, and 2 MiB of certificates in all.
const MAX_KEPT_LEN: usize = 8 << 10;

#[cfg(test)]
mod tests {
    use weftls_pki::{Algorithm, Authority, Request};

    use super::*;

    #[test]
    fn certificates_that_share_a_slot_keep_their_own_answers() {
        let (ca, leaves) = (
            Authority::generate("root", Algorithm::Ed25519).unwrap(),
            Leaves::new(),
        );
        for number in 0..300 {
            let request = Request::new("peer").algorithm(Algorithm::Ed25519);
            let identity = ca.issue(&request.no_looma(number % 2 == 0)).unwrap();
            let first = leaves.read(identity.leaf().der()).unwrap();
            assert_eq!(first.owner, OwnerId::from_spki(identity.leaf().spki()));
            assert_eq!(first.forbids_looma, number % 2 == 0);
            assert_eq!(leaves.read(identity.leaf().der()).unwrap(), first);
        }
    }
}

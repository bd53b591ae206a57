//! Checking a Looma signature, and the one moment at which we accept one.

use std::sync::Arc;

use once_cell::race::OnceBox;
use weftls_looma::{Instance, Mode, OwnerId, ParameterSet, Peer, Proof};

use crate::lasting::Lasting;
use crate::level::Level;

/// A note that libssl's next verification on this thread is of a peer's `CertificateVerify`.
pub(crate) struct Expected {
    pub(crate) signer: Role,
    /// The peer's key. libssl may give up before it verifies, and the note must not then apply to
    /// another key's signature.
    pub(crate) public: Vec<u8>,
    /// Why that peer may not use Looma.
    pub(crate) objection: Option<&'static str>,
}

impl Expected {
    pub(crate) fn announce(self) {
        EXPECTED.with(|place| place.put(self));
    }

    /// Every verification takes it, so it can serve only one.
    pub(crate) fn take() -> Option<Self> {
        EXPECTED.with(Lasting::take)
    }

    /// The error says why the signature is refused.
    pub(crate) fn verify_looma(
        self,
        level: &Level,
        spki: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<Proof, String> {
        if Role::signing(message) != Some(self.signer) || *spki != *level.spki(&self.public) {
            return Err("it is not that peer's CertificateVerify".into());
        }
        let set = ParameterSet::of_signature(signature).ok_or("it is neither Looma nor ML-DSA")?;
        if let Some(objection) = self.objection {
            return Err(objection.into());
        }
        let by_owner = |scheme, message: &[u8], signature: &[u8]| {
            scheme == level.scheme && level.verifies(spki, message, signature)
        };
        let peer = Peer::new(OwnerId::from_spki(spki), set, level.strength, &by_owner);
        let verified = instance().verify(&peer, message, signature);
        verified
            .map(|verified| verified.proof())
            .map_err(|error| error.to_string())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Client,
    Server,
}

impl Role {
    /// Who signs this, if it is the content of a TLS 1.3 `CertificateVerify` (RFC 8446, 4.4.3).
    pub(crate) fn signing(message: &[u8]) -> Option<Self> {
        let rest = message
            .strip_prefix(&[b' '; 64])?
            .strip_prefix(b"TLS 1.3, ")?;
        let (role, rest) = rest.split_first_chunk()?;
        let hash = rest.strip_prefix(b" CertificateVerify\0")?;
        match (role, hash.len()) {
            (b"client", 32 | 48) => Some(Self::Client),
            (b"server", 32 | 48) => Some(Self::Server),
            _ => None,
        }
    }
}

/// Looma's state for the whole process, made at its first use. It notices a `fork` by itself.
pub(crate) fn instance() -> &'static Arc<Instance> {
    INSTANCE.get_or_init(|| Box::new(Instance::new(Mode::Dual)))
}

/// True for a minute after a sound signature was refused because the two clocks differ.
pub(crate) fn clock_is_in_doubt() -> bool {
    INSTANCE
        .get()
        .is_some_and(|instance| !instance.accepts_looma())
}

static INSTANCE: OnceBox<Arc<Instance>> = OnceBox::new();

thread_local! {
    static EXPECTED: Lasting<Expected> = const { Lasting::empty() };
}

#[cfg(test)]
mod tests {
    use std::error::Error;
    use std::time::Duration;

    use aws_lc_rs::signature::{KeyPair, PqdsaKeyPair};
    use weftls_looma::{OwnerKey, Recipient, Signer, SignerOptions};

    use super::*;
    use crate::level::LEVELS;

    struct Endorser(PqdsaKeyPair, u16);

    impl OwnerKey for Endorser {
        fn scheme(&self) -> u16 {
            self.1
        }

        fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
            let mut signature = vec![0; LEVELS[0].signature_len.into()];
            self.0.sign(message, &mut signature)?;
            Ok(signature)
        }
    }

    #[test]
    fn only_the_expected_key_can_endorse_and_only_for_the_expected_role() {
        let (level, [own, other]) = (&LEVELS[0], [1, 2]);
        let key = |seed| PqdsaKeyPair::from_seed(level.signing, &[seed; 32]).unwrap();
        let public = |seed| key(seed).public_key().as_ref().to_vec();
        let spki = level.spki(&public(own));
        let content = [
            &[b' '; 64],
            &b"TLS 1.3, client CertificateVerify\0"[..],
            &[7; 32],
        ]
        .concat();
        for (endorser, scheme, expected, signer, is_accepted) in [
            (own, level.scheme, own, Role::Client, true),
            (other, level.scheme, own, Role::Client, false),
            (own, LEVELS[1].scheme, own, Role::Client, false),
            (own, level.scheme, other, Role::Client, false),
            (own, level.scheme, own, Role::Server, false),
        ] {
            let (owner, endorser) = (OwnerId::from_spki(&spki), Endorser(key(endorser), scheme));
            let options = SignerOptions::new(level.looma_set()).batch_height(4);
            let looma = Signer::start(
                Instance::new(Mode::Dual),
                owner,
                Arc::new(endorser),
                options,
            );
            let looma = looma.unwrap();
            assert!(looma.wait_ready(Duration::from_secs(60)));
            let signature = looma.try_sign_for(&content, &Recipient::default()).unwrap();
            let expected = Expected {
                signer,
                public: public(expected),
                objection: None,
            };
            let outcome = expected.verify_looma(level, &spki, &content, &signature);
            assert_eq!(outcome.is_ok(), is_accepted, "{outcome:?}");
        }
    }
}

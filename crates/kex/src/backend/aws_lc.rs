//! The curves and ML-KEM from aws-lc, which runs on every processor.

use std::cell::Cell;

use aws_lc_rs::{agreement, kem};
use weftls_os::{SecretBox, clones};

use crate::algorithm::{Algorithm, KeyPair, PrivateKey};
use crate::error::{Error, invalid, no_randomness};
use crate::part::{Curve, MlKem};

impl Algorithm for Curve {
    fn name(&self) -> &'static str {
        "aws-lc"
    }

    /// aws-lc keeps an ECDH key on its own heap, and takes as long to import one as to make one.
    fn may_be_prepared(&self) -> bool {
        false
    }

    fn generate(&self) -> Result<KeyPair, Error> {
        let algorithm = match self {
            Self::X25519 => &agreement::X25519,
            Self::P256 => &agreement::ECDH_P256,
            Self::P384 => &agreement::ECDH_P384,
            Self::P521 => &agreement::ECDH_P521,
        };
        stir_generator()?;
        let key = agreement::PrivateKey::generate(algorithm).map_err(no_randomness)?;
        let public = key.compute_public_key().map_err(no_randomness)?;
        Ok(KeyPair {
            public: public.as_ref().to_vec(),
            private: Box::new(key),
        })
    }
}

impl PrivateKey for agreement::PrivateKey {
    fn finish(self: Box<Self>, share: &[u8], secret: &mut Vec<u8>) -> Result<(), Error> {
        const UNCOMPRESSED: u8 = 4;
        // aws-lc reads more forms of a NIST point than TLS 1.3 allows.
        if self.algorithm() != &agreement::X25519 && share.first() != Some(&UNCOMPRESSED) {
            return Err(Error::InvalidShare);
        }
        let point = agreement::UnparsedPublicKey::new(self.algorithm(), share);
        agreement::agree(&self, point, Error::InvalidShare, |shared| {
            secret.extend_from_slice(shared);
            Ok(())
        })
    }
}

impl Algorithm for MlKem {
    fn name(&self) -> &'static str {
        "aws-lc"
    }

    fn may_be_prepared(&self) -> bool {
        true
    }

    fn generate(&self) -> Result<KeyPair, Error> {
        stir_generator()?;
        let key = kem::DecapsulationKey::generate(algorithm(*self)).map_err(no_randomness)?;
        let public = key.encapsulation_key().map_err(no_randomness)?;
        Ok(KeyPair {
            public: public.key_bytes().map_err(no_randomness)?.as_ref().to_vec(),
            private: Box::new(MlKemKey {
                set: *self,
                encoded: key.key_bytes().map_err(no_randomness)?.as_ref().into(),
            }),
        })
    }

    fn answer(
        &self,
        offer: &[u8],
        _: &dyn Fn() -> Result<KeyPair, Error>,
        answer: &mut Vec<u8>,
        secret: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let key = kem::EncapsulationKey::new(algorithm(*self), offer).map_err(invalid)?;
        stir_generator()?;
        let (ciphertext, shared) = key.encapsulate().map_err(invalid)?;
        answer.extend_from_slice(ciphertext.as_ref());
        secret.extend_from_slice(shared.as_ref());
        Ok(())
    }
}

/// A key taken off aws-lc's heap, so that it can wait where core dumps do not reach.
pub(crate) struct MlKemKey {
    set: MlKem,
    pub(crate) encoded: SecretBox<[u8]>,
}

impl PrivateKey for MlKemKey {
    fn finish(self: Box<Self>, share: &[u8], secret: &mut Vec<u8>) -> Result<(), Error> {
        let key =
            kem::DecapsulationKey::new(algorithm(self.set), &self.encoded).map_err(invalid)?;
        secret.extend_from_slice(key.decapsulate(share.into()).map_err(invalid)?.as_ref());
        Ok(())
    }
}

/// Stirs this thread's generator once after each restore, or every time if one would go unnoticed.
fn stir_generator() -> Result<(), Error> {
    thread_local!(static STIRRED_IN: Cell<Option<u64>> = const { Cell::new(None) });
    clones::check();
    let generation = clones::generation();
    if generation.is_none() || generation != STIRRED_IN.get() {
        weftls_os::stir_generator(aws_lc_rs::rand::fill).map_err(no_randomness)?;
        STIRRED_IN.set(generation);
    }
    Ok(())
}

fn algorithm(set: MlKem) -> &'static kem::Algorithm {
    match set {
        MlKem::K768 => &kem::ML_KEM_768,
        MlKem::K1024 => &kem::ML_KEM_1024,
    }
}

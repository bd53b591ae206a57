//! X25519 and ML-KEM-768 from graviola, on the processors that it supports.
//!
//! Its keys are plain values, so they can wait in memory that core dumps leave out, and its
//! ML-KEM key keeps the expanded matrix, which more than halves decapsulation. It wipes its keys,
//! but not the copies that moving them makes, nor what it works out, so the stack is wiped here.

use graviola::key_agreement::{mlkem768, x25519};
use weftls_os::{SecretBox, fill_random, wiping_stack};

use crate::algorithm::{Algorithm, KeyPair, PrivateKey};
use crate::error::{Error, invalid, no_randomness};

/// Anything else in graviola panics on a processor that it does not support.
pub(crate) fn is_supported() -> bool {
    // Its X25519 needs this too, which its own check leaves out.
    #[cfg(target_arch = "x86_64")]
    if !is_x86_feature_detected!("bmi2") {
        return false;
    }
    graviola::util::is_cpu_supported()
}

pub(crate) struct X25519;

impl Algorithm for X25519 {
    fn name(&self) -> &'static str {
        "graviola"
    }

    fn may_be_prepared(&self) -> bool {
        true
    }

    fn generate(&self) -> Result<KeyPair, Error> {
        generate_x25519(|key| Box::new(key))
    }
}

/// `wrap` decides whose code the key will agree with.
pub(super) fn generate_x25519(
    wrap: impl FnOnce(SecretBox<x25519::StaticPrivateKey>) -> Box<dyn PrivateKey>,
) -> Result<KeyPair, Error> {
    wiping_stack::<X25519_STACK, _>(|| {
        let mut scalar = [0; 32];
        fill_random(&mut scalar).map_err(no_randomness)?;
        let key = SecretBox::new(x25519::StaticPrivateKey::from_array(&scalar));
        Ok(KeyPair {
            public: key.public_key().as_bytes().to_vec(),
            private: wrap(key),
        })
    })
}

impl PrivateKey for SecretBox<x25519::StaticPrivateKey> {
    fn finish(self: Box<Self>, share: &[u8], secret: &mut Vec<u8>) -> Result<(), Error> {
        wiping_stack::<X25519_STACK, _>(|| {
            let point = x25519::PublicKey::try_from_slice(share).map_err(invalid)?;
            secret.extend_from_slice(&self.diffie_hellman(&point).map_err(invalid)?.0);
            Ok(())
        })
    }
}

pub(crate) struct MlKem768;

impl Algorithm for MlKem768 {
    fn name(&self) -> &'static str {
        "graviola"
    }

    fn may_be_prepared(&self) -> bool {
        true
    }

    fn generate(&self) -> Result<KeyPair, Error> {
        wiping_stack::<ML_KEM_KEYGEN_STACK, _>(|| {
            let mut seed = [0; 64];
            fill_random(&mut seed).map_err(no_randomness)?;
            let key = SecretBox::new(mlkem768::DecapKey::keygen_internal(&seed));
            Ok(KeyPair {
                public: key.encapsulation_key().as_bytes().to_vec(),
                private: Box::new(key),
            })
        })
    }

    fn answer(
        &self,
        offer: &[u8],
        _: &dyn Fn() -> Result<KeyPair, Error>,
        answer: &mut Vec<u8>,
        secret: &mut Vec<u8>,
    ) -> Result<(), Error> {
        wiping_stack::<ML_KEM_STACK, _>(|| {
            let offer = offer.try_into().map_err(invalid)?;
            let key = mlkem768::EncapKey::from_bytes(offer).map_err(invalid)?;
            let mut message = mlkem768::Message([0; 32]);
            fill_random(&mut message.0).map_err(no_randomness)?;
            let (shared, ciphertext) = key.encaps_internal(message);
            answer.extend_from_slice(ciphertext.as_ref());
            secret.extend_from_slice(shared.as_ref());
            Ok(())
        })
    }
}

impl PrivateKey for SecretBox<mlkem768::DecapKey> {
    fn finish(self: Box<Self>, share: &[u8], secret: &mut Vec<u8>) -> Result<(), Error> {
        wiping_stack::<ML_KEM_STACK, _>(|| {
            let ciphertext = <[u8; _]>::try_from(share).map_err(invalid)?.into();
            secret.extend_from_slice(self.into_inner().decaps(&ciphertext).as_ref());
            Ok(())
        })
    }
}

// A little more than a release build uses. CI checks that.
pub(super) const X25519_STACK: usize = SLACK * SLACK * (8 << 10);
const ML_KEM_STACK: usize = SLACK * (52 << 10);
const ML_KEM_KEYGEN_STACK: usize = SLACK * (96 << 10);
/// For code that is not optimised. X25519 gets it twice, since our ladder then takes 40 KiB.
const SLACK: usize = if cfg!(debug_assertions) { 3 } else { 1 };

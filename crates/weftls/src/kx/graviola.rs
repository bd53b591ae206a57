//! X25519 and ML-KEM-768 from graviola, on the processors that it supports.
//!
//! Its keys are plain values, so they can wait in memory that core dumps leave out, and its
//! ML-KEM key keeps the expanded matrix, which more than halves decapsulation.

use graviola::key_agreement::{mlkem768, x25519};
use rustls::Error;
use weftls_os::SecretBox;

use super::part::{Curve, KeyPair, MlKem, Part, Private, invalid};

/// Anything else in graviola panics on a processor that it does not support.
pub(super) fn has(part: Part) -> bool {
    // Its X25519 needs this too, which its own check leaves out.
    #[cfg(target_arch = "x86_64")]
    if !is_x86_feature_detected!("bmi2") {
        return false;
    }
    matches!(part, Part::Ecdh(Curve::X25519) | Part::MlKem(MlKem::K768))
        && graviola::util::is_cpu_supported()
}

pub(super) enum Key {
    X25519(SecretBox<x25519::StaticPrivateKey>),
    MlKem768(SecretBox<mlkem768::DecapKey>),
}

impl Key {
    pub(super) fn generate(part: Part) -> Option<KeyPair> {
        let (public, key) = match part {
            Part::Ecdh(_) => wiping_stack::<X25519_STACK, _>(|| {
                // aws-lc's generator can tell a cloned machine's copies apart before the kernel does.
                let mut scalar = [0; 32];
                aws_lc_rs::rand::fill(&mut scalar).ok()?;
                let key = SecretBox::new(x25519::StaticPrivateKey::from_array(&scalar));
                Some((key.public_key().as_bytes().to_vec(), Self::X25519(key)))
            }),
            _ => wiping_stack::<ML_KEM_KEYGEN_STACK, _>(|| {
                let key = SecretBox::new(mlkem768::DecapKey::generate().ok()?);
                let public = key.encapsulation_key().as_bytes().to_vec();
                Some((public, Self::MlKem768(key)))
            }),
        }?;
        let private = Private::Graviola(key);
        Some(KeyPair { public, private })
    }

    pub(super) fn finish(self, share: &[u8], secret: &mut Vec<u8>) -> Result<(), Error> {
        match self {
            Self::X25519(key) => wiping_stack::<X25519_STACK, _>(|| {
                let point = x25519::PublicKey::try_from_slice(share).map_err(invalid)?;
                secret.extend_from_slice(&key.diffie_hellman(&point).map_err(invalid)?.0);
                Ok(())
            }),
            Self::MlKem768(key) => wiping_stack::<ML_KEM_STACK, _>(|| {
                let ciphertext = <[u8; _]>::try_from(share).map_err(invalid)?.into();
                secret.extend_from_slice(key.into_inner().decaps(&ciphertext).as_ref());
                Ok(())
            }),
        }
    }
}

pub(super) fn encapsulate(
    offer: &[u8],
    answer: &mut Vec<u8>,
    secret: &mut Vec<u8>,
) -> Result<(), Error> {
    wiping_stack::<ML_KEM_STACK, _>(|| {
        let offer = offer.try_into().map_err(invalid)?;
        let key = mlkem768::EncapKey::from_bytes(offer).map_err(invalid)?;
        let (shared, ciphertext) = key.encaps().map_err(|_| Error::FailedToGetRandomBytes)?;
        answer.extend_from_slice(ciphertext.as_ref());
        secret.extend_from_slice(shared.as_ref());
        Ok(())
    })
}

/// graviola wipes its keys, but not the copies that moving them makes, nor what it works out.
fn wiping_stack<const DEPTH: usize, T>(work: impl FnOnce() -> T) -> T {
    #[inline(never)]
    fn in_own_frame<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
    let output = in_own_frame(work);
    zeroize::zeroize_stack::<DEPTH>();
    output
}

// A little more than a release build uses. CI checks that.
const X25519_STACK: usize = SLACK * (8 << 10);
const ML_KEM_STACK: usize = SLACK * (52 << 10);
const ML_KEM_KEYGEN_STACK: usize = SLACK * (96 << 10);
/// For code that is not optimised.
const SLACK: usize = if cfg!(debug_assertions) { 3 } else { 1 };

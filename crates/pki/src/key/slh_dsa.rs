//! SLH-DSA as RFC 9909 uses it: pure, with an empty context, and keys as FIPS 205's raw bytes.

use std::sync::Arc;

use fips205::traits::{SerDes, Signer, Verifier};
use zeroize::Zeroizing;

use super::Secret;
use super::random::Random;
use crate::Algorithm;

macro_rules! parameter_sets {
    ($($algorithm:ident => $set:ident,)*) => {
        pub(super) fn generate(algorithm: Algorithm) -> Option<Zeroizing<Vec<u8>>> {
            match algorithm {
                $(Algorithm::$algorithm => {
                    let (_, secret) = fips205::$set::try_keygen_with_rng(&mut Random).ok()?;
                    Some(Zeroizing::new(Zeroizing::new(secret.into_bytes()).to_vec()))
                })*
                _ => None,
            }
        }

        pub(super) fn load(algorithm: Algorithm, secret: &[u8]) -> Option<Arc<dyn Secret>> {
            match algorithm {
                $(Algorithm::$algorithm => {
                    let key = fips205::$set::PrivateKey::try_from_bytes(secret.try_into().ok()?);
                    Some(Arc::new(key.ok()?))
                })*
                _ => None,
            }
        }

        pub(super) fn verify(algorithm: Algorithm, key: &[u8], message: &[u8], signature: &[u8]) -> bool {
            match algorithm {
                $(Algorithm::$algorithm => match (key.try_into(), signature.try_into()) {
                    (Ok(key), Ok(signature)) => fips205::$set::PublicKey::try_from_bytes(key)
                        .is_ok_and(|key| key.verify(message, signature, b"")),
                    _ => false,
                },)*
                _ => false,
            }
        }

        $(impl Secret for fips205::$set::PrivateKey {
            fn public_key(&self) -> Vec<u8> {
                self.get_public_key().into_bytes().to_vec()
            }

            fn sign(&self, message: &[u8]) -> Option<Vec<u8>> {
                let hedged = true;
                Some(self.try_sign(message, b"", hedged).ok()?.to_vec())
            }
        })*
    };
}

parameter_sets! {
    SlhDsaSha2_128s => slh_dsa_sha2_128s,
    SlhDsaSha2_128f => slh_dsa_sha2_128f,
    SlhDsaSha2_192s => slh_dsa_sha2_192s,
    SlhDsaSha2_192f => slh_dsa_sha2_192f,
    SlhDsaSha2_256s => slh_dsa_sha2_256s,
    SlhDsaSha2_256f => slh_dsa_sha2_256f,
    SlhDsaShake128s => slh_dsa_shake_128s,
    SlhDsaShake128f => slh_dsa_shake_128f,
    SlhDsaShake192s => slh_dsa_shake_192s,
    SlhDsaShake192f => slh_dsa_shake_192f,
    SlhDsaShake256s => slh_dsa_shake_256s,
    SlhDsaShake256f => slh_dsa_shake_256f,
}

//! FN-DSA-512 over the raw message with an empty context, in the `fn-dsa` crate's encodings.

use std::sync::{Arc, Mutex};

use fn_dsa::{
    DOMAIN_NONE, FN_DSA_LOGN_512 as LOGN, HASH_ID_RAW, KeyPairGenerator, KeyPairGenerator512,
    SigningKey, SigningKey512, VerifyingKey, VerifyingKey512,
};
use rand_core::OsRng;
use zeroize::Zeroizing;

use super::Secret;
use super::random::Random;

pub(super) fn generate() -> Zeroizing<Vec<u8>> {
    let mut secret = Zeroizing::new(vec![0; fn_dsa::sign_key_size(LOGN)]);
    let mut public = [0; fn_dsa::vrfy_key_size(LOGN)];
    KeyPairGenerator512::default().keygen(LOGN, &mut Random, &mut secret, &mut public);
    secret
}

pub(super) fn load(secret: &[u8]) -> Option<Arc<dyn Secret>> {
    let decoded = Box::new(SigningKey512::decode(secret)?);
    let mut public = vec![0; fn_dsa::vrfy_key_size(LOGN)];
    decoded.to_verifying_key(&mut public);
    Some(Arc::new(Key {
        encoded: Zeroizing::new(secret.to_vec()),
        decoded: Mutex::new(decoded),
        public,
    }))
}

pub(super) fn verify(key: &[u8], message: &[u8], signature: &[u8]) -> bool {
    VerifyingKey512::decode(key)
        .is_some_and(|key| key.verify(signature, &DOMAIN_NONE, &HASH_ID_RAW, message))
}

struct Key {
    encoded: Zeroizing<Vec<u8>>,
    /// Holds the signer's scratch space too, hence the lock.
    decoded: Mutex<Box<SigningKey512>>,
    public: Vec<u8>,
}

impl Secret for Key {
    fn public_key(&self) -> Vec<u8> {
        self.public.clone()
    }

    fn sign(&self, message: &[u8]) -> Option<Vec<u8>> {
        let sign = |key: &mut SigningKey512| {
            let mut signature = vec![0; fn_dsa::signature_size(LOGN)];
            key.sign(
                &mut OsRng,
                &DOMAIN_NONE,
                &HASH_ID_RAW,
                message,
                &mut signature,
            )?;
            Some(signature)
        };
        match self.decoded.try_lock() {
            Ok(mut key) => sign(&mut key),
            // Decoding a second copy is quicker than waiting for another thread's signature.
            Err(_) => sign(&mut SigningKey512::decode(&self.encoded)?),
        }
    }
}

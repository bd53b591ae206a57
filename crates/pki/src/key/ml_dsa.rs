//! ML-DSA keys. rustls can load them, but expands each anew for every algorithm that it tries first.

use std::sync::Arc;

use aws_lc_rs::signature::{self, KeyPair, PqdsaKeyPair, PqdsaSigningAlgorithm};

use super::Secret;
use crate::Algorithm;

pub(super) fn parameters(algorithm: Algorithm) -> &'static PqdsaSigningAlgorithm {
    match algorithm {
        Algorithm::MlDsa44 => &signature::ML_DSA_44_SIGNING,
        Algorithm::MlDsa65 => &signature::ML_DSA_65_SIGNING,
        _ => &signature::ML_DSA_87_SIGNING,
    }
}

pub(super) fn load(algorithm: Algorithm, pkcs8: &[u8]) -> Option<Arc<dyn Secret>> {
    Some(Arc::new(
        PqdsaKeyPair::from_pkcs8(parameters(algorithm), pkcs8).ok()?,
    ))
}

impl Secret for PqdsaKeyPair {
    fn public_key(&self) -> Vec<u8> {
        KeyPair::public_key(self).as_ref().to_vec()
    }

    fn sign(&self, message: &[u8]) -> Option<Vec<u8>> {
        let mut signature = vec![0; self.algorithm().signature_len()];
        let length = PqdsaKeyPair::sign(self, message, &mut signature).ok()?;
        (length == signature.len()).then_some(signature)
    }
}

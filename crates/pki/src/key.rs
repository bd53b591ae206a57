//! Long-term keys. rustls signs and verifies what it can; the submodules add the rest.

mod encrypted;
mod envelope;
mod fn_dsa;
mod lula;
mod ml_dsa;
mod private;
mod public;
mod random;
mod slh_dsa;

use std::fmt;
use std::sync::Arc;

use rustls::sign::{Signer, SigningKey};
use rustls::{SignatureAlgorithm, SignatureScheme};
use rustls_pki_types::SubjectPublicKeyInfoDer;

pub use encrypted::Passphrase;
pub use private::PrivateKey;
pub use public::PublicKey;
pub(crate) use public::{split_spki, verifiers};

use crate::{Algorithm, asn1};

/// A secret key that rustls does not load.
trait Secret: Send + Sync {
    fn public_key(&self) -> Vec<u8>;
    fn sign(&self, message: &[u8]) -> Option<Vec<u8>>;
}

/// Presents a [`Secret`] to rustls.
#[derive(Clone)]
struct AddedKey {
    algorithm: Algorithm,
    secret: Arc<dyn Secret>,
}

impl SigningKey for AddedKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered
            .contains(&self.scheme())
            .then(|| Box::new(self.clone()) as _)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        let id = asn1::sequence(&[&self.algorithm.key_id()]);
        Some(asn1::sequence(&[&id, &asn1::bits(&self.secret.public_key())]).into())
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        // Only TLS 1.2 asks. rustls answers the same for its own ML-DSA keys.
        SignatureAlgorithm::Unknown(0)
    }
}

impl Signer for AddedKey {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        self.secret
            .sign(message)
            .ok_or_else(|| rustls::Error::General(format!("{} signing failed", self.algorithm)))
    }

    fn scheme(&self) -> SignatureScheme {
        self.algorithm.tls_schemes()[0]
    }
}

impl fmt::Debug for AddedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SigningKey").field(&self.algorithm).finish()
    }
}

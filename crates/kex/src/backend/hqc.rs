//! HQC, from `weftls-hqc`, which has kernels of its own for each processor.

use weftls_hqc::{DecapsulationKey, EncapsulationKey, Params};

use crate::algorithm::{Algorithm, KeyPair, PrivateKey};
use crate::error::{Error, invalid, no_randomness};

impl Algorithm for Params {
    fn name(&self) -> &'static str {
        "weftls-hqc"
    }

    fn may_be_prepared(&self) -> bool {
        true
    }

    fn generate(&self) -> Result<KeyPair, Error> {
        let key = DecapsulationKey::generate(*self).map_err(no_randomness)?;
        Ok(KeyPair {
            public: key.encapsulation_key().as_bytes().to_vec(),
            private: Box::new(key),
        })
    }

    fn answer(
        &self,
        offer: &[u8],
        _: &dyn Fn() -> Result<KeyPair, Error>,
        answer: &mut Vec<u8>,
        secret: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let key = EncapsulationKey::from_bytes(*self, offer).map_err(invalid)?;
        let (ciphertext, shared) = key.encapsulate().map_err(no_randomness)?;
        answer.extend_from_slice(&ciphertext);
        secret.extend_from_slice(shared.as_bytes());
        Ok(())
    }
}

impl PrivateKey for DecapsulationKey {
    fn finish(self: Box<Self>, share: &[u8], secret: &mut Vec<u8>) -> Result<(), Error> {
        secret.extend_from_slice(self.decapsulate(share).map_err(invalid)?.as_bytes());
        Ok(())
    }
}

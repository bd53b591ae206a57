//! X25519 with our own AVX-512 IFMA ladder for the agreement.
//!
//! Key pairs still come from graviola, whose table of multiples of the base point beats any ladder.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use graviola::key_agreement::x25519::StaticPrivateKey;
use weftls_os::{SecretBox, wiping_stack};

use super::graviola::{X25519_STACK, generate_x25519};
use crate::algorithm::{Algorithm, KeyPair, PrivateKey};
use crate::error::{Error, invalid};
use crate::x25519::{Ifma, x25519};

impl Algorithm for Ifma {
    fn name(&self) -> &'static str {
        "avx512-ifma"
    }

    fn may_be_prepared(&self) -> bool {
        true
    }

    fn generate(&self) -> Result<KeyPair, Error> {
        generate_x25519(|scalar| {
            Box::new(Key {
                ifma: *self,
                scalar,
            })
        })
    }
}

pub(crate) struct Key {
    pub(crate) ifma: Ifma,
    pub(crate) scalar: SecretBox<StaticPrivateKey>,
}

impl PrivateKey for Key {
    fn finish(self: Box<Self>, share: &[u8], secret: &mut Vec<u8>) -> Result<(), Error> {
        wiping_stack::<X25519_STACK, _>(|| {
            let point = share.try_into().map_err(invalid)?;
            let shared = x25519(self.ifma, &self.scalar.as_bytes(), point);
            // RFC 8446, section 7.4.2: zero comes from a point of small order, and must be refused.
            if verify_slices_are_equal(&shared, &[0; 32]).is_ok() {
                return Err(Error::InvalidShare);
            }
            secret.extend_from_slice(&shared);
            Ok(())
        })
    }
}

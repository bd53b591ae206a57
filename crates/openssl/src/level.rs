//! The three parameter sets of ML-DSA.

use std::ffi::CStr;

use aws_lc_rs::signature::{self, PqdsaSigningAlgorithm, PqdsaVerificationAlgorithm};
use weftls_looma::ParameterSet;

pub(crate) struct Level {
    /// OpenSSL's name for both the key and the signature.
    pub(crate) name: &'static CStr,
    /// Its TLS `SignatureScheme`.
    pub(crate) scheme: u16,
    pub(crate) strength: u16,
    pub(crate) public_len: u16,
    pub(crate) signature_len: u16,
    pub(crate) signing: &'static PqdsaSigningAlgorithm,
    verifying: &'static PqdsaVerificationAlgorithm,
    /// The last number of its object identifier.
    oid_end: u8,
}

impl Level {
    /// A public key as certificates hold it (RFC 9881). The key itself is the last part.
    pub(crate) fn spki(&self, public: &[u8]) -> Box<[u8]> {
        let whole_len = (self.public_len + 18).to_be_bytes();
        let bits_len = (self.public_len + 1).to_be_bytes();
        // A sequence that holds the identifier 2.16.840.1.101.3.4.3.N, without N.
        let algorithm = b"\x30\x0b\x06\x09\x60\x86\x48\x01\x65\x03\x04\x03";
        let parts: [&[u8]; _] = [
            &[0x30, 0x82],
            &whole_len,
            algorithm,
            &[self.oid_end],
            &[3, 0x82],
            &bits_len,
            &[0],
            public,
        ];
        parts.concat().into()
    }

    /// Checks an ordinary signature, with an empty context string.
    pub(crate) fn verifies(&self, spki: &[u8], message: &[u8], signature: &[u8]) -> bool {
        let key = signature::UnparsedPublicKey::new(self.verifying, spki);
        key.verify(message, signature).is_ok()
    }

    pub(crate) fn looma_set(&self) -> ParameterSet {
        ParameterSet::for_strength(self.strength)
    }
}

pub(crate) static LEVELS: [Level; 3] = [
    Level {
        name: c"ML-DSA-44",
        scheme: 0x0904,
        strength: 128,
        public_len: 1312,
        signature_len: 2420,
        signing: &signature::ML_DSA_44_SIGNING,
        verifying: &signature::ML_DSA_44,
        oid_end: 17,
    },
    Level {
        name: c"ML-DSA-65",
        scheme: 0x0905,
        strength: 192,
        public_len: 1952,
        signature_len: 3309,
        signing: &signature::ML_DSA_65_SIGNING,
        verifying: &signature::ML_DSA_65,
        oid_end: 18,
    },
    Level {
        name: c"ML-DSA-87",
        scheme: 0x0906,
        strength: 256,
        public_len: 2592,
        signature_len: 4627,
        signing: &signature::ML_DSA_87_SIGNING,
        verifying: &signature::ML_DSA_87,
        oid_end: 19,
    },
];

#[cfg(test)]
mod tests {
    use aws_lc_rs::encoding::AsDer;
    use aws_lc_rs::signature::{KeyPair, PqdsaKeyPair};

    use super::*;

    #[test]
    fn the_lengths_and_the_encoding_are_those_of_another_library() {
        for level in &LEVELS {
            let key = PqdsaKeyPair::from_seed(level.signing, &[7; 32]).unwrap();
            let public = key.public_key();
            assert_eq!(
                *level.spki(public.as_ref()),
                *public.as_der().unwrap().as_ref()
            );
            assert_eq!(level.signing.signature_len(), level.signature_len.into());
        }
    }
}

//! The `hkdf` and `hmac` crates, as rustls wants them.
//!
//! A handshake derives some thirty short secrets on each side. For those, aws-lc spends longer on
//! its contexts than on hashing.

use hmac::{Hmac, KeyInit, Mac};
use rustls::crypto::hmac::Tag;
use rustls::crypto::tls13::{Hkdf, HkdfExpander, OkmBlock, OutputLengthError};
use sha2::Sha256;
use zeroize::{Zeroize, Zeroizing};

pub(super) struct HkdfSha256;

impl Hkdf for HkdfSha256 {
    fn extract_from_zero_ikm(&self, salt: Option<&[u8]>) -> Box<dyn HkdfExpander> {
        self.extract_from_secret(salt, &[0; HASH_LEN])
    }

    fn extract_from_secret(&self, salt: Option<&[u8]>, secret: &[u8]) -> Box<dyn HkdfExpander> {
        let (mut key, expander) = hkdf::Hkdf::extract(salt, secret);
        key.as_mut_slice().zeroize();
        Box::new(Expander(expander))
    }

    fn expander_for_okm(&self, okm: &OkmBlock) -> Box<dyn HkdfExpander> {
        // HMAC pads its key with zeros, so this changes nothing and makes the length infallible.
        let mut key = Zeroizing::new([0; OkmBlock::MAX_LEN]);
        key[..okm.as_ref().len()].copy_from_slice(okm.as_ref());
        Box::new(Expander(
            hkdf::Hkdf::from_prk(&*key).expect("longer than a hash"),
        ))
    }

    fn hmac_sign(&self, key: &OkmBlock, message: &[u8]) -> Tag {
        let hmac = Hmac::<Sha256>::new_from_slice(key.as_ref()).expect("HMAC takes any length");
        Tag::new(hmac.chain_update(message).finalize().as_bytes())
    }
}

struct Expander(hkdf::Hkdf<Sha256>);

impl HkdfExpander for Expander {
    fn expand_slice(&self, info: &[&[u8]], output: &mut [u8]) -> Result<(), OutputLengthError> {
        self.0
            .expand_multi_info(info, output)
            .map_err(|_| OutputLengthError)
    }

    fn expand_block(&self, info: &[&[u8]]) -> OkmBlock {
        let mut block = Zeroizing::new([0; HASH_LEN]);
        self.expand_slice(info, &mut *block)
            .expect("one block is within the limit");
        OkmBlock::new(&*block)
    }

    fn hash_len(&self) -> usize {
        HASH_LEN
    }
}

const HASH_LEN: usize = 32;

#[cfg(test)]
mod tests {
    use rustls::crypto::aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256;

    use super::*;

    #[test]
    fn the_key_schedule_equals_the_providers() {
        let stock = TLS13_AES_128_GCM_SHA256.tls13().unwrap().hkdf_provider;
        let mut random = fastrand::Rng::with_seed(5869);
        let mut bytes = |length: usize| (0..length).map(|_| random.u8(..)).collect::<Vec<_>>();
        for length in 0..150 {
            let (salt, secret, info) = (bytes(length), bytes(length + 1), bytes(length));
            let salt = (length % 2 == 0).then_some(&salt[..]);
            let derive = |hkdf: &dyn Hkdf| {
                let block = hkdf
                    .extract_from_secret(salt, &secret)
                    .expand_block(&[&info, b"x"]);
                let mut output = vec![0; length + 1];
                hkdf.expander_for_okm(&block)
                    .expand_slice(&[&info], &mut output)
                    .unwrap();
                output.extend(hkdf.hmac_sign(&block, &info).as_ref());
                output.extend(hkdf.extract_from_zero_ikm(salt).expand_block(&[]).as_ref());
                output
            };
            assert_eq!(derive(&HkdfSha256), derive(stock));
        }
        for length in [255 * HASH_LEN, 255 * HASH_LEN + 1] {
            let longest = |hkdf: &dyn Hkdf| {
                let (expander, mut output) = (hkdf.extract_from_zero_ikm(None), vec![0; length]);
                expander
                    .expand_slice(&[], &mut output)
                    .ok()
                    .map(|()| output)
            };
            assert_eq!(longest(&HkdfSha256), longest(stock));
        }
    }
}

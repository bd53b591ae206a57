//! HKDF (RFC 5869) and HMAC (RFC 2104), straight on SHA-256's compression function.
//!
//! A handshake derives some thirty secrets of a block each. For those, aws-lc and the `hkdf` crate
//! spend about as long on their contexts as on hashing.

use rustls::crypto::hmac::Tag;
use rustls::crypto::tls13::{Hkdf, HkdfExpander, OkmBlock, OutputLengthError};
use sha2::block_api::compress256;
use sha2::{Digest, Sha256};
use zeroize::Zeroize;

pub(super) struct HkdfSha256;

impl Hkdf for HkdfSha256 {
    fn extract_from_zero_ikm(&self, salt: Option<&[u8]>) -> Box<dyn HkdfExpander> {
        self.extract_from_secret(salt, &[0; HASH_LEN])
    }

    fn extract_from_secret(&self, salt: Option<&[u8]>, secret: &[u8]) -> Box<dyn HkdfExpander> {
        let key = HmacKey::new(salt.unwrap_or_default()).sign([secret]);
        Box::new(HmacKey::new(key.digest()))
    }

    fn expander_for_okm(&self, okm: &OkmBlock) -> Box<dyn HkdfExpander> {
        Box::new(HmacKey::new(okm.as_ref()))
    }

    fn hmac_sign(&self, key: &OkmBlock, message: &[u8]) -> Tag {
        Tag::new(HmacKey::new(key.as_ref()).sign([message]).digest())
    }
}

impl HkdfExpander for HmacKey {
    fn expand_slice(&self, info: &[&[u8]], output: &mut [u8]) -> Result<(), OutputLengthError> {
        if output.len() > 255 * HASH_LEN {
            return Err(OutputLengthError);
        }
        let mut previous: &[u8] = &[];
        for (chunk, counter) in output.chunks_mut(HASH_LEN).zip(1..=255) {
            let counter = [counter];
            let parts = [previous].into_iter().chain(info.iter().copied());
            let block = self.sign(parts.chain([&counter[..]]));
            chunk.copy_from_slice(&block.digest()[..chunk.len()]);
            previous = chunk;
        }
        Ok(())
    }

    fn expand_block(&self, info: &[&[u8]]) -> OkmBlock {
        OkmBlock::new(self.sign(info.iter().copied().chain([&[1][..]])).digest())
    }

    fn hash_len(&self) -> usize {
        HASH_LEN
    }
}

/// SHA-256's state after each of the two padded keys.
struct HmacKey {
    inner: [u32; 8],
    outer: [u32; 8],
}

impl HmacKey {
    fn new(key: &[u8]) -> Self {
        if key.len() > BLOCK_LEN {
            return Self::new(&Sha256::digest(key));
        }
        let mut block = Block([0; BLOCK_LEN]);
        block.0[..key.len()].copy_from_slice(key);
        let (mut inner, mut outer) = (SHA256_IV, SHA256_IV);
        for (state, change) in [(&mut inner, 0x36), (&mut outer, 0x36 ^ 0x5c)] {
            block.0.iter_mut().for_each(|byte| *byte ^= change);
            block.compress_into(state);
        }
        Self { inner, outer }
    }

    /// The tag is the block's [`digest`](Block::digest).
    fn sign<'a>(&self, parts: impl IntoIterator<Item = &'a [u8]>) -> Block {
        let (mut state, mut block, mut len) = (self.inner, Block([0; BLOCK_LEN]), 0);
        for mut part in parts {
            while !part.is_empty() {
                let room = &mut block.0[len % BLOCK_LEN..];
                let count = room.len().min(part.len());
                room[..count].copy_from_slice(&part[..count]);
                (part, len) = (&part[count..], len + count);
                if len % BLOCK_LEN == 0 {
                    block.compress_into(&mut state);
                    block.0 = [0; BLOCK_LEN];
                }
            }
        }
        block.finish(&mut state, len);
        state = self.outer;
        block.finish(&mut state, HASH_LEN);
        state.zeroize();
        block
    }
}

impl Drop for HmacKey {
    fn drop(&mut self) {
        self.inner.zeroize();
        self.outer.zeroize();
    }
}

/// A block of SHA-256's input, with zeros after what has been written.
struct Block([u8; BLOCK_LEN]);

impl Block {
    /// Pads the end of a message that has `len` bytes after its key, and becomes the digest.
    fn finish(&mut self, state: &mut [u32; 8], len: usize) {
        const LENGTH_AT: usize = BLOCK_LEN - 8;
        self.0[len % BLOCK_LEN] = 0x80;
        if len % BLOCK_LEN >= LENGTH_AT {
            self.compress_into(state);
            self.0 = [0; BLOCK_LEN];
        }
        let bits = 8 * (BLOCK_LEN + len) as u64;
        self.0[LENGTH_AT..].copy_from_slice(&bits.to_be_bytes());
        self.compress_into(state);
        self.0 = [0; BLOCK_LEN];
        for (bytes, word) in self.0.as_chunks_mut().0.iter_mut().zip(state) {
            *bytes = word.to_be_bytes();
        }
    }

    fn digest(&self) -> &[u8] {
        &self.0[..HASH_LEN]
    }

    fn compress_into(&self, state: &mut [u32; 8]) {
        compress256(state, std::slice::from_ref(&self.0));
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // `zeroize` would store one byte at a time.
        self.0 = [0; BLOCK_LEN];
        zeroize::optimization_barrier(&self.0);
    }
}

const HASH_LEN: usize = 32;
const BLOCK_LEN: usize = 64;
/// FIPS 180-4, section 5.3.3.
const SHA256_IV: [u32; 8] = [
    0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19,
];

#[cfg(test)]
mod tests {
    use rustls::crypto::aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256;

    use super::*;

    #[test]
    fn the_key_schedule_equals_the_providers() {
        let stock = TLS13_AES_128_GCM_SHA256.tls13().unwrap().hkdf_provider;
        let mut random = fastrand::Rng::with_seed(5869);
        let mut bytes = |length: usize| Vec::from_iter((0..length).map(|_| random.u8(..)));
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

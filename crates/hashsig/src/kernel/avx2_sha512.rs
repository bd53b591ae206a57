//! Four lanes of SHA-512 in AVX2 registers, for the leaves of keys with `n` = 32.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::avx2::Avx2;
use super::rounds::{self, Arithmetic};
use crate::message::Message;

impl Avx2 {
    /// The first halves of the digests of four equally long messages.
    pub(crate) fn sha512(
        self,
        midstate: &[u64; 8],
        messages: &[Message<'_, 128>; 4],
    ) -> [[u8; 32]; 4] {
        // SAFETY: the token proves AVX2.
        unsafe { sha512(Wide(self), midstate, messages) }
    }
}

#[derive(Clone, Copy)]
struct Wide(Avx2);

impl Arithmetic for Wide {
    type Word = u64;
    type Vector = __m256i;

    #[inline(always)]
    fn splat(self, word: u64) -> __m256i {
        // SAFETY: the token proves AVX2.
        unsafe { _mm256_set1_epi64x(word as i64) }
    }

    #[inline(always)]
    fn add(self, a: __m256i, b: __m256i) -> __m256i {
        // SAFETY: the token proves AVX2.
        unsafe { _mm256_add_epi64(a, b) }
    }

    #[inline(always)]
    fn xor(self, a: __m256i, b: __m256i) -> __m256i {
        self.0.xor(a, b)
    }

    #[inline(always)]
    fn and(self, a: __m256i, b: __m256i) -> __m256i {
        self.0.and(a, b)
    }

    #[inline(always)]
    fn shift_left(self, a: __m256i, bits: u32) -> __m256i {
        // SAFETY: the token proves AVX2.
        unsafe { _mm256_sllv_epi64(a, self.splat(bits.into())) }
    }

    #[inline(always)]
    fn shift_right(self, a: __m256i, bits: u32) -> __m256i {
        // SAFETY: the token proves AVX2.
        unsafe { _mm256_srlv_epi64(a, self.splat(bits.into())) }
    }
}

#[target_feature(enable = "avx2")]
fn sha512(v: Wide, midstate: &[u64; 8], messages: &[Message<'_, 128>; 4]) -> [[u8; 32]; 4] {
    let mut state = rounds::splat_all(v, midstate);
    for index in 0..messages[0].blocks() {
        let mut words = [[0_u64; 4]; 16];
        for (lane, message) in messages.iter().enumerate() {
            for (word, bytes) in words.iter_mut().zip(message.block(index).as_chunks().0) {
                word[lane] = u64::from_be_bytes(*bytes);
            }
        }
        // SAFETY: both types are plain bytes of the same size.
        let block: [__m256i; 16] = unsafe { transmute(words) };
        rounds::compress(v, &mut state, &block);
    }
    // SAFETY: both types are plain bytes of the same size.
    let state: [[u64; 4]; 8] = unsafe { transmute(state) };
    let mut digests = [[0; 32]; 4];
    for (lane, digest) in digests.iter_mut().enumerate() {
        for (bytes, word) in digest.as_chunks_mut().0.iter_mut().zip(state) {
            *bytes = word[lane].to_be_bytes();
        }
    }
    digests
}

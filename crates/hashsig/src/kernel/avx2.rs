//! Eight lanes in AVX2 registers.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::Kernel;
use super::rounds::{self, Arithmetic};
use super::sliced::{self, Lanes};
use crate::jobs::Jobs;
use crate::message::{Message, Template};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Avx2(());

impl Avx2 {
    pub(crate) fn detect() -> Option<Self> {
        is_x86_feature_detected!("avx2").then_some(Self(()))
    }
}

impl Kernel for Avx2 {
    #[inline]
    fn run<const IN: usize, const OUT: usize>(
        self,
        template: &Template,
        buffer: &mut [u8],
        jobs: &mut impl Jobs,
        fewest: usize,
    ) {
        // SAFETY: the token proves AVX2.
        unsafe { run::<IN, OUT>(self, template, buffer, jobs, fewest) }
    }

    fn digest(self, midstate: &[u32; 8], messages: &[Message<'_, 64>], out: &mut [[u8; 32]]) {
        // SAFETY: the token proves AVX2.
        unsafe { digest(self, midstate, messages, out) }
    }
}

impl Arithmetic for Avx2 {
    type Word = u32;
    type Vector = __m256i;

    #[inline(always)]
    fn splat(self, word: u32) -> __m256i {
        // SAFETY: the token proves AVX2.
        unsafe { _mm256_set1_epi32(word as i32) }
    }

    #[inline(always)]
    fn add(self, a: __m256i, b: __m256i) -> __m256i {
        // SAFETY: the token proves AVX2.
        unsafe { _mm256_add_epi32(a, b) }
    }

    #[inline(always)]
    fn xor(self, a: __m256i, b: __m256i) -> __m256i {
        // SAFETY: the token proves AVX2.
        unsafe { _mm256_xor_si256(a, b) }
    }

    #[inline(always)]
    fn and(self, a: __m256i, b: __m256i) -> __m256i {
        // SAFETY: the token proves AVX2.
        unsafe { _mm256_and_si256(a, b) }
    }

    #[inline(always)]
    fn shift_left(self, a: __m256i, bits: u32) -> __m256i {
        // SAFETY: the token proves AVX2.
        unsafe { _mm256_sllv_epi32(a, self.splat(bits)) }
    }

    #[inline(always)]
    fn shift_right(self, a: __m256i, bits: u32) -> __m256i {
        // SAFETY: the token proves AVX2.
        unsafe { _mm256_srlv_epi32(a, self.splat(bits)) }
    }
}

impl Lanes<8> for Avx2 {
    #[inline(always)]
    fn load(self, words: [u32; 8]) -> __m256i {
        // SAFETY: both types are plain bytes of the same size.
        unsafe { transmute(words) }
    }

    #[inline(always)]
    fn gather(self, chunks: [&[u8; 16]; 8]) -> [__m256i; 4] {
        let mut rows = [[0; 16]; 8];
        for (lane, chunk) in chunks.into_iter().enumerate() {
            rows[row_of(lane)] = *chunk;
        }
        // SAFETY: the token proves AVX2, and both types are plain bytes of the same size.
        unsafe { transpose(swap_bytes(transmute::<[[u8; 16]; 8], [__m256i; 4]>(rows))) }
    }

    #[inline(always)]
    fn scatter(self, words: [__m256i; 4]) -> [[u8; 16]; 8] {
        // SAFETY: the token proves AVX2, and both types are plain bytes of the same size.
        let rows: [[u8; 16]; 8] = unsafe { transmute(swap_bytes(transpose(words))) };
        std::array::from_fn(|lane| rows[row_of(lane)])
    }

    #[inline(always)]
    fn compress(self, state: &mut [__m256i; 8], block: &[__m256i; 16]) {
        // SAFETY: the token proves AVX2.
        unsafe { compress(self, state, block) }
    }
}

#[target_feature(enable = "avx2")]
fn run<const IN: usize, const OUT: usize>(
    token: Avx2,
    template: &Template,
    buffer: &mut [u8],
    jobs: &mut impl Jobs,
    fewest: usize,
) {
    sliced::run::<8, IN, OUT>(token, template, buffer, jobs, fewest);
}

#[target_feature(enable = "avx2")]
fn digest(token: Avx2, midstate: &[u32; 8], messages: &[Message<'_, 64>], out: &mut [[u8; 32]]) {
    sliced::digest(token, midstate, messages, out);
}

#[inline(never)]
#[target_feature(enable = "avx2")]
fn compress(token: Avx2, state: &mut [__m256i; 8], block: &[__m256i; 16]) {
    rounds::compress(token, state, block);
}

/// Which 16 bytes of four vectors `transpose` moves to `lane`.
#[inline(always)]
fn row_of(lane: usize) -> usize {
    lane % 4 * 2 + lane / 4
}

/// Transposes the 4 x 4 words in each 128-bit column.
#[inline]
#[target_feature(enable = "avx2")]
fn transpose([a, b, c, d]: [__m256i; 4]) -> [__m256i; 4] {
    let (ab_low, ab_high) = (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
    let (cd_low, cd_high) = (_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
    [
        _mm256_unpacklo_epi64(ab_low, cd_low),
        _mm256_unpackhi_epi64(ab_low, cd_low),
        _mm256_unpacklo_epi64(ab_high, cd_high),
        _mm256_unpackhi_epi64(ab_high, cd_high),
    ]
}

#[inline]
#[target_feature(enable = "avx2")]
fn swap_bytes(mut vectors: [__m256i; 4]) -> [__m256i; 4] {
    let order = _mm_set_epi64x(0x0c0d0e0f_08090a0b, 0x04050607_00010203);
    for vector in &mut vectors {
        *vector = _mm256_shuffle_epi8(*vector, _mm256_broadcastsi128_si256(order));
    }
    vectors
}

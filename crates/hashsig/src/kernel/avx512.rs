//! Sixteen lanes in AVX-512 registers.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::Kernel;
use super::rounds::{self, Arithmetic};
use super::sliced::{self, Lanes};
use crate::jobs::Jobs;
use crate::message::{Message, Template};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Avx512(());

impl Avx512 {
    pub(crate) fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bw"))
            .then_some(Self(()))
    }

    /// Zen 4 does each operation as two of 256 bits, and is faster with SHA-NI.
    pub(crate) fn runs_in_halves(self) -> bool {
        // SAFETY: every x86-64 CPU has this instruction. Rust 1.89 still calls it unsafe.
        #[allow(unused_unsafe)]
        let [vendor, signature] = unsafe { [__cpuid(0), __cpuid(1)] };
        let family = (signature.eax >> 8 & 0xf) + (signature.eax >> 20 & 0xff);
        vendor.ebx.to_le_bytes() == *b"Auth" && family == 0x19
    }
}

impl Kernel for Avx512 {
    #[inline]
    fn run<const IN: usize, const OUT: usize>(
        self,
        template: &Template,
        buffer: &mut [u8],
        jobs: &mut impl Jobs,
        fewest: usize,
    ) {
        // SAFETY: the token proves AVX-512.
        unsafe { run::<IN, OUT>(self, template, buffer, jobs, fewest) }
    }

    fn digest(self, midstate: &[u32; 8], messages: &[Message<'_, 64>], out: &mut [[u8; 32]]) {
        // SAFETY: the token proves AVX-512.
        unsafe { digest(self, midstate, messages, out) }
    }
}

impl Arithmetic for Avx512 {
    type Word = u32;
    type Vector = __m512i;

    #[inline(always)]
    fn splat(self, word: u32) -> __m512i {
        // SAFETY: the token proves AVX-512.
        unsafe { _mm512_set1_epi32(word as i32) }
    }

    #[inline(always)]
    fn add(self, a: __m512i, b: __m512i) -> __m512i {
        // SAFETY: the token proves AVX-512.
        unsafe { _mm512_add_epi32(a, b) }
    }

    #[inline(always)]
    fn xor(self, a: __m512i, b: __m512i) -> __m512i {
        // SAFETY: the token proves AVX-512.
        unsafe { _mm512_xor_si512(a, b) }
    }

    #[inline(always)]
    fn and(self, a: __m512i, b: __m512i) -> __m512i {
        // SAFETY: the token proves AVX-512.
        unsafe { _mm512_and_si512(a, b) }
    }

    #[inline(always)]
    fn shift_left(self, a: __m512i, bits: u32) -> __m512i {
        // SAFETY: the token proves AVX-512.
        unsafe { _mm512_sllv_epi32(a, self.splat(bits)) }
    }

    #[inline(always)]
    fn shift_right(self, a: __m512i, bits: u32) -> __m512i {
        // SAFETY: the token proves AVX-512.
        unsafe { _mm512_srlv_epi32(a, self.splat(bits)) }
    }

    #[inline(always)]
    fn rotate_right(self, a: __m512i, bits: u32) -> __m512i {
        // SAFETY: the token proves AVX-512.
        unsafe { _mm512_rorv_epi32(a, self.splat(bits)) }
    }
}

impl Lanes<16> for Avx512 {
    #[inline(always)]
    fn load(self, words: [u32; 16]) -> __m512i {
        // SAFETY: both types are plain bytes of the same size.
        unsafe { transmute(words) }
    }

    #[inline(always)]
    fn gather(self, chunks: [&[u8; 16]; 16]) -> [__m512i; 4] {
        let mut rows = [[0; 16]; 16];
        for (lane, chunk) in chunks.into_iter().enumerate() {
            rows[row_of(lane)] = *chunk;
        }
        // SAFETY: the token proves AVX-512, and both types are plain bytes of the same size.
        unsafe { transpose(swap_bytes(transmute::<[[u8; 16]; 16], [__m512i; 4]>(rows))) }
    }

    #[inline(always)]
    fn scatter(self, words: [__m512i; 4]) -> [[u8; 16]; 16] {
        // SAFETY: the token proves AVX-512, and both types are plain bytes of the same size.
        let rows: [[u8; 16]; 16] = unsafe { transmute(swap_bytes(transpose(words))) };
        std::array::from_fn(|lane| rows[row_of(lane)])
    }

    #[inline(always)]
    fn compress(self, state: &mut [__m512i; 8], block: &[__m512i; 16]) {
        // SAFETY: the token proves AVX-512.
        unsafe { compress(self, state, block) }
    }
}

#[target_feature(enable = "avx512f,avx512bw")]
fn run<const IN: usize, const OUT: usize>(
    token: Avx512,
    template: &Template,
    buffer: &mut [u8],
    jobs: &mut impl Jobs,
    fewest: usize,
) {
    sliced::run::<16, IN, OUT>(token, template, buffer, jobs, fewest);
}

#[target_feature(enable = "avx512f,avx512bw")]
fn digest(token: Avx512, midstate: &[u32; 8], messages: &[Message<'_, 64>], out: &mut [[u8; 32]]) {
    sliced::digest(token, midstate, messages, out);
}

#[inline(never)]
#[target_feature(enable = "avx512f,avx512bw")]
fn compress(token: Avx512, state: &mut [__m512i; 8], block: &[__m512i; 16]) {
    rounds::compress(token, state, block);
}

/// Which 16 bytes of four vectors `transpose` moves to `lane`.
#[inline(always)]
fn row_of(lane: usize) -> usize {
    lane % 4 * 4 + lane / 4
}

/// Transposes the 4 x 4 words in each 128-bit column.
#[inline]
#[target_feature(enable = "avx512f,avx512bw")]
fn transpose([a, b, c, d]: [__m512i; 4]) -> [__m512i; 4] {
    let (ab_low, ab_high) = (_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b));
    let (cd_low, cd_high) = (_mm512_unpacklo_epi32(c, d), _mm512_unpackhi_epi32(c, d));
    [
        _mm512_unpacklo_epi64(ab_low, cd_low),
        _mm512_unpackhi_epi64(ab_low, cd_low),
        _mm512_unpacklo_epi64(ab_high, cd_high),
        _mm512_unpackhi_epi64(ab_high, cd_high),
    ]
}

#[inline]
#[target_feature(enable = "avx512f,avx512bw")]
fn swap_bytes(mut vectors: [__m512i; 4]) -> [__m512i; 4] {
    let order = _mm_set_epi64x(0x0c0d0e0f_08090a0b, 0x04050607_00010203);
    for vector in &mut vectors {
        *vector = _mm512_shuffle_epi8(*vector, _mm512_broadcast_i32x4(order));
    }
    vectors
}

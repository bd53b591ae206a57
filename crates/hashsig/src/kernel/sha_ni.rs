//! The x86 SHA extensions.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::Kernel;
use super::streamed::{self, Instructions};
use crate::jobs::Jobs;
use crate::message::{Message, Template};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ShaNi(());

impl ShaNi {
    pub(crate) fn detect() -> Option<Self> {
        (is_x86_feature_detected!("sha") && is_x86_feature_detected!("sse4.1")).then_some(Self(()))
    }

    /// The SHA instructions have only their old SSE encoding. After AVX code that did not clear up,
    /// such as aws-lc's ML-DSA, they run a third slower until someone does.
    #[inline]
    fn leave_avx_state(self) {
        if is_x86_feature_detected!("avx") {
            // SAFETY: the CPU has AVX.
            unsafe { _mm256_zeroupper() }
        }
    }
}

impl Kernel for ShaNi {
    #[inline]
    fn run<const IN: usize, const OUT: usize>(
        self,
        template: &Template,
        buffer: &mut [u8],
        jobs: &mut impl Jobs,
        fewest: usize,
    ) {
        self.leave_avx_state();
        // SAFETY: the token proves SHA and SSE4.1.
        unsafe { run::<IN, OUT>(self, template, buffer, jobs, fewest) }
    }

    fn digest(self, midstate: &[u32; 8], messages: &[Message<'_, 64>], out: &mut [[u8; 32]]) {
        self.leave_avx_state();
        // SAFETY: the token proves SHA and SSE4.1.
        unsafe { digest(self, midstate, messages, out) }
    }
}

impl Instructions for ShaNi {
    type Quad = __m128i;

    #[inline(always)]
    fn load(self, words: [u32; 4]) -> __m128i {
        // SAFETY: both types are plain bytes of the same size.
        unsafe { transmute(words) }
    }

    #[inline(always)]
    fn load_big_endian(self, bytes: &[u8; 16]) -> __m128i {
        // SAFETY: the token proves SHA and SSE4.1.
        unsafe { swap_bytes(from_bytes(bytes)) }
    }

    #[inline(always)]
    fn load_shifted(self, low: &[u8; 16], high: &[u8; 16]) -> [__m128i; 3] {
        // SAFETY: the token proves SHA and SSE4.1.
        unsafe {
            let (low, high) = (from_bytes(low), from_bytes(high));
            [
                swap_bytes(_mm_slli_si128::<6>(low)),
                swap_bytes(_mm_alignr_epi8::<10>(high, low)),
                swap_bytes(_mm_srli_si128::<10>(high)),
            ]
        }
    }

    #[inline(always)]
    fn add(self, a: __m128i, b: __m128i) -> __m128i {
        // SAFETY: the token proves SHA and SSE4.1.
        unsafe { _mm_add_epi32(a, b) }
    }

    #[inline(always)]
    fn to_state(self, &[a, b, c, d, e, f, g, h]: &[u32; 8]) -> [__m128i; 2] {
        [self.load([f, e, b, a]), self.load([h, g, d, c])]
    }

    #[inline(always)]
    fn to_digest(self, [abef, cdgh]: [__m128i; 2]) -> [[u8; 16]; 2] {
        // SAFETY: the token proves SHA and SSE4.1.
        unsafe {
            let reverse = _mm_set_epi64x(0x00010203_04050607, 0x08090a0b_0c0d0e0f);
            let abcd = _mm_shuffle_epi8(_mm_unpackhi_epi64(cdgh, abef), reverse);
            let efgh = _mm_shuffle_epi8(_mm_unpacklo_epi64(cdgh, abef), reverse);
            [to_bytes(abcd), to_bytes(efgh)]
        }
    }

    #[inline(always)]
    fn four_rounds(self, [abef, cdgh]: [__m128i; 2], words: __m128i) -> [__m128i; 2] {
        // SAFETY: the token proves SHA and SSE4.1.
        unsafe {
            let halfway = _mm_sha256rnds2_epu32(cdgh, abef, words);
            let later_words = _mm_shuffle_epi32::<0x0e>(words);
            [_mm_sha256rnds2_epu32(abef, halfway, later_words), halfway]
        }
    }

    #[inline(always)]
    fn extend(self, [a, b, c, d]: [__m128i; 4]) -> __m128i {
        // SAFETY: the token proves SHA and SSE4.1.
        unsafe {
            let partial = _mm_add_epi32(_mm_sha256msg1_epu32(a, b), _mm_alignr_epi8::<4>(d, c));
            _mm_sha256msg2_epu32(partial, d)
        }
    }
}

#[target_feature(enable = "sha,sse4.1")]
fn run<const IN: usize, const OUT: usize>(
    token: ShaNi,
    template: &Template,
    buffer: &mut [u8],
    jobs: &mut impl Jobs,
    fewest: usize,
) {
    streamed::run::<IN, OUT>(token, template, buffer, jobs, fewest);
}

#[target_feature(enable = "sha,sse4.1")]
fn digest(token: ShaNi, midstate: &[u32; 8], messages: &[Message<'_, 64>], out: &mut [[u8; 32]]) {
    streamed::digest(token, midstate, messages, out);
}

#[inline]
#[target_feature(enable = "sse4.1")]
fn swap_bytes(words: __m128i) -> __m128i {
    _mm_shuffle_epi8(
        words,
        _mm_set_epi64x(0x0c0d0e0f_08090a0b, 0x04050607_00010203),
    )
}

#[inline(always)]
fn from_bytes(bytes: &[u8; 16]) -> __m128i {
    // SAFETY: both types are plain bytes of the same size.
    unsafe { transmute(*bytes) }
}

#[inline(always)]
fn to_bytes(vector: __m128i) -> [u8; 16] {
    // SAFETY: both types are plain bytes of the same size.
    unsafe { transmute(vector) }
}

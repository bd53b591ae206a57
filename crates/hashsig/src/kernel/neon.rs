//! The AArch64 SHA-2 instructions.

use std::arch::aarch64::*;
use std::mem::transmute;

use super::Kernel;
use super::streamed::{self, Instructions};
use crate::jobs::Jobs;
use crate::message::{Message, Template};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Neon(());

impl Neon {
    pub(crate) fn detect() -> Option<Self> {
        std::arch::is_aarch64_feature_detected!("sha2").then_some(Self(()))
    }
}

impl Kernel for Neon {
    #[inline]
    fn run<const IN: usize, const OUT: usize>(
        self,
        template: &Template,
        buffer: &mut [u8],
        jobs: &mut impl Jobs,
        fewest: usize,
    ) {
        // SAFETY: the token proves NEON with SHA-2.
        unsafe { run::<IN, OUT>(self, template, buffer, jobs, fewest) }
    }

    fn digest(self, midstate: &[u32; 8], messages: &[Message<'_, 64>], out: &mut [[u8; 32]]) {
        // SAFETY: the token proves NEON with SHA-2.
        unsafe { digest(self, midstate, messages, out) }
    }
}

impl Instructions for Neon {
    type Quad = uint32x4_t;

    #[inline(always)]
    fn load(self, words: [u32; 4]) -> uint32x4_t {
        // SAFETY: both types are plain bytes of the same size.
        unsafe { transmute(words) }
    }

    #[inline(always)]
    fn load_big_endian(self, bytes: &[u8; 16]) -> uint32x4_t {
        // SAFETY: the token proves NEON with SHA-2.
        unsafe { to_words(from_bytes(bytes)) }
    }

    #[inline(always)]
    fn load_shifted(self, low: &[u8; 16], high: &[u8; 16]) -> [uint32x4_t; 3] {
        // SAFETY: the token proves NEON with SHA-2.
        unsafe {
            let (low, high, zero) = (from_bytes(low), from_bytes(high), vdupq_n_u8(0));
            [
                to_words(vextq_u8::<10>(zero, low)),
                to_words(vextq_u8::<10>(low, high)),
                to_words(vextq_u8::<10>(high, zero)),
            ]
        }
    }

    #[inline(always)]
    fn add(self, a: uint32x4_t, b: uint32x4_t) -> uint32x4_t {
        // SAFETY: the token proves NEON with SHA-2.
        unsafe { vaddq_u32(a, b) }
    }

    #[inline(always)]
    fn to_state(self, &[a, b, c, d, e, f, g, h]: &[u32; 8]) -> [uint32x4_t; 2] {
        [self.load([a, b, c, d]), self.load([e, f, g, h])]
    }

    #[inline(always)]
    fn to_digest(self, [abcd, efgh]: [uint32x4_t; 2]) -> [[u8; 16]; 2] {
        // SAFETY: the token proves NEON with SHA-2.
        unsafe { [to_bytes(abcd), to_bytes(efgh)] }
    }

    #[inline(always)]
    fn four_rounds(self, state: [uint32x4_t; 2], words: uint32x4_t) -> [uint32x4_t; 2] {
        // SAFETY: the token proves NEON with SHA-2.
        unsafe { four_rounds(state, words) }
    }

    #[inline(always)]
    fn extend(self, window: [uint32x4_t; 4]) -> uint32x4_t {
        // SAFETY: the token proves NEON with SHA-2.
        unsafe { extend(window) }
    }
}

#[target_feature(enable = "sha2")]
fn run<const IN: usize, const OUT: usize>(
    token: Neon,
    template: &Template,
    buffer: &mut [u8],
    jobs: &mut impl Jobs,
    fewest: usize,
) {
    streamed::run::<IN, OUT>(token, template, buffer, jobs, fewest);
}

#[target_feature(enable = "sha2")]
fn digest(token: Neon, midstate: &[u32; 8], messages: &[Message<'_, 64>], out: &mut [[u8; 32]]) {
    streamed::digest(token, midstate, messages, out);
}

// These intrinsics inline only into a function that enables their feature.
#[inline]
#[target_feature(enable = "sha2")]
fn four_rounds([abcd, efgh]: [uint32x4_t; 2], words: uint32x4_t) -> [uint32x4_t; 2] {
    [
        vsha256hq_u32(abcd, efgh, words),
        vsha256h2q_u32(efgh, abcd, words),
    ]
}

#[inline]
#[target_feature(enable = "sha2")]
fn extend([a, b, c, d]: [uint32x4_t; 4]) -> uint32x4_t {
    vsha256su1q_u32(vsha256su0q_u32(a, b), c, d)
}

#[inline(always)]
fn from_bytes(bytes: &[u8; 16]) -> uint8x16_t {
    // SAFETY: both types are plain bytes of the same size.
    unsafe { transmute(*bytes) }
}

/// Reads big-endian words.
#[inline]
#[target_feature(enable = "neon")]
fn to_words(bytes: uint8x16_t) -> uint32x4_t {
    vreinterpretq_u32_u8(vrev32q_u8(bytes))
}

/// Writes big-endian words.
#[inline]
#[target_feature(enable = "neon")]
fn to_bytes(words: uint32x4_t) -> [u8; 16] {
    // SAFETY: both types are plain bytes of the same size.
    unsafe { transmute(vrev32q_u8(vreinterpretq_u8_u32(words))) }
}

//! The aarch64 back end: PMULL for the ring, and the portable kernels for the rest.

#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::mem::transmute;

use super::intrinsics::intrinsics;
use crate::Level;
use crate::kernels::Kernels;
use crate::ring::karatsuba::Clmul;
use crate::ring::{Factor, Term, toom};

pub(super) fn detect() -> Vec<&'static dyn Kernels> {
    // Rust's `aes` feature includes PMULL.
    match std::arch::is_aarch64_feature_detected!("neon")
        && std::arch::is_aarch64_feature_detected!("aes")
    {
        true => vec![&Neon(())],
        false => Vec::new(),
    }
}

/// Proof that the processor has NEON and PMULL: only [`detect`] makes one.
#[derive(Clone, Copy)]
struct Neon(());

impl Kernels for Neon {
    fn name(&self) -> &'static str {
        "neon"
    }

    fn multiply_add(&self, level: Level, common: &Factor, terms: &mut [Term<'_>]) {
        toom::multiply_add(*self, level, common, terms);
    }
}

impl Clmul for Neon {
    type Register = uint64x2_t;
    const LANES: usize = 1;

    #[inline(always)]
    fn outlined(self, work: impl FnOnce()) {
        #[target_feature(enable = "neon,aes")]
        #[inline(never)]
        fn enabled(work: impl FnOnce()) {
            work();
        }
        // SAFETY: `self` exists, so `detect` found these features.
        unsafe { enabled(work) }
    }

    intrinsics! {
        fn gather(self, digits: [&[u64; 2]; 4]) -> uint64x2_t { vld1q_u64(digits[0].as_ptr()) }
        fn lanes(self, a: uint64x2_t) -> [[u64; 2]; 4] { [transmute::<uint64x2_t, [u64; 2]>(a); 4] }
        fn zero(self) -> uint64x2_t { vdupq_n_u64(0) }
        fn xor(self, a: uint64x2_t, b: uint64x2_t) -> uint64x2_t { veorq_u64(a, b) }
        fn fold(self, a: uint64x2_t, b: uint64x2_t) -> uint64x2_t {
            veorq_u64(vzip1q_u64(a, b), vzip2q_u64(a, b))
        }
        fn straddle(self, below: uint64x2_t, above: uint64x2_t) -> uint64x2_t {
            vextq_u64::<1>(below, above)
        }
        fn mul_low(self, a: uint64x2_t, b: uint64x2_t) -> uint64x2_t {
            vreinterpretq_u64_p128(vmull_p64(vgetq_lane_u64::<0>(a), vgetq_lane_u64::<0>(b)))
        }
        fn mul_high(self, a: uint64x2_t, b: uint64x2_t) -> uint64x2_t {
            vreinterpretq_u64_p128(vmull_high_p64(vreinterpretq_p64_u64(a), vreinterpretq_p64_u64(b)))
        }
        fn mul_halves(self, a: uint64x2_t) -> uint64x2_t { self.mul_low(a, vextq_u64::<1>(a, a)) }
    }
}

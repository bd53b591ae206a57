//! Two Keccak states side by side. Compiled for AVX-512, the same code uses its rotations and
//! three-input logic.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::token::Avx2;
use crate::backend::intrinsics::intrinsics;
use crate::keccak::{self, Lanes};

#[inline(always)]
pub(super) fn permute_pair(pairs: Pairs, first: &mut [u64; 25], second: &mut [u64; 25]) {
    let mut state = [pairs.splat(0); 25];
    for i in 0..25 {
        state[i] = pairs.join([first[i], second[i]]);
    }
    keccak::permute(pairs, &mut state);
    for i in 0..25 {
        [first[i], second[i]] = pairs.split(state[i]);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Pairs(pub(super) Avx2);

impl Pairs {
    intrinsics! {
        fn join(self, words: [u64; 2]) -> __m128i { transmute::<[u64; 2], _>(words) }
        fn split(self, lane: __m128i) -> [u64; 2] { transmute::<__m128i, _>(lane) }
    }
}

impl Lanes for Pairs {
    type Lane = __m128i;

    intrinsics! {
        fn splat(self, word: u64) -> __m128i { _mm_set1_epi64x(word as i64) }
        fn xor(self, a: __m128i, b: __m128i) -> __m128i { _mm_xor_si128(a, b) }
        fn and_not(self, a: __m128i, b: __m128i) -> __m128i { _mm_andnot_si128(a, b) }
        fn rotate_left(self, a: __m128i, bits: u32) -> __m128i {
            let (up, down) = (_mm_cvtsi32_si128(bits as i32), _mm_cvtsi32_si128(64 - bits as i32));
            _mm_or_si128(_mm_sll_epi64(a, up), _mm_srl_epi64(a, down))
        }
    }
}

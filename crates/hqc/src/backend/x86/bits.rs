//! Moving bytes and bits about with VBMI and GFNI.

use std::arch::x86_64::*;

use super::simd::Simd;
use super::token::Avx512;
use crate::backend::intrinsics::intrinsics;

impl Avx512 {
    intrinsics! {
        /// Multiplies each byte by an 8 by 8 bit matrix, whose top byte gives the lowest bit.
        pub(super) fn affine(self, a: __m512i, matrix: u64) -> __m512i {
            _mm512_gf2p8affine_epi64_epi8::<0>(a, _mm512_set1_epi64(matrix as i64))
        }
        /// In each word, bit `i` of byte `j` changes places with bit `j` of byte `i`.
        pub(super) fn transpose_bits(self, a: __m512i) -> __m512i {
            let reversal = _mm512_broadcast_i32x4(_mm_set_epi64x(0x0809_0a0b_0c0d_0e0f, 0x0001_0203_0405_0607));
            let identity = _mm512_set1_epi64(0x8040_2010_0804_0201_u64 as i64);
            _mm512_gf2p8affine_epi64_epi8::<0>(identity, _mm512_shuffle_epi8(a, reversal))
        }
        pub(super) fn pick_bytes(self, a: __m512i, sources: __m512i) -> __m512i {
            _mm512_permutexvar_epi8(sources, a)
        }
        pub(super) fn permute_bytes(self, a: __m512i, b: __m512i, sources: &[u8]) -> __m512i {
            _mm512_permutex2var_epi8(a, self.load(sources), b)
        }
    }

    /// Interleaves the bytes of two registers.
    #[inline(always)]
    pub(super) fn zip(self, a: __m512i, b: __m512i) -> [__m512i; 2] {
        let sources = &const { rotated_indices(6) };
        [
            self.permute_bytes(a, b, sources),
            self.permute_bytes(a, b, &sources[64..]),
        ]
    }

    #[inline(always)]
    pub(super) fn unzip(self, a: __m512i, b: __m512i) -> [__m512i; 2] {
        let sources = &const { rotated_indices(1) };
        [
            self.permute_bytes(a, b, sources),
            self.permute_bytes(a, b, &sources[64..]),
        ]
    }
}

/// Each 7-bit index, rotated left.
const fn rotated_indices(bits: usize) -> [u8; 128] {
    let (mut indices, mut i) = ([0; 128], 0);
    while i < 128 {
        indices[i] = ((i << bits | i >> (7 - bits)) & 127) as u8;
        i += 1;
    }
    indices
}

//! The integer operations that AVX2 and AVX-512 share, so that a kernel is written once for both.

use std::arch::x86_64::*;

use super::token::{Avx2, Avx512};
use crate::backend::intrinsics::intrinsics;

/// A number in a name is the width of a lane, which is signed unless the name says otherwise.
/// Comparisons give all ones or zero. Loads and stores use the front of their slice.
pub(super) trait Simd: Copy {
    type V: Copy;
    const BYTES: usize;

    fn load(self, bytes: &[u8]) -> Self::V;
    fn load16(self, values: &[u16]) -> Self::V;
    fn load64(self, words: &[u64]) -> Self::V;
    fn store(self, bytes: &mut [u8], a: Self::V);
    fn store16(self, values: &mut [u16], a: Self::V);
    fn store64(self, words: &mut [u64], a: Self::V);
    /// Takes 128-bit lane `i` from `pieces[i]`.
    fn load_lanes(self, pieces: [&[u64; 2]; 4]) -> Self::V;
    /// Interleaves the low halves, and the high halves, of each 128-bit lane.
    fn zip16(self, a: Self::V, b: Self::V) -> [Self::V; 2];
    fn splat8(self, byte: u8) -> Self::V;
    fn splat16(self, value: u16) -> Self::V;
    fn and(self, a: Self::V, b: Self::V) -> Self::V;
    fn or(self, a: Self::V, b: Self::V) -> Self::V;
    fn xor(self, a: Self::V, b: Self::V) -> Self::V;
    /// Looks each index up in its own 128-bit lane of `table`.
    fn shuffle(self, table: Self::V, indices: Self::V) -> Self::V;
    fn equal8(self, a: Self::V, b: Self::V) -> Self::V;
    fn equal16(self, a: Self::V, b: Self::V) -> Self::V;
    fn less16(self, a: Self::V, b: Self::V) -> Self::V;
    fn add16(self, a: Self::V, b: Self::V) -> Self::V;
    fn sub16(self, a: Self::V, b: Self::V) -> Self::V;
    fn abs16(self, a: Self::V) -> Self::V;
    fn max16(self, a: Self::V, b: Self::V) -> Self::V;
    fn max_unsigned16(self, a: Self::V, b: Self::V) -> Self::V;
    fn shift_left16(self, a: Self::V, bits: usize) -> Self::V;
    fn shift_right16(self, a: Self::V, bits: usize) -> Self::V;
}

impl Simd for Avx2 {
    type V = __m256i;
    const BYTES: usize = 32;

    intrinsics! {
        fn load(self, bytes: &[u8]) -> __m256i {
            _mm256_loadu_si256(bytes[..Self::BYTES].as_ptr().cast())
        }
        fn load16(self, values: &[u16]) -> __m256i {
            _mm256_loadu_si256(values[..Self::BYTES / 2].as_ptr().cast())
        }
        fn load64(self, words: &[u64]) -> __m256i {
            _mm256_loadu_si256(words[..Self::BYTES / 8].as_ptr().cast())
        }
        fn store(self, bytes: &mut [u8], a: __m256i) {
            _mm256_storeu_si256(bytes[..Self::BYTES].as_mut_ptr().cast(), a)
        }
        fn store16(self, values: &mut [u16], a: __m256i) {
            _mm256_storeu_si256(values[..Self::BYTES / 2].as_mut_ptr().cast(), a)
        }
        fn store64(self, words: &mut [u64], a: __m256i) {
            _mm256_storeu_si256(words[..Self::BYTES / 8].as_mut_ptr().cast(), a)
        }
        fn load_lanes(self, pieces: [&[u64; 2]; 4]) -> __m256i {
            _mm256_loadu2_m128i(pieces[1].as_ptr().cast(), pieces[0].as_ptr().cast())
        }
        fn zip16(self, a: __m256i, b: __m256i) -> [__m256i; 2] {
            [_mm256_unpacklo_epi16(a, b), _mm256_unpackhi_epi16(a, b)]
        }
        fn splat8(self, byte: u8) -> __m256i { _mm256_set1_epi8(byte as i8) }
        fn splat16(self, value: u16) -> __m256i { _mm256_set1_epi16(value as i16) }
        fn and(self, a: __m256i, b: __m256i) -> __m256i { _mm256_and_si256(a, b) }
        fn or(self, a: __m256i, b: __m256i) -> __m256i { _mm256_or_si256(a, b) }
        fn xor(self, a: __m256i, b: __m256i) -> __m256i { _mm256_xor_si256(a, b) }
        fn shuffle(self, table: __m256i, indices: __m256i) -> __m256i {
            _mm256_shuffle_epi8(table, indices)
        }
        fn equal8(self, a: __m256i, b: __m256i) -> __m256i { _mm256_cmpeq_epi8(a, b) }
        fn equal16(self, a: __m256i, b: __m256i) -> __m256i { _mm256_cmpeq_epi16(a, b) }
        fn less16(self, a: __m256i, b: __m256i) -> __m256i { _mm256_cmpgt_epi16(b, a) }
        fn add16(self, a: __m256i, b: __m256i) -> __m256i { _mm256_add_epi16(a, b) }
        fn sub16(self, a: __m256i, b: __m256i) -> __m256i { _mm256_sub_epi16(a, b) }
        fn abs16(self, a: __m256i) -> __m256i { _mm256_abs_epi16(a) }
        fn max16(self, a: __m256i, b: __m256i) -> __m256i { _mm256_max_epi16(a, b) }
        fn max_unsigned16(self, a: __m256i, b: __m256i) -> __m256i { _mm256_max_epu16(a, b) }
        fn shift_left16(self, a: __m256i, bits: usize) -> __m256i {
            _mm256_sll_epi16(a, _mm_cvtsi32_si128(bits as i32))
        }
        fn shift_right16(self, a: __m256i, bits: usize) -> __m256i {
            _mm256_srl_epi16(a, _mm_cvtsi32_si128(bits as i32))
        }
    }
}

impl Simd for Avx512 {
    type V = __m512i;
    const BYTES: usize = 64;

    intrinsics! {
        fn load(self, bytes: &[u8]) -> __m512i {
            _mm512_loadu_si512(bytes[..Self::BYTES].as_ptr().cast())
        }
        fn load16(self, values: &[u16]) -> __m512i {
            _mm512_loadu_si512(values[..Self::BYTES / 2].as_ptr().cast())
        }
        fn load64(self, words: &[u64]) -> __m512i {
            _mm512_loadu_si512(words[..Self::BYTES / 8].as_ptr().cast())
        }
        fn store(self, bytes: &mut [u8], a: __m512i) {
            _mm512_storeu_si512(bytes[..Self::BYTES].as_mut_ptr().cast(), a)
        }
        fn store16(self, values: &mut [u16], a: __m512i) {
            _mm512_storeu_si512(values[..Self::BYTES / 2].as_mut_ptr().cast(), a)
        }
        fn store64(self, words: &mut [u64], a: __m512i) {
            _mm512_storeu_si512(words[..Self::BYTES / 8].as_mut_ptr().cast(), a)
        }
        fn load_lanes(self, pieces: [&[u64; 2]; 4]) -> __m512i {
            let low = _mm256_loadu2_m128i(pieces[1].as_ptr().cast(), pieces[0].as_ptr().cast());
            let high = _mm256_loadu2_m128i(pieces[3].as_ptr().cast(), pieces[2].as_ptr().cast());
            _mm512_inserti64x4::<1>(_mm512_castsi256_si512(low), high)
        }
        fn zip16(self, a: __m512i, b: __m512i) -> [__m512i; 2] {
            [_mm512_unpacklo_epi16(a, b), _mm512_unpackhi_epi16(a, b)]
        }
        fn splat8(self, byte: u8) -> __m512i { _mm512_set1_epi8(byte as i8) }
        fn splat16(self, value: u16) -> __m512i { _mm512_set1_epi16(value as i16) }
        fn and(self, a: __m512i, b: __m512i) -> __m512i { _mm512_and_si512(a, b) }
        fn or(self, a: __m512i, b: __m512i) -> __m512i { _mm512_or_si512(a, b) }
        fn xor(self, a: __m512i, b: __m512i) -> __m512i { _mm512_xor_si512(a, b) }
        fn shuffle(self, table: __m512i, indices: __m512i) -> __m512i {
            _mm512_shuffle_epi8(table, indices)
        }
        fn equal8(self, a: __m512i, b: __m512i) -> __m512i {
            _mm512_movm_epi8(_mm512_cmpeq_epi8_mask(a, b))
        }
        fn equal16(self, a: __m512i, b: __m512i) -> __m512i {
            _mm512_movm_epi16(_mm512_cmpeq_epi16_mask(a, b))
        }
        fn less16(self, a: __m512i, b: __m512i) -> __m512i {
            _mm512_movm_epi16(_mm512_cmplt_epi16_mask(a, b))
        }
        fn add16(self, a: __m512i, b: __m512i) -> __m512i { _mm512_add_epi16(a, b) }
        fn sub16(self, a: __m512i, b: __m512i) -> __m512i { _mm512_sub_epi16(a, b) }
        fn abs16(self, a: __m512i) -> __m512i { _mm512_abs_epi16(a) }
        fn max16(self, a: __m512i, b: __m512i) -> __m512i { _mm512_max_epi16(a, b) }
        fn max_unsigned16(self, a: __m512i, b: __m512i) -> __m512i { _mm512_max_epu16(a, b) }
        fn shift_left16(self, a: __m512i, bits: usize) -> __m512i {
            _mm512_sll_epi16(a, _mm_cvtsi32_si128(bits as i32))
        }
        fn shift_right16(self, a: __m512i, bits: usize) -> __m512i {
            _mm512_srl_epi16(a, _mm_cvtsi32_si128(bits as i32))
        }
    }
}

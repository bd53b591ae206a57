//! Carry-less multiplication on one, two and four lanes.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::simd::Simd;
use super::token::{Avx2, Avx512, Vpclmul};
use crate::backend::intrinsics::intrinsics;
use crate::ring::karatsuba::Clmul;

impl Clmul for Avx2 {
    type Register = __m128i;
    const LANES: usize = 1;

    #[inline(always)]
    fn outlined(self, work: impl FnOnce()) {
        self.run(work);
    }

    intrinsics! {
        fn gather(self, digits: [&[u64; 2]; 4]) -> __m128i { _mm_loadu_si128(digits[0].as_ptr().cast()) }
        fn lanes(self, a: __m128i) -> [[u64; 2]; 4] { transmute::<[__m128i; 4], _>([a; 4]) }
        fn zero(self) -> __m128i { _mm_setzero_si128() }
        fn xor(self, a: __m128i, b: __m128i) -> __m128i { _mm_xor_si128(a, b) }
        fn fold(self, a: __m128i, b: __m128i) -> __m128i {
            _mm_xor_si128(_mm_unpacklo_epi64(a, b), _mm_unpackhi_epi64(a, b))
        }
        fn straddle(self, below: __m128i, above: __m128i) -> __m128i { _mm_alignr_epi8::<8>(above, below) }
        fn mul_low(self, a: __m128i, b: __m128i) -> __m128i { _mm_clmulepi64_si128::<0x00>(a, b) }
        fn mul_high(self, a: __m128i, b: __m128i) -> __m128i { _mm_clmulepi64_si128::<0x11>(a, b) }
        fn mul_halves(self, a: __m128i) -> __m128i { _mm_clmulepi64_si128::<0x01>(a, a) }
    }
}

impl Clmul for Vpclmul {
    type Register = __m256i;
    const LANES: usize = 2;

    #[inline(always)]
    fn outlined(self, work: impl FnOnce()) {
        self.run(work);
    }

    #[inline(always)]
    fn gather(self, digits: [&[u64; 2]; 4]) -> __m256i {
        self.avx2().load_lanes(digits)
    }

    intrinsics! {
        fn lanes(self, a: __m256i) -> [[u64; 2]; 4] { transmute::<[__m256i; 2], _>([a; 2]) }
        fn zero(self) -> __m256i { _mm256_setzero_si256() }
        fn xor(self, a: __m256i, b: __m256i) -> __m256i { _mm256_xor_si256(a, b) }
        fn fold(self, a: __m256i, b: __m256i) -> __m256i {
            _mm256_xor_si256(_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b))
        }
        fn straddle(self, below: __m256i, above: __m256i) -> __m256i { _mm256_alignr_epi8::<8>(above, below) }
        fn mul_low(self, a: __m256i, b: __m256i) -> __m256i { _mm256_clmulepi64_epi128::<0x00>(a, b) }
        fn mul_high(self, a: __m256i, b: __m256i) -> __m256i { _mm256_clmulepi64_epi128::<0x11>(a, b) }
        fn mul_halves(self, a: __m256i) -> __m256i { _mm256_clmulepi64_epi128::<0x01>(a, a) }
    }
}

impl Clmul for Avx512 {
    type Register = __m512i;
    const LANES: usize = 4;

    #[inline(always)]
    fn outlined(self, work: impl FnOnce()) {
        self.run(work);
    }

    #[inline(always)]
    fn gather(self, digits: [&[u64; 2]; 4]) -> __m512i {
        self.load_lanes(digits)
    }

    intrinsics! {
        fn lanes(self, a: __m512i) -> [[u64; 2]; 4] { transmute::<__m512i, _>(a) }
        fn zero(self) -> __m512i { _mm512_setzero_si512() }
        fn xor(self, a: __m512i, b: __m512i) -> __m512i { _mm512_xor_si512(a, b) }
        fn fold(self, a: __m512i, b: __m512i) -> __m512i {
            _mm512_xor_si512(_mm512_unpacklo_epi64(a, b), _mm512_unpackhi_epi64(a, b))
        }
        fn straddle(self, below: __m512i, above: __m512i) -> __m512i { _mm512_alignr_epi8::<8>(above, below) }
        fn mul_low(self, a: __m512i, b: __m512i) -> __m512i { _mm512_clmulepi64_epi128::<0x00>(a, b) }
        fn mul_high(self, a: __m512i, b: __m512i) -> __m512i { _mm512_clmulepi64_epi128::<0x11>(a, b) }
        fn mul_halves(self, a: __m512i) -> __m512i { _mm512_clmulepi64_epi128::<0x01>(a, a) }
    }
}

//! The ladder on AVX-512's 52-bit multiplier, in 256-bit vectors.

#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::field::{Four, Limbs};
use super::ladder::{self, Input};
use super::lanes::Lanes;

/// Proof that the processor has the instructions: Ice Lake, Zen 4 and later.
#[derive(Clone, Copy)]
pub(crate) struct Ifma(());

impl Ifma {
    pub(crate) fn detect() -> Option<&'static Self> {
        let found = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512ifma");
        found.then_some(&Self(()))
    }

    pub(super) fn ladder(self, input: &Input) -> Limbs {
        let mut output = Limbs::default();
        // SAFETY: `self` exists, so `detect` found these features.
        unsafe { compiled_ladder(self, input, &mut output) };
        output
    }
}

/// CI finds this function by its name, to check its machine code.
#[inline(never)]
#[target_feature(enable = "avx512f,avx512vl,avx512ifma")]
fn compiled_ladder(ifma: Ifma, input: &Input, output: &mut Limbs) {
    let start = Four::load(ifma, &input.start);
    let constants = Four::load(ifma, &input.constants);
    let points = ladder::ladder(start, constants, &input.turns);
    // SAFETY: both types are twenty plain integers.
    *output = unsafe { transmute::<[__m256i; 5], Limbs>(points.limbs) };
    // Little else uses the upper sixteen registers, so the secret could stay in them for long.
    // SAFETY: this changes only vector registers, and says so.
    unsafe {
        std::arch::asm!(
            "vzeroall",
            ".irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31",
            r"vpxord xmm\n, xmm\n, xmm\n",
            ".endr",
            clobber_abi("sysv64"),
            options(nostack, preserves_flags),
        );
    }
}

/// Keeps the optimiser from merging a shift and some sums into a multiplication, which is slower.
#[inline]
#[target_feature(enable = "avx512f,avx512vl")]
fn opaque(mut vector: __m256i) -> __m256i {
    // SAFETY: the assembly is empty.
    unsafe {
        std::arch::asm!("/* {} */", inout(ymm_reg) vector, options(pure, nomem, nostack, preserves_flags));
    }
    vector
}

macro_rules! intrinsics {
    ($(fn $name:ident($self:ident $(, $argument:ident: $type:ty)*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name($self $(, $argument: $type)*) -> $result {
            // SAFETY: `self` proves that the processor has these instructions, and none of them
            // touches memory. The `transmute` is between plain integers of one size.
            unsafe { $body }
        }
    )*};
}

impl Lanes for Ifma {
    type Vector = __m256i;

    intrinsics! {
        fn load(self, lanes: [u64; 4]) -> __m256i {
            transmute::<[u64; 4], __m256i>(lanes)
        }
        fn add(self, a: __m256i, b: __m256i) -> __m256i {
            _mm256_add_epi64(a, b)
        }
        fn sub(self, a: __m256i, b: __m256i) -> __m256i {
            _mm256_sub_epi64(a, b)
        }
        fn shift_left(self, a: __m256i, bits: usize) -> __m256i {
            opaque(_mm256_sllv_epi64(a, self.splat(bits as u64)))
        }
        fn split(self, a: __m256i, bits: usize) -> [__m256i; 2] {
            let high = _mm256_srlv_epi64(a, self.splat(bits as u64));
            [high, _mm256_and_si256(a, self.splat((1 << bits) - 1))]
        }
        fn add_low_product(self, sum: __m256i, a: __m256i, b: __m256i) -> __m256i {
            _mm256_madd52lo_epu64(sum, a, b)
        }
        fn add_high_product(self, sum: __m256i, a: __m256i, b: __m256i) -> __m256i {
            _mm256_madd52hi_epu64(sum, a, b)
        }
        fn permute(self, a: __m256i, from: __m256i) -> __m256i {
            _mm256_permutexvar_epi64(from, a)
        }
        fn blend(self, a: __m256i, b: __m256i, mask: u8) -> __m256i {
            _mm256_mask_blend_epi64(mask, a, b)
        }
    }
}

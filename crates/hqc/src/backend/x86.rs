//! The x86-64 back ends.

#![allow(unsafe_code)]

use crate::code::{Symbols, reed_solomon};
use crate::keccak;
use crate::kernels::Kernels;
use crate::ring::{Factor, Term, toom};
use crate::support::{Flags, Support};
use crate::variant::{Level, Variant};

mod bits;
mod clmul;
mod fft;
mod field;
mod lanes;
mod reed_muller;
mod sample;
mod simd;
mod token;

use field::{Gfni, Shuffles};
use token::{Avx2, Avx512, Vpclmul};

/// What this processor can run, fastest first.
pub(super) fn detect(allow_avx512: bool) -> Vec<&'static dyn Kernels> {
    let all: [Option<&'static dyn Kernels>; 3] = [
        Avx512::detect().filter(|_| allow_avx512).map(|it| it as _),
        Vpclmul::detect().map(|it| it as _),
        Avx2::detect().map(|it| it as _),
    ];
    all.into_iter().flatten().collect()
}

/// Compiles an expression for a token's features.
macro_rules! on {
    ($token:expr, $work:expr) => {
        $token.run(
            #[inline(always)]
            move || $work,
        )
    };
}

/// The kernels that do not multiply polynomials, on the token that `$token` derives from `$this`.
macro_rules! other_kernels {
    ($this:ident => $token:expr, $field:ident, $permute:expr, $scatter:ident) => {
        fn permute(&$this, state: &mut [u64; 25]) {
            $permute($token, state);
        }

        fn permute_pair(&$this, first: &mut [u64; 25], second: &mut [u64; 25]) {
            on!($token, lanes::permute_pair(lanes::Pairs($token.avx2()), first, second));
        }

        fn find_recurrences(&$this, support: &Support, recurs: &mut Flags) {
            on!($token, sample::find_recurrences($token, support, recurs));
        }

        fn scatter(&$this, level: Level, support: &Support, vector: &mut [u64]) {
            on!($token, sample::$scatter($token, level, support, vector));
        }

        fn decode_reed_muller(&$this, variant: Variant, vector: &[u64], symbols: &mut Symbols) {
            on!($token, reed_muller::decode($token, variant, vector, symbols));
        }

        fn encode_reed_solomon(&$this, variant: Variant, message: &[u8], symbols: &mut Symbols) {
            let field = $field::new($token, variant.revision);
            on!($token, reed_solomon::encode(field, variant, message, symbols));
        }

        fn decode_reed_solomon(&$this, variant: Variant, symbols: &Symbols) -> [u8; 32] {
            let field = $field::new($token, variant.revision);
            on!($token, reed_solomon::decode(field, variant, symbols))
        }
    };
}

impl Avx2 {
    /// AVX2 cannot rotate, so one state alone is quicker with BMI.
    fn permute_one(self, state: &mut [u64; 25]) {
        on!(self, keccak::permute(keccak::Scalar, state));
    }
}

impl Avx512 {
    /// With 32 registers, rotations and three-input logic, half an SSE register beats BMI.
    fn permute_one(self, state: &mut [u64; 25]) {
        on!(
            self,
            lanes::permute_pair(lanes::Pairs(self.avx2()), state, &mut [0; 25])
        );
    }
}

impl Kernels for Avx2 {
    other_kernels!(self => *self, Shuffles, Avx2::permute_one, scatter_by_shuffles);

    fn name(&self) -> &'static str {
        "avx2"
    }

    fn prepare(&self, level: Level, vector: &[u64]) -> Factor {
        toom::prepare(*self, level, vector)
    }

    fn multiply_add(&self, level: Level, common: &Factor, terms: &mut [Term<'_>]) {
        toom::multiply_add(*self, level, common, terms);
    }
}

impl Kernels for Vpclmul {
    other_kernels!(self => self.avx2(), Shuffles, Avx2::permute_one, scatter_by_shuffles);

    fn name(&self) -> &'static str {
        "avx2-vpclmul"
    }

    fn prepare(&self, level: Level, vector: &[u64]) -> Factor {
        self.avx2().prepare(level, vector)
    }

    fn multiply_add(&self, level: Level, common: &Factor, terms: &mut [Term<'_>]) {
        toom::multiply_add(*self, level, common, terms);
    }
}

/// HQC-5's product just fits the FFT. The others just miss a power of two, and stay with Toom-Cook.
impl Kernels for Avx512 {
    other_kernels!(self => *self, Gfni, Avx512::permute_one, scatter_by_matrices);

    fn name(&self) -> &'static str {
        "avx512"
    }

    fn prepare(&self, level: Level, vector: &[u64]) -> Factor {
        match level {
            Level::Hqc5 => on!(self, fft::prepare(*self, vector)),
            _ => toom::prepare(*self, level, vector),
        }
    }

    fn multiply_add(&self, level: Level, common: &Factor, terms: &mut [Term<'_>]) {
        match level {
            Level::Hqc5 => on!(self, fft::multiply_add(*self, common, terms)),
            _ => toom::multiply_add(*self, level, common, terms),
        }
    }
}

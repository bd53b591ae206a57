//! The x86-64 back ends.
//!
//! Each is an empty token that only [`detect`] hands out, and only after finding every feature that
//! the token's methods use. Holding one is therefore what makes its intrinsics sound to call.

#![allow(unsafe_code)]

use std::arch::is_x86_feature_detected as has;

use super::{Kernels, intrinsics};
use crate::code::{Symbols, reed_solomon};
use crate::hash::keccak;
use crate::ring::{Factor, Term, toom};
use crate::sample::{Flags, Support};
use crate::{Level, Params};

mod clmul;
mod fft;
mod field;
mod lanes;
mod reed_muller;
mod sample;
mod simd;

use field::{Gfni, Shuffles};

/// What this processor can run, fastest first.
pub(super) fn detect(allow_avx512: bool) -> Vec<&'static dyn Kernels> {
    let avx2 = has!("avx2") && has!("bmi1") && has!("bmi2") && has!("pclmulqdq");
    let vpclmul = avx2 && has!("vpclmulqdq");
    let avx512 = vpclmul
        && allow_avx512
        && has!("avx512f")
        && has!("avx512bw")
        && has!("avx512vl")
        && has!("avx512vbmi")
        && has!("avx512vbmi2")
        && has!("gfni");
    let all: [(bool, &'static dyn Kernels); 3] = [
        (avx512, &Avx512(())),
        (vpclmul, &Vpclmul(())),
        (avx2, &Avx2(())),
    ];
    all.into_iter()
        .filter_map(|(found, kernels)| found.then_some(kernels))
        .collect()
}

macro_rules! token {
    ($(#[$doc:meta])* $name:ident: $features:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        struct $name(());

        impl $name {
            /// Runs `work`, and all that is inlined into it, compiled for this token's features.
            #[inline(always)]
            fn run<T>(self, work: impl FnOnce() -> T) -> T {
                #[target_feature(enable = $features)]
                #[inline(never)]
                fn enabled<T>(work: impl FnOnce() -> T) -> T {
                    work()
                }
                // SAFETY: the token exists, so `detect` found these features.
                unsafe { enabled(work) }
            }
        }
    };
}

token! {
    /// Haswell, Zen and later.
    Avx2: "avx2,bmi1,bmi2,pclmulqdq"
}
token! {
    /// Two carry-less products an instruction: Zen 3, Alder Lake and later.
    Vpclmul: "avx2,bmi1,bmi2,pclmulqdq,vpclmulqdq"
}
token! {
    /// Ice Lake, Zen 4 and later.
    Avx512: "avx2,bmi1,bmi2,pclmulqdq,vpclmulqdq,avx512f,avx512bw,avx512vl,avx512vbmi,avx512vbmi2,gfni"
}

impl Vpclmul {
    fn avx2(self) -> Avx2 {
        Avx2(())
    }
}

impl Avx512 {
    fn avx2(self) -> Avx2 {
        Avx2(())
    }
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
    ($this:ident => $token:expr, $field:ident, $permute:expr) => {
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
            on!($token, sample::scatter($token, level, support, vector));
        }

        fn decode_reed_muller(&$this, params: Params, vector: &[u64], symbols: &mut Symbols) {
            on!($token, reed_muller::decode($token, params, vector, symbols));
        }

        fn encode_reed_solomon(&$this, params: Params, message: &[u8], symbols: &mut Symbols) {
            let field = $field::new($token, params.revision());
            on!($token, reed_solomon::encode(field, params, message, symbols));
        }

        fn decode_reed_solomon(&$this, params: Params, symbols: &Symbols) -> [u8; 32] {
            let field = $field::new($token, params.revision());
            on!($token, reed_solomon::decode(field, params, symbols))
        }
    };
}

impl Avx2 {
    fn avx2(self) -> Self {
        self
    }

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
    other_kernels!(self => *self, Shuffles, Avx2::permute_one);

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
    other_kernels!(self => self.avx2(), Shuffles, Avx2::permute_one);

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
    other_kernels!(self => *self, Gfni, Avx512::permute_one);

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

//! Proof that the processor has a set of features.
//!
//! Each token is an empty value that only its `detect` hands out, and only after finding every
//! feature that the token's methods use. Holding one is what makes its intrinsics sound to call.

use std::arch::is_x86_feature_detected as has;

macro_rules! token {
    ($(#[$doc:meta])* $name:ident: $features:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub(super) struct $name(());

        impl $name {
            /// Runs `work`, and all that is inlined into it, compiled for this token's features.
            #[inline(always)]
            pub(super) fn run<T>(self, work: impl FnOnce() -> T) -> T {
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
    pub(super) fn detect() -> Option<&'static Self> {
        Avx2::detect().and(has!("vpclmulqdq").then_some(&Self(())))
    }

    pub(super) fn avx2(self) -> Avx2 {
        Avx2(())
    }
}

impl Avx512 {
    pub(super) fn detect() -> Option<&'static Self> {
        let found = has!("avx512f")
            && has!("avx512bw")
            && has!("avx512vl")
            && has!("avx512vbmi")
            && has!("avx512vbmi2")
            && has!("gfni");
        Vpclmul::detect().and(found.then_some(&Self(())))
    }

    pub(super) fn avx2(self) -> Avx2 {
        Avx2(())
    }
}

impl Avx2 {
    pub(super) fn detect() -> Option<&'static Self> {
        (has!("avx2") && has!("bmi1") && has!("bmi2") && has!("pclmulqdq")).then_some(&Self(()))
    }

    pub(super) fn avx2(self) -> Self {
        self
    }
}

//! The one place that decides which code runs each algorithm on this processor.

use crate::algorithm::Algorithm;
use crate::part::{Part, X25519};

pub(crate) mod aws_lc;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) mod graviola;
mod hqc;
#[cfg(target_arch = "x86_64")]
pub(crate) mod ifma;

/// The code that computes X25519 in this process: `avx512-ifma`, `graviola` or `aws-lc`.
///
/// The environment variable `WEFTLS_BACKEND`, read once, rules out the first if it is `portable`,
/// `avx2` or `sha-ni`.
pub fn x25519_backend() -> &'static str {
    choose(&X25519).name()
}

pub(crate) fn choose(part: &Part) -> &dyn Algorithm {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    if graviola::is_supported() {
        if *part == X25519 {
            #[cfg(target_arch = "x86_64")]
            if let Some(ifma) = crate::x25519::Ifma::detect().filter(|_| avx512_is_allowed()) {
                return ifma;
            }
            return &graviola::X25519;
        }
        if *part == crate::part::MLKEM768 {
            return &graviola::MlKem768;
        }
    }
    match part {
        Part::Ecdh(curve) => curve,
        Part::MlKem(set) => set,
        Part::Hqc(params) => params,
    }
}

#[cfg(target_arch = "x86_64")]
fn avx512_is_allowed() -> bool {
    // A `OnceLock` would hang a child that was forked while it was being set.
    static ALLOWED: once_cell::race::OnceBool = once_cell::race::OnceBool::new();
    ALLOWED.get_or_init(|| allows_avx512(&std::env::var("WEFTLS_BACKEND").unwrap_or_default()))
}

#[cfg(target_arch = "x86_64")]
fn allows_avx512(cap: &str) -> bool {
    !matches!(cap, "portable" | "avx2" | "sha-ni")
}

#[cfg(all(test, target_arch = "x86_64"))]
#[test]
fn only_a_lesser_back_end_rules_out_avx512() {
    let caps = ["portable", "avx2", "sha-ni", "avx512", ""];
    assert_eq!(caps.map(allows_avx512), [false, false, false, true, true]);
}

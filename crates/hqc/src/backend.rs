//! The choice of kernels for this processor.

use std::fmt;
use std::sync::OnceLock;

use crate::code::field::PackedRows;
use crate::code::{Symbols, reed_muller, reed_solomon};
use crate::hash::keccak;
use crate::ring::software::Software;
use crate::ring::{Factor, Term, toom};
use crate::sample::{self, Flags, Support};
use crate::{Level, Params};

#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
mod aarch64;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86;

/// A set of kernels that this processor can run. All give the same results.
///
/// The environment variable `WEFTLS_BACKEND`, read once, caps the choice: `portable` allows no
/// special instructions, and `avx2` or `sha-ni` none of AVX-512 and GFNI. Any other value caps
/// nothing.
#[derive(Clone, Copy)]
pub struct Backend(&'static dyn Kernels);

impl Backend {
    /// The fastest of [`Backend::available`].
    pub fn best() -> Self {
        Self::available()[0]
    }

    /// Every back end that the processor and `WEFTLS_BACKEND` allow, fastest first.
    pub fn available() -> &'static [Self] {
        static AVAILABLE: OnceLock<Vec<Backend>> = OnceLock::new();
        AVAILABLE.get_or_init(|| Self::detect(&std::env::var("WEFTLS_BACKEND").unwrap_or_default()))
    }

    /// Such as `portable`, `avx2`, `avx2-vpclmul`, `avx512` or `neon`.
    pub fn name(self) -> &'static str {
        self.0.name()
    }

    pub(crate) fn kernels(self) -> &'static dyn Kernels {
        self.0
    }

    fn detect(cap: &str) -> Vec<Self> {
        let mut found: Vec<&'static dyn Kernels> = match cap {
            "portable" => Vec::new(),
            #[cfg(target_arch = "x86_64")]
            _ => x86::detect(!matches!(cap, "avx2" | "sha-ni")),
            #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
            _ => aarch64::detect(),
            #[allow(unreachable_patterns, reason = "other processors reach it")]
            _ => Vec::new(),
        };
        found.push(&Portable);
        found.into_iter().map(Self).collect()
    }
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Everything that a back end may speed up. The defaults are the portable kernels.
pub(crate) trait Kernels: Sync + std::panic::RefUnwindSafe {
    fn name(&self) -> &'static str;

    fn permute(&self, state: &mut [u64; 25]) {
        keccak::permute(keccak::Scalar, state);
    }

    fn permute_pair(&self, first: &mut [u64; 25], second: &mut [u64; 25]) {
        self.permute(first);
        self.permute(second);
    }

    /// The result is only for this back end's `multiply_add`.
    fn prepare(&self, level: Level, vector: &[u64]) -> Factor {
        toom::prepare(Software, level, vector)
    }

    fn multiply_add(&self, level: Level, common: &Factor, terms: &mut [Term<'_>]) {
        toom::multiply_add(Software, level, common, terms);
    }

    fn find_recurrences(&self, support: &Support, recurs: &mut Flags) {
        sample::find_recurrences(support, recurs);
    }

    fn scatter(&self, _: Level, support: &Support, vector: &mut [u64]) {
        sample::scatter(support, vector);
    }

    fn decode_reed_muller(&self, params: Params, vector: &[u64], symbols: &mut Symbols) {
        reed_muller::decode(params, vector, symbols);
    }

    fn encode_reed_solomon(&self, params: Params, message: &[u8], symbols: &mut Symbols) {
        reed_solomon::encode(PackedRows::new(params.revision()), params, message, symbols);
    }

    fn decode_reed_solomon(&self, params: Params, symbols: &Symbols) -> [u8; 32] {
        reed_solomon::decode(PackedRows::new(params.revision()), params, symbols)
    }
}

struct Portable;

impl Kernels for Portable {
    fn name(&self) -> &'static str {
        "portable"
    }
}

/// Defines methods whose bodies are intrinsics, for a type that proves the processor has them.
#[cfg(any(
    target_arch = "x86_64",
    all(target_arch = "aarch64", target_endian = "little")
))]
macro_rules! intrinsics {
    ($(fn $name:ident($self:ident $(, $argument:ident: $type:ty)* $(,)?) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        fn $name($self $(, $argument: $type)*) $(-> $result)? {
            // SAFETY: `self` proves that the processor has these instructions. Each pointer comes
            // from a reference to at least the bytes accessed, and needs no alignment. Each
            // `transmute` is between plain integers and registers of one size.
            unsafe { $body }
        }
    )*};
}
#[cfg(any(
    target_arch = "x86_64",
    all(target_arch = "aarch64", target_endian = "little")
))]
use intrinsics;

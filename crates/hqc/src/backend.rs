//! The choice of kernels for this processor.

use std::fmt;

use once_cell::race::OnceBox;

use crate::kernels::{Kernels, Portable};

#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
mod aarch64;
#[cfg(any(
    target_arch = "x86_64",
    all(target_arch = "aarch64", target_endian = "little")
))]
mod intrinsics;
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
        // A `OnceLock` would hang a child that was forked while it was being set.
        static AVAILABLE: OnceBox<Vec<Backend>> = OnceBox::new();
        let cap = || std::env::var("WEFTLS_BACKEND").unwrap_or_default();
        AVAILABLE.get_or_init(|| Box::new(Self::detect(&cap())))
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

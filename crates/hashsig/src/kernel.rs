//! SHA-2 compression on each kind of CPU.
//!
//! Holding a kernel's token proves that the CPU has its instructions: only `detect` makes one.

#![allow(unsafe_code)]

use crate::jobs::Jobs;
use crate::message::{Message, Template};

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx2_sha512;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
pub(crate) mod neon;
pub(crate) mod portable;
mod rounds;
#[cfg(target_arch = "x86_64")]
pub(crate) mod sha_ni;
mod sliced;
#[cfg(any(
    target_arch = "x86_64",
    all(target_arch = "aarch64", target_endian = "little")
))]
mod streamed;

/// The most hashes that any kernel computes at once.
pub(crate) const MAX_LANES: usize = 16;

pub(crate) trait Kernel: Copy {
    /// Takes jobs for as long as at least `fewest` are ready.
    ///
    /// Each reads `IN` bytes of `buffer` and writes the first `OUT` bytes of the hash. Both are 16
    /// or 32. Input bytes past the template's length must be zero.
    fn run<const IN: usize, const OUT: usize>(
        self,
        template: &Template,
        buffer: &mut [u8],
        jobs: &mut impl Jobs,
        fewest: usize,
    );

    /// Hashes equally long messages from `midstate`, one for each element of `out`.
    fn digest(self, midstate: &[u32; 8], messages: &[Message<'_, 64>], out: &mut [[u8; 32]]);
}

#[inline(always)]
fn chunk(bytes: &[u8], at: usize) -> &[u8; 16] {
    bytes[at..].first_chunk().expect("jobs stay in the buffer")
}

#[inline(always)]
fn chunk_mut(bytes: &mut [u8], at: usize) -> &mut [u8; 16] {
    bytes[at..]
        .first_chunk_mut()
        .expect("jobs stay in the buffer")
}
